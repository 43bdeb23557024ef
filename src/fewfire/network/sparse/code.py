"""A wide code that holds only its active units, and its products with dense matrices."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from fewfire.network.sparse.acceleration import kernels_for
from fewfire.network.sparse.ordering import ascending


@dataclass
class SparseCode:
    """A matrix of the given shape whose entries ``(rows, units)`` are ``values``, in row order."""

    rows: Tensor
    units: Tensor
    values: Tensor
    shape: tuple[int, int]
    #: Index structures, found once and shared by all matrices with these entries.
    pattern: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.shape[0]

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def to_dense(self) -> Tensor:
        return self.values.new_zeros(self.shape).index_put_((self.rows, self.units), self.values)

    @property
    def row_starts(self) -> Tensor:
        if "row_starts" not in self.pattern:
            self.pattern["row_starts"] = _starts(self.rows, self.shape[0])
        return self.pattern["row_starts"]

    def times(self, matrix: Tensor) -> Tensor:
        """Return ``self @ matrix``."""
        return weighted_sums(matrix, self.units, self.row_starts, self.values)

    def transposed_times(self, matrix: Tensor) -> Tensor:
        """Return ``self.T @ matrix``."""
        if "order" not in self.pattern:
            units, order = ascending(self.units, self.shape[1])
            starts = _starts(units, self.shape[1])
            self.pattern.update(order=order, rows=self.rows[order], starts=starts, units=units)
        found = self.pattern
        weights = self.values.index_select(0, found["order"])
        return weighted_sums(matrix, found["rows"], found["starts"], weights, found["units"])

    def unit_totals(self) -> Tensor:
        """Return the sum of each column."""
        return self.transposed_times(self.values.new_ones(len(self), 1))[:, 0]

    def sample_product(self, left: Tensor, right: Tensor) -> Self:
        """Return ``left @ right.T`` at this matrix's entries only."""
        left, right = left.contiguous(), right.contiguous()
        if kernels := kernels_for(self.values, torch.float32):
            values = kernels.sampled_products(left, right, self.units, self.row_starts)
        else:
            values = torch.ops.aten._embedding_bag_per_sample_weights_backward(
                left, right, self.units, self.row_starts[:-1], self.rows, 0
            )
        return self.with_values(values)


def weighted_sums(
    table: Tensor, indices: Tensor, starts: Tensor, weights: Tensor, runs: Tensor | None = None
) -> Tensor:
    """Return, for each run from one start to the next, ``Σ weights[i] · table[indices[i]]``.

    ``runs`` is each entry's run. It is worth giving if some runs are far longer than others.
    """
    if kernels := kernels_for(weights, torch.float32):
        return kernels.weighted_sums(table.contiguous(), indices, starts, weights, runs)
    return embedding_bag(
        indices,
        table.contiguous(),
        starts,
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )


def _starts(ordered: Tensor, count: int) -> Tensor:
    keys = torch.arange(count + 1, dtype=ordered.dtype, device=ordered.device)
    return torch.searchsorted(ordered, keys)


Signal = Tensor | SparseCode


def added(first: Signal, second: Signal) -> Signal:
    """Return the sum, overwriting the first. Two sparse codes must have the same entries."""
    if isinstance(first, SparseCode) and isinstance(second, SparseCode):
        return first.with_values(first.values.add_(second.values))
    return dense(first).add_(dense(second))


def dense(signal: Signal) -> Tensor:
    return signal.to_dense() if isinstance(signal, SparseCode) else signal
