"""A layer that applies one small dense layer to every patch of a picture.

Its signals are pictures × channels × height × width, with the channels adjacent in memory.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, pad, pixel_shuffle, pixel_unshuffle
from torch.nn.grad import conv2d_weight

from fewfire.network.activations import ACTIVATIONS
from fewfire.network.layers import Layer
from fewfire.network.sparse.code import Signal, dense

#: The positions that show a layer's principal axes. More would cost as much as several steps.
SAMPLED_POSITIONS = 4096


@dataclass(eq=False)
class Convolution(Layer):
    """``matrix`` is outputs × (size · size · channels). Pictures are padded with zeros."""

    size: int = 3
    #: Patches start every ``stride`` pixels, and each one's outputs fill a square of ``grow``.
    stride: int = 1
    grow: int = 1
    skip: int = 0

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, activation: str, **geometry: int) -> Self:
        return cls(weight.T.contiguous(), bias, ACTIVATIONS[activation], True, **geometry)

    def fields(self) -> dict[str, Any]:
        geometry = {name: getattr(self, name) for name in ("size", "stride", "grow", "skip")}
        return super().fields() | geometry

    @property
    def _padding(self) -> int:
        return (self.size - self.stride) // 2

    def _filters(self, weight: Tensor) -> Tensor:
        return weight.T.view(len(self.bias), self.size, self.size, -1).permute(0, 3, 1, 2)

    def _convolved(self, pictures: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        z = conv2d(pictures, self._filters(weight), bias, self.stride, self._padding)
        return z if self.grow == 1 else pixel_shuffle(z, self.grow)

    def formula(self, x: Tensor) -> Tensor:
        return self.activation.formula(self._convolved(x, self.weight, self.bias))

    def forward(self, operand: Signal) -> Signal:
        z = self._convolved(dense(operand), self.rounded_weight(), self.bias.to(self.precision))
        return self.activation.apply(z.to(self.bias.dtype))

    def _gathered(self, error: Signal) -> Tensor:
        """Return the errors by the position of the patch that they came from."""
        return dense(error) if self.grow == 1 else pixel_unshuffle(dense(error), self.grow)

    def backward(
        self, operand: Signal, error: Signal, pull: bool
    ) -> tuple[Tensor, Tensor, Signal | None]:
        """A filter's derivative is the inputs' correlation with its errors.

        An input's is the sum of the filters that covered it, each times its error.
        """
        error, filters = self._gathered(error), self._filters(self.rounded_weight())
        rounded, geometry = error.to(self.precision), (self.stride, self._padding)
        gradient = conv2d_weight(dense(operand), filters.shape, rounded, *geometry)
        upstream = conv_transpose2d(rounded, filters, None, *geometry).to(error) if pull else None
        return (
            gradient.permute(0, 2, 3, 1).reshape(self.matrix.shape).to(error),
            error.permute(0, 2, 3, 1).flatten(0, 2).sum(0),
            upstream,
        )

    def shift_centre(self, shift: Tensor) -> Tensor:
        """The padding would have to move with it, so there is no centre."""
        return torch.zeros_like(shift)

    def as_rows(self, operand: Signal, error: Signal) -> tuple[Signal, Signal]:
        error, size = self._gathered(error), self.size
        padded = pad(dense(operand), [self._padding] * 4).permute(0, 2, 3, 1)
        patches = padded.unfold(1, size, self.stride).unfold(2, size, self.stride).movedim(3, 5)
        n_positions = error[:, 0].numel()
        step = n_positions // SAMPLED_POSITIONS // 2 * 2 + 1  # Odd, so that it meets all columns.
        places = torch.arange(0, n_positions, step, device=error.device)
        chosen = torch.unravel_index(places, patches.shape[:3])
        return patches[chosen].flatten(1), error.permute(0, 2, 3, 1)[chosen]
