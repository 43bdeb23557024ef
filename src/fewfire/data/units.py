"""Choosing the scaling from the values, never from their type."""

import math
from dataclasses import replace

import numpy as np

from fewfire.data import robust
from fewfire.data.layout import Layout
from fewfire.data.moments import Moments
from fewfire.data.scaling import Scaling
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.settings import TARGETED, AutoencoderSettings
from fewfire.spec import is_dictionary

#: The fewest flat columns that can be a picture: a patch of 4 × 4.
FEWEST_PIXELS = 16
#: A column whose extremes are within this many deviations has no cell worth a closer look.
PLAIN_REACH = 3.5
#: A sample shows a column's tails if it has this many of the cells that are not at the median.
TELLING_CELLS = 30


def infer_scaling(
    s: AutoencoderSettings, layout: Layout, moments: Moments, sample: Array, most_skew: float
) -> Scaling:
    """``sample`` is some of the rows, and ``most_skew`` how skewed a column may stay unwarped."""
    shares = layout.shares
    m = moments.first(len(moments.count) - len(shares))
    if not np.isfinite(moments.squares).all():
        raise FewfireError("The data has values too large to square. Divide it by a constant.")
    sample, zero = sample[:, : len(m.mean)], np.zeros_like(m.mean)
    is_wide = is_dictionary(s, len(zero) + sum(map(len, shares)))
    pixels = _pixel_range(s, layout, m, sample) if s.scale == "auto" else None
    pivot, knee, tame, offset, spread = zero, zero, m, zero, zero + 1
    if pixels:
        low, high = pixels
        tame = _within(m, sample, low, high)
        # A share of white keeps its meaning, though no pixel happens to be white or black.
        method = None if low >= 0 and 0.25 < high <= 1 else "pixels"
        if method:
            offset = zero + (0 if 0 <= low <= high / 2 else low)
            spread = (255 if 127 < high <= 255 and not offset[0] else high) - offset
    elif s.scale == "robust" or (s.scale == "auto" and not (is_wide or _is_bounded(s))):
        method, (pivot, knee, tame, spread) = "standard", _by_column(m, sample, most_skew)
        offset = tame.mean
    else:
        method = s.scale
        if method == "auto" and _is_bounded(s):
            tame = _by_column(m, sample, math.inf)[2]
            method = None if tame.within_unit_range else "minmax"
        elif method == "auto":
            method, tame = "global", _by_row(m, sample)
        offset, spread = plain_units(method, tame)
    # Other tools hold dictionaries as bare layers, with nothing after them.
    # A least value that many cells have is a zero that was shifted.
    is_piled = ((sample == m.low).sum(0) >= max(0.1 * len(sample), 10)) & (m.high > m.low)
    has_floor = ((m.low >= 0) | is_piled) & (not is_wide and s.sparsity != "l1")
    whole = (m.low % 1 == 0) & (m.high % 1 == 0)
    whole[whole] = ~(np.rint(some := sample[:, whole]) != some).any(0, where=some == some)
    scaling = Scaling(
        method,
        offset,
        np.where(spread > 0, spread, 1.0),
        pivot,
        knee,
        np.where(has_floor, m.low.clip(max=0), -np.inf),
        whole.astype(float),
        [len(share) for share in shares],
        zero,
        zero,
        zero,
    )
    has_wild = bool(
        (
            (robust.warped(m.low, pivot, knee) < tame.low)
            | (robust.warped(m.high, pivot, knee) > tame.high)
        ).any()
    )
    return replace(
        described(scaling, tame, shares),
        has_gaps=has_wild or bool(moments.gaps.any()),
        has_wild=has_wild,
    )


def plain_units(method: str | None, m: Moments) -> tuple[Array, Array]:
    """Return the offset and spread by a method that heeds every cell."""
    zero, varies = np.zeros_like(m.mean), m.high > m.low
    return {
        None: (zero, zero + 1),
        "minmax": (m.low, m.high - m.low),
        "standard": (m.mean, np.sqrt(m.variance) * varies),
        "global": (m.mean, zero + np.sqrt(m.variance.sum() / max(len(zero), 1)) * varies.any()),
    }[method]


def rescaled(old: Scaling, m: Moments, shares: list[Array]) -> Scaling:
    """Return a scaling by the same method, for moments that are known to be of tame cells."""
    offset, spread = (
        plain_units(old.method, m) if old.method != "pixels" else (old.offset, old.spread)
    )
    if old.method == "standard":
        spread = np.maximum(spread, (m.high - m.low) / robust.RARE_REACH)
    return described(
        replace(old, offset=offset, spread=np.where(spread > 0, spread, 1.0)), m, shares
    )


def evened(scaling: Scaling) -> Scaling:
    """Return a standard scaling in which no spread is far below the typical one."""
    if not (varies := scaling.high > scaling.low).any():
        return scaling
    spread = np.maximum(scaling.spread, np.sqrt(np.mean(scaling.spread[varies] ** 2)) / 2)
    factor = scaling.spread / spread
    parts = {name: getattr(scaling, name) * factor for name in ("mean", "low", "high")}
    variance = scaling.variance * float(np.mean(factor[varies] ** 2))
    return replace(scaling, spread=spread, variance=variance, **parts)


def described(scaling: Scaling, m: Moments, shares: list[Array]) -> Scaling:
    """Return a scaling with what it makes of numbers that have these moments after any warp."""
    offset, spread, frequencies = scaling.offset, scaling.spread, np.concatenate([[], *shares])
    return replace(
        scaling,
        mean=np.concatenate([(m.mean - offset) / spread, frequencies]),
        low=np.concatenate([(m.low - offset) / spread, np.zeros_like(frequencies)]),
        high=np.concatenate([(m.high - offset) / spread, np.ones_like(frequencies)]),
        variance=float((m.variance / spread**2).sum()),
        zeros=float(m.zeros.sum() / max(m.count.sum(), 1)),
    )


def _is_bounded(s: AutoencoderSettings) -> bool:
    return s.loss == "cross_entropy" or s.output in ("sigmoid", "tanh")


def _pixel_range(
    s: AutoencoderSettings, layout: Layout, m: Moments, sample: Array
) -> tuple[float, float] | None:
    """Return the range that many columns share and fill, as a picture's pixels do, if they do."""
    if layout.shares or not (layout.image_shape or len(m.mean) >= FEWEST_PIXELS):
        return None
    some = sample[:: len(sample) // 512 + 1, :: len(m.mean) // 256 * 2 + 1]
    lows, highs = robust.bulk(np.sort(some, axis=0))
    lows, highs = lows[highs > lows], highs[highs > lows]
    if not len(lows):
        return None
    low, high = np.quantile(lows, 0.05), np.quantile(highs, 0.95)
    least, most, reach = m.low.min(), m.high.max(), high - low
    # Bell curves that are alike nearly share a range too, but around zero, and do not stop short.
    is_shared = np.median(highs - lows) >= (0.6 if low >= 0 else 0.95) * reach
    is_filled = (
        np.nanstd(some.clip(low, high)) >= 0.1 * reach
        and np.quantile(m.high, 0.5) < high + reach / 2
    )
    # The penalties' usual weights are meant for pixels, whitened ones too.
    is_whitened = s.sparsity in TARGETED and (highs - lows).min() > reach / 4
    is_picture = layout.image_shape and (low >= 0 or is_whitened)
    if not (is_picture or (is_shared and is_filled and highs.max() < high + reach)):
        return None
    return float(least if least > low - 2 * reach else low), float(
        most if most < high + 2 * reach else high
    )


def _within(m: Moments, sample: Array, low: Array | float, high: Array | float) -> Moments:
    """Return the moments without the cells outside a range, which takes the sample's word."""
    is_wild = (m.low < low) | (m.high > high)
    if not is_wild.any():
        return m
    kept = np.where((sample >= low) & (sample <= high), sample, np.nan)
    mean, deviation = robust.moments(kept)[:2]
    mean = np.where(is_wild, mean, m.mean)
    squares = np.where(is_wild, m.count * deviation**2, m.squares)
    least = np.where(m.low < low, np.fmin(np.fmin.reduce(kept), mean), m.low)
    most = np.where(m.high > high, np.fmax(np.fmax.reduce(kept), mean), m.high)
    return replace(m, mean=mean, squares=squares, low=least, high=most)


def _by_row(m: Moments, sample: Array) -> Moments:
    """Return the moments of the ordinary rows, if a few huge ones have much of the variance."""
    mean, deviation = robust.moments(robust.ordinary(as_tensor(sample)).numpy())[:2]
    if not 0 < (deviation**2).sum() < 0.8 * m.variance.sum():
        return m
    return replace(m, mean=mean, squares=m.count * deviation**2)


def _by_column(m: Moments, sample: Array, most_skew: float) -> tuple[Array, Array, Moments, Array]:
    """Return each column's pivot and knee, its tame cells' moments after them, and its spread."""
    tame = replace(m, **{name: part.copy() for name, part in vars(m).items()})
    spread = plain_units("standard", m)[1]
    pivot, knee = np.zeros((2, len(spread)))
    reach = min(PLAIN_REACH, 1 + most_skew * 2, 0.8 * math.sqrt(len(sample)))
    farthest = np.maximum(m.high - m.mean, m.mean - m.low)
    doubtful = np.flatnonzero(farthest > reach * spread + (spread == 0) * 1e300)
    for part in np.array_split(doubtful, len(doubtful) * len(sample) // 2**19 + 1):
        shape = robust.shape_of(sample[:, part], most_skew)
        # What the sample hardly saw vary is rare, not wild, unless one cell outweighs all others.
        is_told = (shape.n_varied >= TELLING_CELLS) | (m.count[part] <= len(sample))
        is_seen = (shape.high > shape.low) & (is_told | (farthest**2 > m.squares / 2)[part])
        pivot[part], knee[part] = shape.pivot, shape.knee * is_seen
        low, high = (robust.warped(end[part], shape.pivot, knee[part]) for end in (m.low, m.high))
        is_odd = is_seen & ((shape.knee > 0) | (low < shape.low) | (high > shape.high))
        tame.mean[part] = np.where(is_odd, shape.mean, m.mean[part])
        tame.squares[part] = np.where(is_odd, m.count[part] * shape.deviation**2, m.squares[part])
        tame.low[part] = np.where(is_seen & (low < shape.low), shape.least, low)
        tame.high[part] = np.where(is_seen & (high > shape.high), shape.most, high)
        step = np.where(is_seen, shape.step, high - low)
        least = step / robust.RARE_REACH * (most_skew < math.inf)
        spread[part] = np.maximum(np.sqrt(tame.variance[part]), least)
    return pivot, knee, tame, spread
