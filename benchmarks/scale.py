"""Peak memory, data on disk, and two processes. Each fit runs this file afresh."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import inputs
import jobs
import numpy as np
from timing import seconds

import fewfire as ff

MODELS = {
    "patches": lambda: jobs.sparse_model(jobs.PATCHES),
    "digits": lambda: jobs.sparse_model(jobs.DIGITS),
    "denoising": lambda: jobs.denoising_model(max_iter=1),
    "topk": lambda: jobs.topk_model(max_iter=1, batch_size=1024),
}


def fit(job, seed, data, held_out=None):
    X = np.load(data) if data.endswith(".npy") else ff.read(data)
    model = MODELS[job]().set_params(random_state=int(seed))
    MODELS[job]().set_params(max_iter=1).fit(X[:100])  # Imports, and joins the other processes.
    taken = seconds(model.fit, X)
    # getrusage would report the parent's peak, which a child inherits.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    quality = 1 - model.score(np.load(held_out)) if held_out else model.history_["objective"][-1]
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps([taken, peak / 1e6, quality]))


def measured(*arguments, launcher=(), **environment):
    command = [sys.executable, *launcher, __file__, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def memory(folder, seeds):
    digits = inputs.mnist(folder)
    with tempfile.TemporaryDirectory() as scratch:
        for job, X in {
            "patches": inputs.patches(0),
            "digits": digits[:10_000],
            "denoising": digits,
        }.items():
            for times in 1, 10:
                rows = np.tile(X.reshape(len(X), -1), (times, 1))
                np.save(f"{scratch}/x.npy", rows)
                allowed = 2 * rows.nbytes / 1e6 + 600
                taken, peak, _ = np.median(
                    [measured(job, seed, f"{scratch}/x.npy") for seed in seeds], 0
                )
                print(f"{job} × {times}: {taken:.1f} s, {peak:.0f} MB of {allowed:.0f} allowed")


def shards(folder, seeds):
    """4 GB of shards in which the rows are sorted by topic (k-means cluster)."""
    from sklearn.cluster import KMeans

    X, held_out = np.split(inputs.activations(folder), [300_000])
    topics = KMeans(50, n_init=1, random_state=0).fit(X[:20_000]).predict(X)
    with tempfile.TemporaryDirectory() as scratch:
        np.save(f"{scratch}/held.npy", held_out)
        np.save(f"{scratch}/whole.npy", np.tile(X, (9, 1)))
        Path(scratch, "shards").mkdir()
        for topic in range(50):
            np.save(f"{scratch}/shards/{topic}.npy", np.tile(X[topics == topic], (9, 1)))
        for name in "whole.npy", "shards":
            paths = f"{scratch}/{name}", f"{scratch}/held.npy"
            taken, peak, quality = np.median([measured("topk", it, *paths) for it in seeds], 0)
            print(f"{name}: {taken:.1f} s, {peak:,.0f} MB, unexplained {quality:.4f}")


def ranks(folder, seeds):
    two = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    with tempfile.TemporaryDirectory() as scratch:
        np.save(f"{scratch}/x.npy", inputs.mnist(folder))
        runs = [
            [
                measured("digits", seed, f"{scratch}/x.npy", launcher=launcher, OMP_NUM_THREADS="1")
                for launcher in ((), two)
            ]
            for seed in seeds
        ]
    for name, (taken, _, objective) in zip(("one process", "two"), np.median(runs, 0), strict=True):
        print(f"{name}: {taken:.2f} s, objective {objective:.3f}")


if __name__ == "__main__":
    fit(*sys.argv[1:])
