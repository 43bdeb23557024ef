"""From the user's units to the network's: statistics of the columns, scaling and one-hots."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.solvers.ranks import Ranks


def has_gaps(rows: Tensor) -> bool:
    """Whether any cell is NaN. An infinite one is an error."""
    if not rows.is_floating_point() or bool(rows.sum().isfinite()):
        return False
    if rows.isinf().any():
        raise FewfireError(
            "The data contains infinity. Replace it, or mark it as missing with NaN."
        )
    return bool(rows.isnan().any())


@dataclass
class Moments:
    """Statistics of each column's known cells."""

    count: Array
    mean: Array
    squares: Array
    low: Array
    high: Array
    zeros: Array
    gaps: Array

    @classmethod
    def of(cls, blocks: Iterable[Tensor], ranks: Ranks) -> "Moments":
        own = reduce(cls.merged, map(cls._of_block, blocks))
        everyone = ranks.gather(torch.from_numpy(np.stack(list(vars(own).values()))))
        return reduce(cls.merged, (cls(*part.numpy()) for part in everyone))

    @classmethod
    def _of_block(cls, rows: Tensor) -> Self:
        rows = rows.to(torch.float64 if rows.itemsize == 8 else torch.float32)
        n = len(rows)
        rows = rows if n else rows.new_full((1, rows.shape[1]), torch.nan)
        if has_gaps(rows):
            count = rows.isnan().logical_not_().sum(0)
            low = rows.nan_to_num(torch.inf, torch.inf).amin(0)
            high = rows.nan_to_num(-torch.inf, neginf=-torch.inf).amax(0)
        else:
            count, low, high = rows.new_full(rows.shape[1:], n), rows.amin(0), rows.amax(0)
        if rows.dtype == torch.float32 and not 1e-12 < float((high - low).amax()) < 1e12:
            rows = rows.double()  # Squares would leave float32's range.
        # Measuring from the minimum keeps a large offset from drowning the spread.
        origin = low.nan_to_num(0, 0, 0)
        deviations = (rows - origin).nan_to_num_(0)
        shift = deviations.sum(0) / count.clamp(min=1)
        zeros = count - rows[::8].ne(0).sum(0) * (n / len(rows[::8]))
        squares = deviations.square_().sum(0).double() - count * shift.double() ** 2
        mean = origin.double() + shift
        parts = [count, mean, squares.clamp(min=0), low, high, zeros, n - count]
        return cls(*torch.stack([part.double() for part in parts]).cpu().numpy())

    def merged(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(
            count,
            self.mean + gap * share,
            self.squares + other.squares + gap**2 * self.count * share,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.zeros + other.zeros,
            self.gaps + other.gaps,
        )

    def first(self, n_columns: int) -> "Moments":
        """Return the leading columns' statistics, with zeros for a column that is all gaps."""
        parts = (
            np.nan_to_num(part[:n_columns], posinf=0, neginf=0) for part in vars(self).values()
        )
        return Moments(*parts)

    @property
    def variance(self) -> Array:
        return self.squares / np.maximum(self.count, 1)

    @property
    def within_unit_range(self) -> bool:
        return bool((self.low >= 0).all() and (self.high <= 1).all())

    @property
    def mostly_zeros(self) -> bool:
        """Whether these look like counts or ink: never negative, and usually nothing."""
        return bool((self.low >= 0).all() and self.zeros.sum() > self.count.sum() / 2)


@dataclass
class Scaling:
    """The network sees ``(x − offset) / spread`` for numbers, then a one-hot for each category.

    ``mean``, ``low`` and ``high`` describe the training rows as the network saw them.
    """

    method: str | None
    offset: Array
    spread: Array
    category_sizes: list[int]
    mean: Array
    low: Array
    high: Array
    #: The variance of the scaled numbers, summed over columns.
    variance: float
    has_gaps: bool
    #: The share of the numbers that are 0.
    zeros: float = 0.0

    @classmethod
    def fit(cls, method: str | None, moments: Moments, shares: list[Array], peak: int = 1) -> Self:
        """``shares`` holds each category's frequencies; ``peak`` is the largest pixel value."""
        m = moments.first(len(moments.count) - len(shares))
        zero, varies = np.zeros_like(m.mean), m.high > m.low
        if not np.isfinite(moments.squares).all():
            raise FewfireError("The data has values too large to square. Divide it by a constant.")
        offset, spread = {
            None: (zero, zero + 1),
            "pixels": (zero, zero + peak),
            "minmax": (m.low, m.high - m.low),
            "standard": (m.mean, np.sqrt(m.variance) * varies),
            "global": (m.mean, zero + np.sqrt(m.variance.sum() / max(len(zero), 1)) * varies.any()),
        }[method]
        spread = np.where(spread > 0, spread, 1.0)
        frequencies = np.concatenate([zero[:0], *shares])
        return cls(
            method,
            offset,
            spread,
            [len(share) for share in shares],
            np.concatenate([(m.mean - offset) / spread, frequencies]),
            np.concatenate([(m.low - offset) / spread, np.zeros_like(frequencies)]),
            np.concatenate([(m.high - offset) / spread, np.ones_like(frequencies)]),
            float((m.variance / spread**2).sum()),
            bool(moments.gaps.any()),
            float(m.zeros.sum() / max(m.count.sum(), 1)),
        )

    @property
    def n_numbers(self) -> int:
        return len(self.offset)

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def within_unit_range(self) -> bool:
        return bool(self.low.min() >= 0 and self.high.max() <= 1)

    @property
    def sources(self) -> Array:
        """For each of the network's inputs, the column that it comes from."""
        sizes = [1] * self.n_numbers + self.category_sizes
        return np.repeat(np.arange(len(sizes)), sizes)

    def encoder(self, dtype: torch.dtype, device: torch.device) -> Callable[[Tensor], Tensor]:
        """Return the function from the user's rows to the network's. Gaps stay NaN."""
        if self.method is None and not self.category_sizes:
            return lambda rows: rows.to(dtype)
        offset, spread = (torch.from_numpy(a).to(device) for a in (self.offset, self.spread))
        # float32 cannot hold an offset finely enough if it dwarfs the spread.
        coarse = bool(
            (np.abs(self.offset) > 64 * self.spread).any()
            or self.spread.max(initial=0) > 1e30
            or self.spread.min(initial=1) < 1e-30
        )
        if not coarse:
            offset, spread = offset.to(dtype), spread.to(dtype)

        def encode(rows: Tensor) -> Tensor:
            numbers = rows[:, : self.n_numbers] if self.category_sizes else rows
            scaled = (numbers.to(offset.dtype) - offset).div_(spread).to(dtype)
            if not self.category_sizes:
                return scaled
            codes = rows[:, self.n_numbers :].to(dtype).split(1, 1)
            return torch.cat([scaled, *map(one_hot, codes, self.category_sizes)], 1)

        return encode

    def cell_errors(self, rows: Tensor, restored: Tensor) -> Tensor:
        """Return each column's squared error, halved for a category; overwrites ``restored``."""
        squares = restored.sub_(rows).square_()
        if not self.category_sizes:
            return squares
        numbers, *categories = squares.split_with_sizes([self.n_numbers, *self.category_sizes], 1)
        return torch.cat([numbers, *(part.sum(1, keepdim=True) / 2 for part in categories)], 1)

    def decode(self, rows: Tensor) -> Tensor:
        """Return rows in the user's units. A category is its likeliest level, never the pool."""
        numbers, *categories = rows.split_with_sizes([self.n_numbers, *self.category_sizes], 1)
        if self.method is not None:
            offset, spread = (torch.from_numpy(a).to(rows) for a in (self.offset, self.spread))
            numbers = torch.addcmul(offset, numbers, spread)
        codes = [part[:, :-1].argmax(1, keepdim=True) for part in categories]
        return torch.cat([numbers, *codes], 1) if codes else numbers


def one_hot(codes: Tensor, size: int) -> Tensor:
    """Expand a column of level numbers; a NaN becomes a row of NaN."""
    levels = torch.arange(size, dtype=codes.dtype, device=codes.device)
    return (codes == levels) + codes * 0
