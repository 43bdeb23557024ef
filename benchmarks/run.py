"""The CPU benchmarks: python benchmarks/run.py DATA [JOB ...]. By default, the first four."""

import os

# Settings that hold OpenBLAS to an older kernel would handicap the NumPy peers.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ["SPARSIFY_DISABLE_TRITON"] = "1"

import denoising_peers
import inputs
import jobs
import sparse_peers
from cleaning import outliers
from commands import commands, startup
from corners import fits, inference, table
from imputing import gaps, imputing
from labelling import labels
from language import nested, transcoder
from pictures import defects, features, from_clean, photographs
from scale import memory, ranks, shards
from sensors import cycles, long_log, pumps
from timing import main

LBFGS_PEERS = {
    "SciPy L-BFGS-B": sparse_peers.with_scipy,
    "torch.optim.LBFGS": sparse_peers.with_torch,
    "optax.lbfgs": sparse_peers.with_optax,
}


def patches(folder, seeds):
    jobs.sparse_job(inputs.patches, jobs.PATCHES, LBFGS_PEERS, seeds)


def digits(folder, seeds):
    X = inputs.mnist(folder)[:10_000]
    jobs.sparse_job(lambda seed: X, jobs.DIGITS, LBFGS_PEERS, seeds)


def denoising(folder, seeds):
    peers = {"PyTorch": denoising_peers.with_torch, "Keras": denoising_peers.with_keras}
    jobs.denoising_job(folder, peers, seeds)


def topk(folder, seeds):
    jobs.topk_job(folder, seeds)


if __name__ == "__main__":
    others = [
        outliers,
        imputing,
        gaps,
        labels,
        pumps,
        cycles,
        long_log,
        photographs,
        from_clean,
        features,
        defects,
        nested,
        transcoder,
        memory,
        shards,
        ranks,
        fits,
        inference,
        table,
        startup,
        commands,
    ]
    default = ["patches", "digits", "denoising", "topk"]
    main([patches, digits, denoising, topk, *others], __doc__, default)
