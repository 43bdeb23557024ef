"""The noise in a picture: finding it, and the units in which it has variance 1 everywhere."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from fewfire.io.matrices import Array, as_tensor
from fewfire.log import briefly

#: Noise is judged from about this many blocks of 8 × 8, in so many classes of brightness.
N_BLOCKS, N_CLASSES = 10_000, 12
#: The share of each class that is smooth enough. Less would let in less texture, and more chance.
SMOOTH = 0.3
#: If this share of the values is the least, or the greatest, the picture was clipped there.
PILED = 0.002
#: Noise is taken to grow with brightness only if one level misses the variances by more than this.
MISFIT = 0.08


@dataclass
class Grain:
    """Of one band: around the value x, noise has the variance ``gain · (x − middle) + variance``.

    Gaussian noise has no gain. It may have been clipped to ``low`` and ``high``.
    """

    middle: float
    variance: float
    gain: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, pages: Array, deviation: float | None = None) -> Self:
        """Find the noise of pages × height × width, unless it is Gaussian with this deviation."""
        blocks = _blocks(pages)
        if not len(blocks):
            return cls(0.0, (deviation or 0.0) ** 2)
        ends, middle = (blocks.min(), blocks.max()), float(blocks.mean())
        low, high = (
            float(end) if np.count_nonzero(blocks == end) > max(PILED * blocks.size, 4) else far
            for end, far in zip(ends, (-math.inf, math.inf), strict=True)
        )
        if deviation is not None:
            return cls(middle, deviation**2, 0.0, low, high)
        means, variances = _by_brightness(blocks - middle)
        typical = float(np.median(variances))
        if not typical > 1e-12 * (ends[1] - ends[0]) ** 2:
            return cls(middle, 0.0)
        is_clipped = low > -math.inf or high < math.inf
        levels = typical * np.geomspace(0.5, 4, 100) if is_clipped else variances
        expected = [np.interp(means + middle, *_clipped(it, low, high)[1:]) for it in levels]
        misfits = _misfits(np.array(expected), variances)
        flat = cls(middle, float(levels[misfits.argmin()]), 0.0, low, high)
        if misfits.min() < MISFIT or len(means) < 4:
            return flat
        first, second = np.array(list(combinations(range(len(means)), 2))).T
        gains = (variances[second] - variances[first]) / (means[second] - means[first] + 1e-300)
        bases = variances[first] - gains * means[first]
        rivals = _misfits(gains[:, None] * means + bases[:, None], variances)
        best = np.where(gains > 0, rivals, np.inf).argmin()
        is_better = gains[best] > 0 and bases[best] > 0 and rivals[best] < 0.6 * misfits.min()
        return cls(middle, float(bases[best]), float(gains[best])) if is_better else flat

    def __str__(self) -> str:
        deviation = briefly(float(f"{math.sqrt(self.variance):.3g}"))
        if not self.gain:
            is_clipped = self.low > -math.inf or self.high < math.inf
            return f"Gaussian, of deviation {deviation}{', clipped' * is_clipped}"
        rest = self.variance - self.gain * self.middle
        kind = f"Poisson, with {self.gain:.3g} to a count"
        kind += f", and Gaussian, of deviation {math.sqrt(max(rest, 0)):.3g}" * (
            rest > 0.1 * self.variance
        )
        return f"{kind}; in all {deviation} at the mean brightness"

    def evened(self, values: Tensor) -> Tensor:
        """Divide by the deviation; with a gain, that is Anscombe's generalised transform."""
        if not self.gain:
            return (values - self.middle) / math.sqrt(self.variance)
        counts = (values - self.middle) / self.gain + (self.variance / self.gain**2 + 3 / 8)
        return counts.relu().sqrt() * 2.0

    def restored(self, means: Tensor) -> Tensor:
        """Return the values whose noisy copies, once `evened`, have these means."""
        if not self.gain:
            return means * math.sqrt(self.variance) + self.middle
        # Mäkitalo and Foi's (2011) closed form, which has no bias even at a few counts.
        root = math.sqrt(1.5)
        d = (means - root).relu() + root
        counts = d.square() / 4.0 + (d.pow(-1.0) + d.pow(-3.0) * 2.5) * (root / 4)
        counts = counts - d.pow(-2.0) * (11 / 8) - (1 / 8 + self.variance / self.gain**2)
        return counts * self.gain + self.middle

    def unclipped(self, means: Array) -> Array:
        """Clipped noise greys black and white. Return the values that get these means by it."""
        if self.low == -math.inf and self.high == math.inf:
            return means
        values, clipped, _ = _clipped(self.variance, self.low, self.high)
        return (means + np.interp(means, clipped, values - clipped)).clip(self.low, self.high)


def _blocks(pages: Array) -> Array:
    """Return blocks from all over the pages. A blank ground and wild pixels are left out."""
    side = min(8, *pages.shape[1:])
    pages = pages[:: len(pages) // 16 + 1]
    step = max(1, round(math.sqrt(pages.size / N_BLOCKS)))
    blocks = sliding_window_view(pages, (side, side), (1, 2))[:, ::step, ::step].astype(float)
    rows = as_tensor(blocks).reshape(-1, side * side)
    spans = rows.amax(1) - rows.amin(1)
    is_kept = spans.isfinite() & (spans > 0)
    usual = spans[is_kept].quantile(0.9) if is_kept.any() else 0.0
    return rows[is_kept & (spans < 20 * usual)].numpy()


def _by_brightness(blocks: Array) -> tuple[Array, Array]:
    """Return each class's brightness and variance of noise (Ponomarenko and others, 2007).

    White noise is independent between frequencies. So the blocks with least in the low ones can be
    chosen as smooth, without any bias to what they have in the high ones.
    """
    side = math.isqrt(blocks.shape[1])
    steps = np.arange(side)
    waves = np.cos(np.pi * steps[:, None] * (steps + 0.5) / side)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    powers = (as_tensor(blocks) @ as_tensor(np.kron(waves, waves)).T).square_()
    frequencies = np.add.outer(steps, steps).ravel()
    is_fine = frequencies >= side + side // 4
    bands = np.stack([(frequencies > 0) & ~is_fine, is_fine], 1)
    coarse, fine = (powers @ as_tensor(bands / bands.sum(0))).numpy().T
    means, found = blocks.mean(1), []
    for own in np.array_split(means.argsort(), min(N_CLASSES, len(means) // 200 + 1)):
        smooth = own[coarse[own].argsort()[: math.ceil(SMOOTH * len(own))]]
        found.append((means[smooth].mean(), fine[smooth].mean()))
    return np.array(found)[:, 0], np.array(found)[:, 1]


def _misfits(expected: Array, variances: Array) -> Array:
    """Return each row's mean error in the logarithm. Texture only adds, so excess counts less."""
    ratios = expected.clip(min=1e-300) / variances.clip(min=1e-300)
    logs = np.log(ratios.clip(1e-3, 1e3))
    return np.maximum(2 * logs, (-logs).clip(max=0.7)).mean(1)


def _clipped(variance: float, low: float, high: float) -> tuple[Array, Array, Array]:
    """Return values near the limits, and their means and variances under clipped normal noise."""
    deviation, reach = math.sqrt(variance), np.linspace(0, 5, 41)
    near = np.r_[low + reach * deviation, high - reach * deviation]
    values = np.unique(near[np.isfinite(near)].clip(low, high))
    values = values if len(values) else np.zeros(1)
    noise = (deviation * _QUANTILES).clip(low - values[:, None], high - values[:, None])
    return values, values + noise.mean(1), noise.var(1)


_QUANTILES = torch.special.ndtri((torch.arange(128, device="cpu").double() + 0.5) / 128).numpy()
_QUANTILES /= _QUANTILES.std()
