"""Filling a hidden fifth of the cells, beside scikit-learn's imputers."""

import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from timing import Results

import fewfire as ff


def tables(folder):
    folder = Path(folder)
    yield "wine", ff.read(folder / "tables" / "winequality-red.csv").to_numpy(float)
    air = ff.read(folder / "tables" / "AirQualityUCI.csv").drop(
        columns=["Date", "Time", "NMHC(GT)"]
    )
    yield "air quality", air[(air != -200).all(axis=1)].to_numpy(float)
    for name in "cardio", "letter", "pendigits":
        yield name, ff.read(folder / "anomaly" / f"{name}.npz").astype(float)


IMPUTERS = {
    "KNNImputer": lambda seed: KNNImputer(),
    "IterativeImputer": lambda seed: IterativeImputer(random_state=seed),
    "extra trees": lambda seed: IterativeImputer(
        ExtraTreesRegressor(50, n_jobs=-1, random_state=seed), max_iter=5, random_state=seed
    ),
    "fewfire": lambda seed: ff.AutoencoderImputer(random_state=seed),
}


def measure(make, X, seed):
    X = (X - X.mean(0)) / X.std(0)
    hidden = np.random.default_rng(seed).random(X.shape) < 0.2
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        filled = make(seed).fit_transform(np.where(hidden, np.nan, X))
    return time.perf_counter() - began, np.sqrt(np.mean((filled - X)[hidden] ** 2))


def imputing(folder, seeds):
    results = Results()
    for seed in seeds:
        for name, make in IMPUTERS.items():
            results[name].append(np.mean([measure(make, X, seed) for _, X in tables(folder)], 0))
    results.show("RMSE, in deviations")
