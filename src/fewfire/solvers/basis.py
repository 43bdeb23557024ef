"""Orthogonal bases in which a layer's inputs or errors are nearly uncorrelated."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fewfire.machine.ranks import Ranks
from fewfire.network.products import product


@dataclass
class Basis:
    """An orthogonal matrix Q whose leading columns are principal axes.

    With few dimensions, ``axes`` is Q. With many, Q is ``I − axes @ reflectors.T``, a product of
    Householder reflections that turns only the leading axes into place: it is still orthogonal,
    but no dimensions × dimensions matrix is ever built.
    """

    axes: Tensor
    reflectors: Tensor | None = None

    @classmethod
    def of(cls, rows: Tensor, rank: int, ranks: Ranks) -> Self:
        """Find at least the ``rank`` leading axes of the rows that all processes hold."""
        # The scale is irrelevant, and errors can be small enough for their squares to underflow.
        (largest,) = ranks.total([rows.abs().sum() / max(rows.numel(), 1)])
        rows = (rows / largest.clamp(min=1e-30)).nan_to_num_(0, 0, 0)
        if rows.shape[1] <= 2 * rank:
            return cls(_eigenvectors(rows, ranks))
        generator = torch.Generator(rows.device).manual_seed(0)
        span = rows.new_empty(rows.shape[1], rank).uniform_(-1, 1, generator=generator)
        for _ in range(2):
            (spread,) = ranks.total([product(product(rows, span).T, rows).T])
            span = torch.linalg.qr(spread).Q
        packed, scales = torch.geqrf(product(span, _eigenvectors(product(rows, span), ranks)))
        reflectors = packed.tril(-1).fill_diagonal_(1) * (scales != 0)
        inverse = (reflectors.T @ reflectors).triu(1) + scales.clamp(min=1).reciprocal().diag()
        axes = torch.linalg.solve_triangular(inverse, reflectors, upper=True, left=False)
        return cls(*(ranks.from_leader(part.contiguous()) for part in (axes, reflectors)))

    def to(self, dtype: torch.dtype) -> Basis:
        return self if dtype == self.axes.dtype else Basis(*(part.to(dtype) for part in self.parts))

    @property
    def parts(self) -> list[Tensor]:
        return [self.axes] if self.reflectors is None else [self.axes, self.reflectors]

    def rotate(self, matrix: Tensor, dim: int) -> Tensor:
        """Express dimension ``dim`` of a matrix in this basis."""
        if self.reflectors is None:
            return product(*_factors(matrix, self.axes, dim))
        return _reflect(matrix, self.axes, self.reflectors, dim)

    def unrotate(self, matrix: Tensor, dim: int) -> Tensor:
        if self.reflectors is None:
            return product(*_factors(matrix, self.axes.T, dim))
        return _reflect(matrix, self.reflectors, self.axes, dim)


def _factors(matrix: Tensor, factor: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    return (matrix, factor) if dim else (factor.T, matrix)


def _reflect(matrix: Tensor, first: Tensor, second: Tensor, dim: int) -> Tensor:
    narrow = product(*_factors(matrix, first, dim))
    return torch.addmm(matrix, *_factors(narrow, second.T, dim), alpha=-1)


def _eigenvectors(rows: Tensor, ranks: Ranks) -> Tensor:
    (moments,) = ranks.total([product(rows.T, rows)])
    # Constant columns make a cluster of zero eigenvalues, on which float32 may not converge.
    vectors = torch.linalg.eigh(moments.double()).eigenvectors
    return ranks.from_leader(vectors.flip(1).to(rows.dtype).contiguous())
