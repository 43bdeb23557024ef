"""Shapes that nothing was tuned on, each beside the obvious alternative."""

import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.neural_network import MLPRegressor
from timing import Results, seconds

import fewfire as ff

SHAPES = [(150, 4), (2000, 30), (1_000_000, 50), (200, 20_000), (100_000, 3072)]

#: The peer is stopped after the epoch in which it passes this many seconds.
PEER_SECONDS = 30


def curved(n, d, seed=0):
    """Standardised rows near a curved surface."""
    rng, rank = np.random.default_rng(seed), max(2, min(d // 4, 30))
    X = np.tanh(rng.normal(size=(n, rank)) @ rng.normal(size=(rank, 2 * rank)) / rank**0.5).astype(
        "f"
    )
    X = X @ rng.normal(size=(2 * rank, d)).astype("f")
    X /= X[:5000].std(0)
    X += 0.1 * rng.standard_normal(X.shape, np.float32)
    return X


def regressor(X, widths, seed):
    model = MLPRegressor(hidden_layer_sizes=widths, random_state=seed)
    if X.size < 10**7:
        with warnings.catch_warnings(action="ignore"):
            return model.fit(X, X)
    began = time.perf_counter()
    while time.perf_counter() - began < PEER_SECONDS:
        model.partial_fit(X, X)
    return model


def fits(folder, seeds):
    ff.Autoencoder().fit(curved(50, 3))
    for n, d in SHAPES:
        (X, held_out), results = np.split(curved(n + 500, d), [n]), Results()
        print(f"{n:,} × {d:,}")
        for seed in seeds:
            model = ff.Autoencoder(random_state=seed)
            results["fewfire"].append(
                (seconds(model.fit, X), np.mean((model.reconstruct(held_out) - held_out) ** 2))
            )
            began = time.perf_counter()
            peer = regressor(X, model.hidden_, seed)
            results["MLPRegressor"].append(
                (time.perf_counter() - began, np.mean((peer.predict(held_out) - held_out) ** 2))
            )
        results.show("held-out error")


def inference(folder, seeds):
    for n, d in SHAPES:
        X = curved(n, d)
        model = ff.Autoencoder().fit(X[:500])
        plain = torch.nn.Sequential(torch.nn.Linear(d, model.hidden_[0]), torch.nn.ELU())
        offset, spread = (
            torch.tensor(a, dtype=torch.float32)
            for a in (model.scaling_.offset, model.scaling_.spread)
        )
        calls = {
            "transform": lambda: model.transform(X),  # noqa: B023
            "plain module": lambda: plain(torch.from_numpy(X)),  # noqa: B023
            "with scaling": lambda: plain((torch.from_numpy(X) - offset) / spread),  # noqa: B023
            "one row": lambda: model.transform(X[:1]),  # noqa: B023
        }
        calls |= {
            name: partial(getattr(model, name), X)
            for name in (
                "reconstruct",
                "reconstruction_error",
                "evaluate",
                "objective",
                "top_examples",
            )
        }
        with torch.no_grad():
            times = {
                name: np.median(
                    timeit.repeat(
                        call, number=1, repeat=3 if X.size > 10**7 and name != "one row" else 30
                    )
                )
                for name, call in calls.items()
            }
        print(
            f"{n:,} × {d:,}, ms: " + ", ".join(f"{name} {1e3 * t:.3g}" for name, t in times.items())
        )


def table(folder, seeds):
    with tempfile.TemporaryDirectory() as scratch:
        path, part = Path(scratch) / "big.csv", pd.DataFrame(curved(20_000, 50)).add_prefix("c")
        part.insert(0, "kind", np.where(part["c0"] > 0, "high", "low"))
        header, body = part.to_csv(index=False).split("\n", 1)
        path.write_text(f"{header}\n{body * (500_000_000 // len(body) + 1)}")
        ours, theirs = np.median(
            [[seconds(f, path) for f in (ff.read, pd.read_csv)] for _ in seeds], 0
        )
        print(f"ff.read {ours:.2f} s, pandas {theirs:.2f} s")
