"""Feeds turn a source's rows into what the network sees and what it is scored on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from fewfire.network.noise import Noise


@dataclass
class Examples:
    inputs: Tensor
    #: For an autoencoder, the very tensor that ``inputs`` is.
    targets: Tensor
    #: 1 for the cells that count in the loss and 0 for the others; None if all count.
    weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    def map(self, function: Callable[[Tensor], Tensor]) -> Examples:
        inputs = function(self.inputs)
        return Examples(inputs, inputs if self.targets is self.inputs else function(self.targets))


def fill_gaps(rows: Tensor, fill: Tensor | None) -> Tensor:
    return rows if fill is None else torch.where(rows.isnan(), fill, rows)


def known_cells(rows: Tensor) -> Tensor:
    """Return 0 for each gap and 1 for the other cells."""
    return rows.eq(rows).type_as(rows)


@dataclass
class Feed:
    """Corrupts the inputs. A missing cell enters as ``fill``, and as a target does not count."""

    noise: Noise | None = None
    fill: Tensor | None = None

    def __call__(self, rows: Examples, generator: Generator | None) -> Examples:
        """Noise is added only if there is a generator to draw it from."""
        clean = fill_gaps(rows.inputs, self.fill)
        noisy = self.noise.corrupt(clean, generator) if self.noise and generator else clean
        if rows.targets is not rows.inputs:
            return Examples(noisy, rows.targets)
        return Examples(noisy, clean, None if self.fill is None else known_cells(rows.inputs))
