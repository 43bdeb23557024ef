"""A layer from whole pictures to the pooled codes of all their patches."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from fewfire.network.activations import ACTIVATIONS
from fewfire.network.layers import Layer
from fewfire.network.sparse.code import Signal, dense

#: A patch is divided by the root of its variance plus this share of its picture's. Less would make
#: as much of the noise in blank patches as of edges.
FAINT = 0.003
#: A pool fades as a bell curve with this deviation, in distances between pools.
SOFTNESS = 0.4
#: The codes that are held at a time. They stay in the cache.
CHUNK = 1_500_000


def is_planar(shape: tuple[int, ...]) -> bool:
    """Whether a picture of this shape has its bands first, as torch's do."""
    return len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4


def standardised(rows: Tensor, width: int) -> Tensor:
    centred = rows - rows.sum(-1, True) / float(width)
    return centred / (centred.square().sum(-1, True) / float(width) + 1e-30).sqrt()


def normalised(patches: Tensor) -> Tensor:
    """Return patches of `standardised` pictures, one a row, as the layer's weights see them."""
    centred = patches - patches.mean(1, True)
    return centred / (centred.square().mean(1, True) + FAINT).sqrt()


@dataclass(eq=False)
class Pooling(Layer):
    """``√(mean over a pool of activation(normalised(patch) @ weight + bias))``.

    A row is a picture of ``shape``. Each unit's weights must add up to 0.
    """

    size: int = 6
    pools: int = 2
    shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor, activation: str, **geometry: Any) -> Self:
        return cls(weight.T.contiguous(), bias, ACTIVATIONS[activation], True, **geometry)

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"size": self.size, "pools": self.pools, "shape": self.shape}

    @property
    def widths(self) -> tuple[int, int]:
        return math.prod(self.shape), self.pools**2 * len(self.bias)

    @property
    def n_bands(self) -> int:
        return len(self.weight) // self.size**2

    def _pictures(self, rows: Tensor, shape: tuple[int, ...]) -> Tensor:
        rows = standardised(rows, math.prod(shape))
        if is_planar(shape):
            return rows.reshape([-1, *shape])
        return rows.reshape([-1, *shape[:2], self.n_bands]).permute([0, 3, 1, 2])

    def _pooled(self, pictures: Tensor, down: Tensor, across: Tensor) -> Tensor:
        """Return pictures × pools × units, given each pool's share of each row and column."""
        filters = self.matrix.view(-1, self.size, self.size, self.n_bands).permute(0, 3, 1, 2)
        over_bands = self.bias.new_full((1, self.n_bands, 1, 1), 1 / len(self.weight))
        sums = torch.cat([conv2d(it, over_bands) for it in (pictures, pictures.square())], 1)
        for axis, shares in (2, down), (3, across):  # avg_pool2d is slow for so few channels.
            sums = reduce(add, (sums.narrow(axis, i, shares.shape[1]) for i in range(self.size)))
        means, squares = sums.narrow(1, 0, 1), sums.narrow(1, 1, 1)
        gains = ((squares - means.square()).relu() + FAINT).pow(-0.5)
        z = conv2d(pictures, filters).mul_(gains).add_(self.bias[:, None, None])
        shares = torch.kron(down.contiguous(), across)
        codes = self.activation.formula(z).permute([0, 2, 3, 1])
        return torch.matmul(shares, codes.reshape([-1, shares.shape[1], len(self.bias)]))

    def _shares(self, shape: tuple[int, ...]) -> list[Tensor]:
        found = []
        for side in shape[1:] if is_planar(shape) else shape[:2]:
            places = (torch.arange(n := side - self.size + 1).to(self.bias) + 0.5) * self.pools / n
            centres = torch.arange(self.pools).to(self.bias)[:, None] + 0.5
            found.append((((places - centres) / SOFTNESS).square() / -2).softmax(1))
        return found

    def formula(self, x: Tensor) -> Tensor:
        pooled = self._pooled(self._pictures(x, self.shape), *self._shares(self.shape))
        return pooled.reshape([-1, self.widths[1]]).sqrt()

    def forward(self, operand: Signal) -> Signal:
        return self.features(dense(operand), self.shape)

    def features(self, rows: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Do what `formula` does, for pictures of any one shape, a few or a strip at a time."""
        pictures, (down, across) = self._pictures(rows, shape), self._shares(shape)
        n_lines = max(1, CHUNK * (1 if rows.is_cpu else 64) // (across.shape[1] * len(self.bias)))
        pooled = rows.new_zeros(len(rows), self.pools**2, len(self.bias))
        count = max(1, n_lines // down.shape[1])
        for some, sums in zip(pictures.split(count), pooled.split(count), strict=True):
            for top in range(0, down.shape[1], n_lines):
                strip = some[:, :, top : top + n_lines + self.size - 1]
                sums += self._pooled(strip, down[:, top : top + n_lines], across)
        return pooled.flatten(1).sqrt_()
