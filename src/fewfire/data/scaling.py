"""From the user's units to the network's and back: scaling for numbers, one-hots for categories."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewfire.data.layout import Layout
from fewfire.data.moments import Moments
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, type_name
from fewfire.network.formula import split
from fewfire.settings import AutoencoderSettings
from fewfire.spec import is_dictionary


def choose_method(
    s: AutoencoderSettings, layout: Layout, moments: Moments, dtype: Any, by_column: bool = False
) -> tuple[str | None, int]:
    """Return what ``scale`` means for this data, and its largest pixel value if it has a type."""
    n_columns, shares = len(moments.count), layout.shares
    numbers = moments.first(n_columns - len(shares))
    peak = {"uint8": 255, "uint16": 65_535}.get(type_name(dtype), 0)
    bounded = s.loss == "cross_entropy" or s.output in ("sigmoid", "tanh")
    is_pictures = layout.image_shape or (peak == 255 and n_columns > 128)
    if s.scale != "auto":
        method = s.scale
    elif by_column and not (bounded or is_pictures):
        method = "standard"
    elif numbers.within_unit_range:
        method = None
    elif peak:
        method = "pixels"
    elif bounded:
        method = "minmax"
    elif is_dictionary(s, n_columns + sum(len(share) - 1 for share in shares)):
        method = "global"
    else:
        # Standardising a column that is nearly always zero would blow its few values up.
        method = "minmax" if numbers.mostly_zeros and len(numbers.count) >= 32 else "standard"
    return method, peak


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
        return cls.given(method, offset, np.where(spread > 0, spread, 1.0), moments, shares)

    @classmethod
    def given(
        cls, method: str | None, offset: Array, spread: Array, moments: Moments, shares: list[Array]
    ) -> Self:
        m = moments.first(len(offset))
        frequencies = np.concatenate([offset[:0], *shares])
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

    @property
    def largest(self) -> float:
        """The largest magnitude among the training numbers, in the user's units."""
        ends = np.stack([self.low, self.high])[:, : self.n_numbers]
        return float(np.abs(ends * self.spread + self.offset).max(initial=0))

    def encoder(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function from the user's rows to the network's. Gaps stay NaN."""
        dtype, device = like.dtype, like.device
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
            numbers, *codes = self._split(rows, [1] * len(self.category_sizes))
            scaled = (numbers.to(offset.dtype) - offset).div_(spread).to(dtype)
            levels = [
                one_hot(c.to(dtype), n, like)
                for c, n in zip(codes, self.category_sizes, strict=True)
            ]
            return torch.cat([scaled, *levels], -1) if levels else scaled

        return encode

    def decoder(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the inverse of `encoder`. A category is its likeliest level, never the pool."""
        offset, spread = (torch.from_numpy(a).to(like) for a in (self.offset, self.spread))

        def decode(rows: Tensor) -> Tensor:
            numbers, *categories = self._split(rows, self.category_sizes)
            numbers = numbers if self.method is None else (numbers * spread).add_(offset)
            codes = [
                part.narrow(-1, 0, size - 1).argmax(-1, True).type_as(numbers)
                for part, size in zip(categories, self.category_sizes, strict=True)
            ]
            return torch.cat([numbers, *codes], -1) if codes else numbers

        return decode

    def cell_errors(self, residuals: Tensor) -> Tensor:
        """Return each column's squared error, halved for a category; overwrites ``residuals``."""
        numbers, *categories = self._split(residuals.square_(), self.category_sizes)
        halves = [part.sum(-1, True) / 2.0 for part in categories]
        return torch.cat([numbers, *halves], -1) if halves else numbers

    def _split(self, rows: Tensor, sizes: list[int]) -> list[Tensor]:
        return split(rows, [self.n_numbers, *sizes]) if sizes else [rows]


def one_hot(codes: Tensor, size: int, like: Tensor) -> Tensor:
    """Expand a column of level numbers; a NaN becomes a row of NaN."""
    levels = torch.arange(size, dtype=like.dtype, device=like.device)
    return codes.eq(levels).type_as(codes).add_(codes * 0.0)
