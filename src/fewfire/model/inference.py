"""Applying a trained network to many rows in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.data.moments import has_gaps
from fewfire.data.scaling import Scaling
from fewfire.io.matrices import Array, Matrix, as_tensor, is_sparse
from fewfire.machine import hardware
from fewfire.machine.memory import require_memory
from fewfire.network.feeds import fill_gaps
from fewfire.network.network import Network
from fewfire.network.sparse.code import Signal, SparseCode


@dataclass
class Inference:
    """A trained network and the rows to apply it to, a block at a time."""

    network: Network
    matrix: Matrix
    scaling: Scaling
    #: The scaling's encoder for the network's type and place.
    encode: Callable[[Tensor], Tensor]
    #: The most values that the work holds for one row.
    widest: int

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    def _slices(self) -> Iterator[Matrix]:
        on_cpu = self.network.device.type == "cpu"
        # A wide selecting layer is all product, and each product packs the weights afresh.
        values = 2**26 if not on_cpu else 7_000_000 if self.network.selecting else 2**21
        size = max(256, values // self.widest)
        return (self.matrix[start : start + size] for start in range(0, self.n_rows, size))

    def blocks(self) -> Iterator[Tensor]:
        """Yield the rows in order: as the network sees them, but with their gaps."""
        return (self.encode(as_tensor(rows).to(self.network.device)) for rows in self._slices())

    def given_codes(self) -> Iterator[Signal]:
        """Yield the rows as they are, for a matrix that holds codes."""
        like = self.network.like
        for rows in self._slices():
            if is_sparse(rows):
                entries = rows.tocoo()
                row, unit = (as_tensor(a.astype(np.int64)).to(like.device) for a in entries.coords)
                yield SparseCode(row, unit, as_tensor(entries.data).to(like), rows.shape)
            else:
                yield as_tensor(rows).to(like)

    def filled(self, rows: Tensor) -> Tensor:
        """Put the training mean in each gap."""
        return fill_gaps(rows, as_tensor(self.scaling.mean).to(rows)) if has_gaps(rows) else rows

    def code(self, rows: Tensor, depth: int | None = None) -> Signal:
        return self.network.run(self.filled(rows), 0, depth or self.network.depth)

    def each(
        self, function: Callable[[Any], Any], blocks: Iterator[Signal] | None = None
    ) -> Iterator[Any]:
        """Yield a function's result for every block."""
        for rows in blocks or self.blocks():
            with hardware.computing_on(self.network.device):
                result = function(rows)
            yield result

    def map(
        self, function: Callable[[Any], Tensor], blocks: Iterator[Signal] | None = None
    ) -> Array:
        """Apply a function to every block, and return the results as one array."""
        result, start = None, 0
        for part in self.each(function, blocks):
            if len(part) == self.n_rows:
                return part.cpu().numpy()
            if result is None:
                n_bytes = self.n_rows * part[0].nbytes
                require_memory(n_bytes, hardware.CPU, "The result", "Pass fewer rows at a time.")
                result = np.empty((self.n_rows, *part.shape[1:]), part[:0].cpu().numpy().dtype)
            torch.from_numpy(result[start : start + len(part)]).copy_(part)
            start += len(part)
        assert result is not None
        return result
