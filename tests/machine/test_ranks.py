"""Real processes on loopback. Run as a script, this file is one of them."""

import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import fewfire as ff
from fewfire.cli import main
from fewfire.data.schema import Schema
from fewfire.errors import PeerLostError
from fewfire.machine.ranks import Ranks, _carried
from fewfire.settings import SparseSettings
from fewfire.training.resolve import resolve
from fewfire.training.train import train

X, Y = load_digits().data * 3 - 1, load_digits().target
SHARED = {"random_state": 0, "device": os.environ.get("RANKS_DEVICE", "cpu")}
JOBS = {
    "lbfgs": ff.SparseAutoencoder(hidden=16, weight_decay=0.01, tol=1e-5, **SHARED),
    "soap": ff.Autoencoder(hidden=8, activation="linear", solver="soap", max_iter=70, **SHARED),
    "topk": ff.SparseAutoencoder(hidden=128, k=8, sparsity="jumprelu", max_iter=20, **SHARED),
    "stack": ff.StackedAutoencoder(
        [ff.DenoisingAutoencoder(max_iter=2, early_stopping=True)], max_iter=2, **SHARED
    ),
}


def objective_and_gradient(rows, ranks):
    settings = SparseSettings(hidden=9, precision="float64", random_state=0, device="cpu")
    data = Schema.infer(rows, settings).rows(rows)
    spec = replace(resolve(settings, data), max_iter=0)
    model = train(spec, data)
    for parameter in model.network.parameters:
        parameter.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    objective = replace(model.objective(model.network), total=ranks.total)
    result = objective.evaluate([objective.block(data.source(spec.like).sample(len(X)))], len(X))
    return torch.cat([part.flatten() for part in (result.values, *result.gradients)]).numpy()


def work(folder):
    ranks = Ranks.join()
    uneven = X[:300] if ranks.leads else X[300:]
    results = {"gradient": objective_and_gradient(uneven, ranks)}
    for name, model in JOBS.items():
        results[name] = model.fit(uneven if name == "lbfgs" else X).transform(X).sum()
        model.save(folder / name)
    stream = ff.Autoencoder(hidden=16, max_iter=10, batch_size=64, **SHARED)
    results["stream"] = stream.fit_stream(np.array_split(uneven, 3)).score(X)
    results["one row"] = ff.DenoisingAutoencoder(max_iter=2, **SHARED).fit(X[:1]).transform(X).sum()
    classifier = ff.AutoencoderClassifier(ff.Autoencoder(max_iter=5), max_iter=3, **SHARED)
    results["classifier"] = classifier.fit(X, Y).score(X, Y)
    assert (
        main(
            f"train {folder}/shards -o {folder}/cli --max-iter 2 --checkpoint {folder}/run".split()
        )
        == 0
    )
    for _ in "first", "resumed":
        resumable = ff.Autoencoder(max_iter=3, **SHARED).fit(X, checkpoint=folder / "again")
        assert results.setdefault("resumed", resumable.score(X)) == resumable.score(X)
        ranks.count(1)  # The leader has finished saving.
    np.savez(folder / f"rank{ranks.rank}.npz", **results)
    if not ranks.leads:
        os._exit(0)
    with pytest.raises(PeerLostError):
        JOBS["lbfgs"].fit(X)


@pytest.fixture(scope="module")
def run(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "shards").mkdir()
    np.save(folder / "shards" / "only.npy", X)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, __file__, folder],
            env={
                **os.environ,
                **group,
                "RANK": str(rank),
                "OMP_NUM_THREADS": "1",
                "LOCAL_WORLD_SIZE": "2",
                "RANKS_DEVICE": device.type,
            },
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        printed = [process.communicate(timeout=150)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]  # The survivor saw the loss.
    return folder, printed, [dict(np.load(folder / f"rank{rank}.npz")) for rank in range(2)]


def test_two_processes_train_as_one(run):
    folder, printed, (first, second) = run
    alone = objective_and_gradient(X, Ranks())
    np.testing.assert_allclose(first["gradient"], alone, atol=1e-10, rtol=0)
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert first["stream"] > 0.6
    assert first["classifier"] > 0.9
    for name, tolerance in ("lbfgs", 0.005), ("soap", 0.005), ("topk", 0.05):
        alone = JOBS[name].fit(X).objective(X)
        assert ff.load(folder / name).objective(X) == pytest.approx(alone, rel=tolerance)
    # The command had fewer shards than processes, and only the leader printed.
    assert ("1,797 rows" in printed[0], printed[1]) == (True, "")
    assert ff.load(folder / "cli").n_iter_ == 2


@pytest.mark.parametrize(("config", "moved"), [("cuda:nccl", True), ("cpu:gloo,cuda:nccl", False)])
def test_a_group_with_nccl_alone_gets_its_tensors_on_the_gpu(monkeypatch, config, moved):
    monkeypatch.setattr(torch.distributed, "get_backend", lambda: "undefined")
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: config)
    monkeypatch.setattr("fewfire.machine.ranks.local_gpu", lambda: 0)
    tensor = Mock(is_cpu=True)
    assert _carried(tensor) is (tensor.cuda(0) if moved else tensor)


if __name__ == "__main__":
    work(Path(sys.argv[1]))
