"""The GPU jobs beside their peers: python benchmarks/gpu.py DATA [JOB ...]"""

import time
from functools import partial

import denoising_peers
import inputs
import numpy as np
import sparse_peers
import topk_peers
import torch
from jobs import DIGITS, denoising_job, sparse_job, topk_job
from timing import main, seconds

import fewfire as ff

ON_GPU = {"device": "cuda"}


def digits(folder, seeds):
    peers = {"torch.optim.LBFGS": partial(sparse_peers.with_torch, **ON_GPU)}
    X = inputs.mnist(folder)
    peers["torch.optim.LBFGS"](X[:500], 200, *DIGITS[1:], 0)  # Loads its kernels.
    sparse_job(lambda seed: X, (200, *DIGITS[1:]), peers, seeds)


def denoising(folder, seeds):
    peers = {
        "PyTorch": partial(denoising_peers.with_torch, **ON_GPU),
        "JAX scan, with compiling": denoising_peers.with_jax_scan,
    }
    peers["PyTorch"](inputs.mnist(folder)[:500], 0)
    denoising_job(folder, peers, seeds)


def topk(folder, seeds):
    topk_job(folder, seeds, **ON_GPU)


def steps(folder, seeds):
    """Rows of 768 are the activations of two tokens side by side."""
    tokens = torch.from_numpy(inputs.activations(folder)).cuda()
    for batch, size, width, k in (4096, 768, 24_576, 32), (1024, 384, 4096, 16):
        rows = tokens.view(-1, size)
        n_steps, times = len(rows) // batch, {}
        batches = rows[torch.randperm(len(rows))][: n_steps * batch].split(batch)
        peers = {
            "sparsify": topk_peers.Sparsify,
            "SAELens, compiled": partial(topk_peers.SaeLens, compiled=True),
        }
        for name, make in peers.items():
            peer, passes = make(rows, width, k, 10 * n_steps, batch), []
            for _ in range(1 + len(seeds)):
                torch.cuda.synchronize()
                began = time.perf_counter()
                for chosen in batches:
                    peer.step(chosen)
                torch.cuda.synchronize()
                passes.append((time.perf_counter() - began) / n_steps)
            times[name] = np.median(passes[1:])
        # The difference between two whole fits leaves out what is done only once.
        model = ff.SparseAutoencoder(
            sparsity="topk", hidden=width, k=k, batch_size=batch, max_iter=1
        )
        data = rows[: n_steps * batch]
        model.fit(data)
        pairs = [[seconds(model.set_params(max_iter=n).fit, data) for n in (2, 22)] for _ in seeds]
        ours = np.median([long - short for short, long in pairs]) / (20 * n_steps)
        print(f"batch {batch}, {size} → {width}, k {k}: fewfire {1e3 * ours:.2f} ms a step")
        for name, step in times.items():
            print(f"  {name}: {1e3 * step:.2f} ms, {step / ours:.1f}×")


if __name__ == "__main__":
    main([steps, topk, digits, denoising], __doc__)
