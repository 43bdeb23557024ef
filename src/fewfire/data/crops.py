"""Squares of pictures as the rows of a matrix, cut only when they are asked for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewfire.data.schema import Dataset
from fewfire.io.matrices import Array
from fewfire.network.feeds import Examples


class Crops:
    """``count`` random squares, turned and mirrored, of pictures that are height × width × bands.

    Each has three bands, of which a grey picture's last two are NaN.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, pictures: list[Array], side: int, count: int, seed: int) -> None:
        self.pictures, self.side, self.shape = pictures, side, (count, 3 * side * side)
        random, sizes = np.random.default_rng(seed), np.array([it.shape[:2] for it in pictures])
        chosen = random.choice(len(pictures), count, p=sizes.prod(1) / sizes.prod(1).sum())
        # Squares that would reach over an edge are moved in, or the edges would hardly be seen.
        corners = random.integers(-side // 4, sizes[chosen] - side + 1 + side // 4)
        corners = corners.clip(0, sizes[chosen] - side)
        self.places = np.column_stack([chosen, corners, random.integers(8, size=count)])

    def __getitem__(self, numbers: slice | Array) -> Array:
        places, side = self.places[numbers], self.side
        crops = np.full((len(places), side, side, 3), np.nan, self.dtype)
        for crop, (number, top, left, turn) in zip(crops, places.tolist(), strict=True):
            square = np.rot90(self.pictures[number][top : top + side, left : left + side], turn)
            crop[..., : square.shape[2]] = square if turn < 4 else square[::-1]
        return crops.reshape(len(crops), self.shape[1])


@dataclass
class CropDataset(Dataset):
    matrix: Crops

    def _preparation(self, like: Tensor) -> Callable[..., Examples]:
        def prepare(rows: Tensor) -> Examples:
            side = self.matrix.side
            pictures = torch.permute(rows.to(like).view(-1, side, side, 3), (0, 3, 1, 2))
            return Examples(pictures, pictures)

        return prepare
