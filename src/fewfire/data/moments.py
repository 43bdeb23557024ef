"""Statistics of each column, gathered in one pass over the rows of all processes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.machine.ranks import Ranks


def has_gaps(rows: Tensor) -> bool:
    """Whether any cell is NaN. An infinite one is an error."""
    if not rows.is_floating_point() or math.isfinite(rows.sum()):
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
    def of(cls, blocks: Iterable[Tensor], ranks: Ranks) -> Moments:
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

    def merged(self, other: Moments) -> Moments:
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

    def first(self, n_columns: int) -> Moments:
        """Return the leading columns' statistics, with zeros for a column that is all gaps."""
        parts = (
            np.nan_to_num(part[:n_columns], posinf=0, neginf=0) for part in vars(self).values()
        )
        return Moments(*parts)

    @property
    def n_rows(self) -> int:
        return int(self.count[0] + self.gaps[0])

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
