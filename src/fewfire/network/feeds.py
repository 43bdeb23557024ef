"""Feeds turn rows of data into the inputs and targets of a task."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor

from fewfire.network.noise import Noise


class Examples(NamedTuple):
    inputs: Tensor
    targets: Tensor
    #: 1 for the cells that count in the loss and 0 for the others; None if all count.
    weights: Tensor | None = None


class Feed(Protocol):
    def __call__(self, rows: Tensor, generator: Generator | None) -> Examples:
        """Make examples, with noise only if there is a generator to draw it from."""


def fill_gaps(rows: Tensor, fill: Tensor | None) -> Tensor:
    return rows if fill is None else torch.where(rows.isnan(), fill, rows)


@dataclass
class Reconstruction:
    """Predict the clean row. A missing cell enters as ``fill`` and stays out of the loss."""

    noise: Noise | None = None
    fill: Tensor | None = None

    def __call__(self, rows: Tensor, generator: Generator | None) -> Examples:
        weights = None if self.fill is None else rows.isnan().logical_not_().to(rows.dtype)
        clean = fill_gaps(rows, self.fill)
        noisy = self.noise.corrupt(clean, generator) if self.noise and generator else clean
        return Examples(noisy, clean, weights)


@dataclass
class Classification:
    """Predict the one-hot label that ends each row from the columns before it."""

    n_classes: int
    features: Reconstruction

    def __call__(self, rows: Tensor, generator: Generator | None) -> Examples:
        inputs = self.features(rows[:, : -self.n_classes], generator).inputs
        return Examples(inputs, rows[:, -self.n_classes :])


@dataclass
class Imputation:
    """Hide some known cells and predict just those.

    The inputs are the centred cells x, their mask, and sin(f·x) and cos(f·x) for each frequency.
    """

    hiding: Noise | None
    fill: Tensor
    frequencies: list[float]

    def __call__(self, rows: Tensor, generator: Generator | None) -> Examples:
        known = rows.isnan().logical_not_().to(rows.dtype)
        filled = fill_gaps(rows, self.fill)
        shown = (
            self.hiding.kept(rows, generator).mul_(known) if self.hiding and generator else known
        )
        cells = (filled - self.fill).mul_(shown)
        angles = [cells * frequency for frequency in self.frequencies]
        waves = [wave for angle in angles for wave in (angle.sin(), angle.cos_().mul_(shown))]
        return Examples(torch.cat([cells, shown, *waves], 1), filled, known - shown)
