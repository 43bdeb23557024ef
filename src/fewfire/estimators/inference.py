"""Applying a trained network to many rows in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.estimators import hardware
from fewfire.estimators.scaling import Scaling, has_gaps
from fewfire.io.matrices import Array, Matrix, as_tensor
from fewfire.network.feeds import fill_gaps
from fewfire.network.network import Network
from fewfire.network.objective import Block, Objective
from fewfire.network.sparse import Signal, SparseCode


@dataclass
class Inference:
    """A trained network and the rows to apply it to, a block at a time."""

    network: Network
    matrix: Matrix
    scaling: Scaling

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    def _slices(self) -> Iterator[Matrix]:
        on_cpu = self.network.device.type == "cpu"
        # A wide selecting layer is all product, and each product packs the weights afresh.
        values = 2**26 if not on_cpu else 7_000_000 if self.network.selecting else 2**21
        size = max(256, values // self.network.widest)
        return (self.matrix[start : start + size] for start in range(0, self.n_rows, size))

    def blocks(self) -> Iterator[Tensor]:
        """Yield the rows in order: as the network sees them, but with their gaps."""
        encode = self.scaling.encoder(self.network.dtype, self.network.device)
        return (encode(as_tensor(rows).to(self.network.device)) for rows in self._slices())

    def codes(self) -> Iterator[Signal]:
        """Yield the rows as they are, for a matrix that holds codes."""
        device, dtype = self.network.device, self.network.dtype
        for rows in self._slices():
            if isinstance(rows, np.ndarray):
                yield as_tensor(rows).to(device, dtype)
            else:
                entries = rows.tocoo()
                places = (
                    as_tensor(a.astype(np.int64)).to(device) for a in (entries.row, entries.col)
                )
                yield SparseCode(
                    next(places),
                    next(places),
                    as_tensor(entries.data).to(device, dtype),
                    rows.shape,
                )

    def filled(self, rows: Tensor) -> Tensor:
        """Put the training mean in each gap."""
        return fill_gaps(rows, as_tensor(self.scaling.mean).to(rows)) if has_gaps(rows) else rows

    def objective_value(self, objective: Objective) -> float:
        """Return an objective without noise. Each pass that it makes reads the rows afresh."""
        job = self

        class Blocks:
            def __iter__(self) -> Iterator[Block]:
                for rows in job.blocks():
                    has_gaps(rows)
                    yield objective.block(objective.feed(rows, None))

        with hardware.computing_on(self.network.device):
            return float(objective.evaluate(Blocks(), self.n_rows, gradient=False).terms[:3].sum())

    def map(
        self, function: Callable[[Any], Tensor], blocks: Iterator[Signal] | None = None
    ) -> Array:
        """Apply a function to every block, and return the results as one array."""
        result, start = None, 0
        with hardware.computing_on(self.network.device):
            for rows in blocks or self.blocks():
                part = function(rows)
                if len(part) == self.n_rows:
                    return part.cpu().numpy()
                if result is None:
                    result = self._allocate(part)
                torch.from_numpy(result[start : start + len(part)]).copy_(part)
                start += len(part)
        assert result is not None
        return result

    def _allocate(self, part: Tensor) -> Array:
        n_bytes = self.n_rows * part[0].nbytes
        hardware.require_memory(n_bytes, hardware.CPU, "The result", "Pass fewer rows at a time.")
        return np.empty((self.n_rows, *part.shape[1:]), part[:0].cpu().numpy().dtype)
