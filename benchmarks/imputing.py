"""Filling hidden cells, beside scikit-learn's imputers."""

import time
import warnings
from pathlib import Path

import numpy as np
from inputs import mixed_tables
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.impute import IterativeImputer, KNNImputer
from timing import Results

import fewfire as ff

NUMERIC = {
    "tuned on": ["wine", "cardio", "letter", "pendigits", "wdbc"],
    "others": ["pageblocks", "ionosphere", "yeast", "fault", "vertebral", "thyroid"],
}
IMPUTERS = {
    "KNNImputer": lambda seed: KNNImputer(),
    "extra trees": lambda seed: IterativeImputer(
        ExtraTreesRegressor(50, n_jobs=-1, random_state=seed), max_iter=5, random_state=seed
    ),
    "fewfire": lambda seed: ff.AutoencoderImputer(random_state=seed),
}


def numbers(folder, name):
    if name == "wine":
        return ff.read(Path(folder, "tables", "winequality-red.csv")).to_numpy(float)
    return np.load(Path(folder, "anomaly", f"{name}.npz"))["X"].astype(float)


def measure(make, X, seed):
    X = (X - X.mean(0)) / X.std(0)
    hidden = np.random.default_rng(seed).random(X.shape) < 0.2
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        filled = make(seed).fit_transform(np.where(hidden, np.nan, X))
    return time.perf_counter() - began, np.sqrt(np.mean((filled - X)[hidden] ** 2))


def imputing(folder, seeds):
    """Hide a fifth of the cells of numeric tables."""
    for half, names in NUMERIC.items():
        results, tables = Results(), [numbers(folder, name) for name in names]
        for seed in seeds:
            for name, make in IMPUTERS.items():
                results[name].append(np.mean([measure(make, X, seed) for X in tables], 0))
        results.show(f"RMSE, {half}")


def boosted(gappy, names, kind):
    """Return the time that a model for each of these columns takes, and their fills."""
    X = gappy.astype(dict.fromkeys(gappy.select_dtypes(object), "category"))
    began, filled = time.perf_counter(), gappy.copy()
    for name in names:
        known, others = gappy[name].notna(), X.drop(columns=name)
        model = kind(random_state=0).fit(others[known], gappy[name][known])
        filled.loc[~known, name] = model.predict(others[~known])
    return time.perf_counter() - began, filled


def gaps(folder, seeds):
    """Hide 15% of the cells of mixed tables. Errors are shares of the median's, by column."""
    print(
        f"{'':16}{'error':>8}{'worst':>8}{'trees':>8}{'right':>8}{'trees':>8}{'seconds':>8}{'trees':>8}{'classes':>8}"
    )
    for title, table, _ in mixed_tables(folder):
        runs = [_gaps(table, seed) for seed in seeds]
        print(f"{title:16}" + "".join(f"{it:8.3f}" for it in np.median(runs, 0)), flush=True)


def _gaps(table, seed):
    hidden = table.notna() & (np.random.default_rng(seed).random(table.shape) < 0.15)
    gappy, began = table.mask(hidden), time.perf_counter()
    ours = ff.AutoencoderImputer(random_state=seed).fit_transform(gappy)
    seconds = time.perf_counter() - began
    amounts = [name for name in table.select_dtypes("number") if table[name].std() > 0]
    kinds = [name for name in table.select_dtypes(object) if table[name].nunique() <= 12]
    taken, trees = boosted(gappy, amounts, HistGradientBoostingRegressor)
    also, classes = boosted(gappy, kinds, HistGradientBoostingClassifier)

    def errors(filled):
        return (filled[amounts] - table[amounts]).abs()[hidden[amounts]].mean()

    def right(filled):
        return (filled[kinds] == table[kinds])[hidden[kinds]].mean().mean()

    trivial = errors(gappy[amounts].fillna(gappy[amounts].median()))
    own, theirs = ((errors(it) / trivial)[trivial > 0] for it in (ours, trees))
    return own.mean(), own.max(), theirs.mean(), right(ours), right(classes), seconds, taken, also
