"""A centre, a spread and a warp for each column, from a sample, that no single cell can move."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewfire.io.matrices import Array

#: The share of each tail that has no say in where the fences stand.
TAIL = 0.005
#: A cell is wild if it lies this many times the rest's range beyond it. Less would cut real tails.
FENCE = 4
#: How often the fences may move out, to stand as far beyond the cells that they let in.
N_WIDENINGS = 3
#: The kurtosis from which both tails count as heavy; a normal column has 3.
HEAVY = 8
#: The rare values of a column that hardly varies are put no farther out than this many spreads.
RARE_REACH = 16
#: Where columns share a unit, a row is huge if it is this many times as long as a usual one.
OUTSIZE = 4


class Shape(NamedTuple):
    """Of each column: its warp, and after that its tame cells' moments and range."""

    pivot: Array
    knee: Array
    mean: Array
    deviation: Array
    least: Array
    most: Array
    #: How far from the median a cell typically is, if it is not at the median.
    step: Array
    n_varied: Array
    #: The fences.
    low: Array
    high: Array


def warped(values: Array, pivot: Array, knee: Array) -> Array:
    """``pivot + knee · asinh((x − pivot) / knee)``: straight near the pivot, and then a log."""
    if not knee.any():
        return values
    return np.where(
        knee > 0, pivot + knee * np.arcsinh((values - pivot) / (knee + (knee == 0))), values
    )


def shape_of(sample: Array, most_skew: float) -> Shape:
    """A finite ``most_skew`` warps the columns more skewed than it, or heavy in both tails.

    Without a warp to draw a long tail in, the fences follow it outwards for as long as it goes on.
    """
    ordered = np.sort(np.asfortranarray(sample, np.float64), axis=0)
    pivot, knee = np.zeros((2, sample.shape[1]))
    if most_skew < np.inf:
        pivot, knee = _warp(ordered, most_skew)
        ordered = warped(ordered, pivot, knee)
    low, high = bulk(ordered)
    step = _typical_step(ordered)
    for _ in range(1 if most_skew < np.inf else N_WIDENINGS):
        span = high - low
        # The longer the tails already are, the farther they may go on.
        reach = FENCE * np.maximum(span, step) * np.clip(span / (8 * step + 1e-300), 1, 5)
        is_tame = (ordered >= low - reach) & (ordered <= high + reach)
        low, high = (it.reduce(ordered, where=is_tame, initial=np.nan) for it in (np.fmin, np.fmax))
    tame = np.where(is_tame, ordered, np.nan)
    n_varied = (np.abs(ordered - _quantile(ordered, 0.5)) > 0).sum(0)
    return Shape(
        pivot, knee, *moments(tame)[:2], low, high, step, n_varied, low - reach, high + reach
    )


def _warp(ordered: Array, most_skew: float) -> tuple[Array, Array]:
    low, high = bulk(ordered)
    core, median = ordered.clip(low, high), _quantile(ordered, 0.5)
    skew, kurtosis = moments(core)[2:]
    # A logarithm from zero shows ratios alike in both directions, so take it where zero is near.
    edge = np.where(skew < 0, high, np.where((low >= 0) & (low <= 3 * (median - low)), 0, low))
    lengths = np.abs(core - edge)
    bend = _quantile(np.sort(np.where(lengths > 0, lengths, np.nan), axis=0), 0.1)
    bend = np.where(lengths.min(0, initial=np.inf, where=~np.isnan(lengths)) > 0, bend / 20, bend)
    is_skewed = (abs(skew) > most_skew) & (
        abs(moments(warped(core, edge, bend))[2]) < 0.7 * abs(skew)
    )
    step = 3 * _typical_step(ordered)
    is_heavy = (kurtosis > HEAVY) & (moments(warped(core, median, step))[3] < 0.7 * kurtosis)
    is_judged = (~np.isnan(ordered)).sum(0) >= 30
    knee = np.select([is_skewed, is_heavy], [bend, step]) * is_judged
    return np.where(is_skewed, edge, median), knee


def bulk(ordered: Array) -> tuple[Array, Array]:
    """Return each column's range without its tails, which are at least a cell each."""
    counts = (~np.isnan(ordered)).sum(0)
    cut = np.where(counts >= 8, np.maximum(1, TAIL * counts), 0).astype(int)
    return _at(ordered, cut), _at(ordered, counts - 1 - cut)


def _typical_step(ordered: Array) -> Array:
    """Return the median distance from the median, among the cells that are not at it."""
    distances = np.abs(ordered - _quantile(ordered, 0.5))
    return _quantile(np.sort(np.where(distances > 0, distances, np.nan), axis=0), 0.5)


def _quantile(ordered: Array, share: float) -> Array:
    return _at(ordered, (share * ((~np.isnan(ordered)).sum(0) - 1)).astype(int))


def _at(ordered: Array, places: Array) -> Array:
    return np.nan_to_num(np.take_along_axis(ordered, places.clip(0)[None], 0)[0])


def moments(values: Array) -> tuple[Array, Array, Array, Array]:
    """Return the known cells' mean, standard deviation, skewness and kurtosis."""
    counts = np.maximum((~np.isnan(values)).sum(0), 1)
    origin = np.nan_to_num(np.fmin.reduce(values))
    mean = origin + np.nansum(values - origin, 0) / counts
    centred = np.where(np.isnan(values), 0, values - mean)
    deviation = np.sqrt(np.square(centred).sum(0) / counts)
    units = centred / (deviation + (deviation == 0))
    squares = units * units
    return mean, deviation, (squares * units).sum(0) / counts, (squares * squares).sum(0) / counts


def ordinary(rows: Tensor) -> Tensor:
    """Return the rows without the few that are far longer than the rest."""
    centre = rows[:: len(rows) // 64 + 1].nanmedian(0).values
    lengths = torch.linalg.vector_norm((rows - centre).nan_to_num_(0), dim=1)
    return rows[lengths <= OUTSIZE * (float(lengths.quantile(0.75)) or torch.inf)]
