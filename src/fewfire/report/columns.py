"""A table's columns in the report: which ones each unit tracks, and how well each is fitted."""

from typing import Any

import numpy as np
import torch

from fewfire.io.matrices import Array, as_tensor, is_sparse
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.plot.charts import scaled_rows

N_TRACKED, N_WORST, N_BLAMED = 4, 10, 3


def _sources(model: Model) -> tuple[list[str], Array]:
    """Return the learnt columns' names, and for each of the matrix's columns its place there."""
    layout = model.schema.layout
    places, owners = np.unique(layout.learnt, return_inverse=True)
    return [str(layout.labels[place]) for place in places], owners


def tracked(model: Model, rows: Any, codes: Any) -> dict[str, Any]:
    """Return each unit's columns, by correlation. A category's is the correlation ratio.

    Weights would mislead: a rare level needs a large one to have any effect. The levels are cells
    of the table, so they are not named.
    """
    (names, owners), scaling, n = _sources(model), model.schema.scaling, codes.shape[0]
    inputs = scaled_rows(model, rows).astype(float).clip(scaling.low, scaling.high)
    shares, spreads = inputs.mean(0), inputs.std(0)
    inputs = (inputs - shares) / np.where(spreads > 0, spreads, np.inf)
    squares = (codes.power(2) if is_sparse(codes) else np.square(codes, dtype=float)).mean(0)
    deviations = np.sqrt(np.clip(squares - codes.mean(0) ** 2, 0, None))
    r = codes.T @ inputs / n / np.where(deviations > 0, deviations, np.inf)[:, None]
    strengths = np.zeros((len(r), len(names)))
    for column, owner in enumerate(owners):
        own = np.flatnonzero(scaling.sources == column)
        found = r[:, own[0]]
        if column >= scaling.n_numbers:
            chance = max(int(np.count_nonzero(spreads[own])) - 1, 0) / max(n - 1, 1)
            found = np.sqrt(
                (r[:, own] ** 2 @ (1 - shares[own]) - chance).clip(0) / max(1 - chance, 1e-9)
            )
        strengths[:, owner] = np.where(
            abs(found) > abs(strengths[:, owner]), found, strengths[:, owner]
        )
    is_signed = np.bincount(owners) == 1
    is_signed[owners[scaling.n_numbers :]] = False

    def described(row: Array) -> list[list[Any]]:
        least = max(min(3 / np.sqrt(n), 0.5), abs(row).max() / 2)
        best = (it for it in np.argsort(-abs(row))[:N_TRACKED] if abs(row[it]) >= least)
        return [
            [int(it), f"{row[it]:+.2f}" if is_signed[it] else f"{abs(row[it]):.2f}"] for it in best
        ]

    return {"names": names, "columns": list(map(described, strengths))}


def fits(model: Reconstructor, rows: Any) -> list[tuple[str, float]]:
    """Return the share of each column's variance that is explained, the least first."""
    (names, owners), job, scaling = _sources(model), model.inference(rows), model.schema.scaling
    inputs = as_tensor(job.map(torch.clone))
    errors = np.nansum(model.cell_errors(rows), 0)
    variances = scaling.cell_errors(inputs - inputs.nanmean(0)).nansum(0).numpy()
    errors, variances = (np.bincount(owners, it) for it in (errors, variances))
    shares = [(n, 1 - e / v) for n, e, v in zip(names, errors, variances, strict=True) if v > 1e-9]
    return sorted(shares, key=lambda pair: pair[1])


def worst_rows(model: Reconstructor, X: Any) -> list[tuple[int, float, list[str]]]:
    """Return the rows of the greatest error, with the named columns that have most of it."""
    errors = model.errors(X)
    numbers = np.sort(np.argsort(-errors)[:N_WORST])
    blamed: list[list[str]] = [[] for _ in numbers]
    if model.schema.layout.has_names:
        (names, owners), cells = _sources(model), np.nan_to_num(model.cell_errors(X[numbers]))
        for own, row in zip(blamed, (np.bincount(owners, it) for it in cells), strict=True):
            own += [names[it] for it in np.argsort(-row)[:N_BLAMED] if row[it] > row.max() / 4]
    found = zip(numbers.tolist(), errors[numbers].tolist(), blamed, strict=True)
    return sorted(found, key=lambda row: -row[1])
