"""From the user's units to the network's and back: scaling for numbers, one-hots for categories."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewfire.data.robust import OUTSIZE, warped
from fewfire.io.matrices import Array, as_tensor
from fewfire.network.formula import split

#: In training, a cell is wild if it lies this many times the known range beyond it.
MARGIN = 2


@dataclass
class Scaling:
    """The network sees ``(warp(x) − offset) / spread`` for numbers, then one-hots for categories.

    ``warp(x)`` is ``pivot + knee · asinh((x − pivot) / knee)``, or just ``x`` where the knee is 0.
    ``mean``, ``low`` and ``high`` describe the training rows as the network saw them, less any
    wild cells.
    """

    method: str | None
    offset: Array
    spread: Array
    pivot: Array
    knee: Array
    #: The least that an output may be, in the user's units.
    floor: Array
    #: 1 for the columns that held only whole numbers.
    whole: Array
    category_sizes: list[int]
    mean: Array
    low: Array
    high: Array
    #: The variance of the scaled numbers, summed over columns.
    variance: float = 0.0
    has_gaps: bool = False
    has_wild: bool = False
    #: The share of the numbers that are 0.
    zeros: float = 0.0

    @classmethod
    def identity(cls, mean: Array) -> Scaling:
        """Return the scaling that changes nothing, of rows of which only the mean is known."""
        zero = np.zeros(len(mean))
        return cls(None, zero, zero + 1, zero, zero, zero - np.inf, zero, [], mean, mean, mean)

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
    def typical_spread(self) -> float:
        """The root mean square of the scaled numbers' deviations."""
        if self.category_sizes and not self.variance:
            return 0.5
        return float(np.sqrt(self.variance / self.n_numbers))

    @property
    def sources(self) -> Array:
        """For each of the network's inputs, the column that it comes from."""
        sizes = [1] * self.n_numbers + self.category_sizes
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def largest(self) -> float:
        """The largest magnitude among the training numbers, in the user's units."""
        ends = as_tensor(np.stack([self.low, self.high]))
        return float(np.abs(self.decoder(ends)(ends)[:, : self.n_numbers].numpy()).max(initial=0))

    def encoder(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function from the user's rows to the network's. Gaps stay NaN."""
        dtype = like.dtype
        if self.method is None and not self.category_sizes:
            return lambda rows: rows.to(dtype)
        # float32 cannot hold an offset finely enough if it dwarfs the spread.
        is_extreme = self.spread.max(initial=0) > 1e30 or self.spread.min(initial=1) < 1e-30
        is_coarse = is_extreme or (np.abs(self.offset) > 64 * self.spread).any()
        fine = like.new_empty(0, dtype=torch.float64) if is_coarse else like
        offset, spread = as_tensor(self.offset).to(fine), as_tensor(self.spread).to(fine)
        warp = self._bending(fine, torch.asinh)

        def encode(rows: Tensor) -> Tensor:
            numbers, *codes = self.split(rows, [1] * len(self.category_sizes))
            scaled = (warp(numbers.to(fine.dtype)) - offset).div_(spread).to(dtype)
            sizes = self.category_sizes
            levels = [one_hot(c.to(dtype), n, like) for c, n in zip(codes, sizes, strict=True)]
            return torch.cat([scaled, *levels], -1) if levels else scaled

        return encode

    def decoder(self, like: Tensor, is_output: bool = True) -> Callable[[Tensor], Tensor]:
        """Return the inverse of `encoder`. A category is its likeliest level, never the pool.

        An output keeps to the floor, and near the range where a warp would blow an error up.
        """
        offset, spread = as_tensor(self.offset).to(like), as_tensor(self.spread).to(like)
        unwarp, is_warped = self._bending(like, torch.sinh), self.knee.any()
        floor = (
            as_tensor(self.floor).to(like) if is_output and np.isfinite(self.floor).any() else None
        )
        if is_warped:
            ends = np.stack([self.low - 1, self.high + 1])[:, : self.n_numbers]
            reach = [[-np.inf], [np.inf]]
            low, high = as_tensor(np.where(self.knee > 0, ends, reach)).to(like)

        def decode(rows: Tensor) -> Tensor:
            numbers, *categories = self.split(rows, self.category_sizes)
            numbers = numbers.maximum(low).minimum(high) if is_warped else numbers
            numbers = numbers if self.method is None else unwarp((numbers * spread).add_(offset))
            numbers = numbers if floor is None else numbers.maximum(floor)
            codes = [
                part.narrow(-1, 0, size - 1).argmax(-1, True).type_as(numbers)
                for part, size in zip(categories, self.category_sizes, strict=True)
            ]
            return torch.cat([numbers, *codes], -1) if codes else numbers

        return decode

    def _bending(
        self, like: Tensor, bend: Callable[[Tensor], Tensor]
    ) -> Callable[[Tensor], Tensor]:
        if not self.knee.any():
            return lambda numbers: numbers
        pivot, knee = as_tensor(self.pivot).to(like), as_tensor(self.knee).to(like)
        # A knee of infinity makes the other columns' arguments 0.
        unit = torch.where(knee > 0, knee, torch.inf)
        return lambda x: torch.where(
            x * 0.0 + knee > 0.0, bend((x - pivot) / unit) * knee + pivot, x
        )

    @property
    def fences(self) -> Array:
        """For each input, the limits below and above which a scaled cell is wild."""
        margin = MARGIN * np.maximum(self.high - self.low, 1)
        return np.stack([self.low - margin, self.high + margin])

    @property
    def ends(self) -> Array:
        """The numbers' scaled range; a little more where it ends at the floor, to meet that."""
        low, high = self.low[: self.n_numbers], self.high[: self.n_numbers]
        floor = warped(np.nan_to_num(self.floor, neginf=-1e30), self.pivot, self.knee)
        return np.stack([low - 1e-4 * (low - (floor - self.offset) / self.spread < 1e-6), high])

    def tamer(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function that makes gaps of scaled rows' wild cells, or shrinks huge rows."""
        if self.method == "global":
            return lambda rows: rows * self.shrinkage(rows)
        if not self.has_wild:
            return lambda rows: rows
        low, high = as_tensor(self.fences).to(like)
        return lambda rows: rows.masked_fill((rows < low) | (rows > high), torch.nan)

    def shrinkage(self, rows: Tensor) -> Tensor:
        """Return a column of the factors by which scaled rows are to be learnt.

        A sparse code follows its row's length, so a shrunk row still teaches its direction.
        """
        rows = rows.nan_to_num(0) if self.has_gaps else rows
        longest = OUTSIZE * math.sqrt(max(self.variance, self.width))
        return (longest / torch.linalg.vector_norm(rows, dim=1, keepdim=True)).clamp_(max=1)

    def cell_errors(self, residuals: Tensor) -> Tensor:
        """Return each column's squared error, halved for a category; overwrites ``residuals``."""
        numbers, *categories = self.split(residuals.square_(), self.category_sizes)
        halves = [part.sum(-1, True) / 2.0 for part in categories]
        return torch.cat([numbers, *halves], -1) if halves else numbers

    def split(self, rows: Tensor, sizes: list[int]) -> list[Tensor]:
        """Return the numbers, and then runs of these sizes."""
        return split(rows, [self.n_numbers, *sizes]) if sizes else [rows]


def one_hot(codes: Tensor, size: int, like: Tensor) -> Tensor:
    """Expand a column of level numbers; a NaN becomes a row of NaN."""
    levels = torch.arange(size, dtype=like.dtype, device=like.device)
    return codes.eq(levels).type_as(codes).add_(codes * 0.0)
