"""Ways to corrupt rows. To add one, write its class and enter it in ``NOISES``."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Generator, Tensor


def _random_integers(like: Tensor, dtype: torch.dtype, generator: Generator) -> Tensor:
    """Cut 64-bit draws into small integers: on a CPU, a draw costs more than the rest of a step."""
    count = like.numel()
    words = torch.empty(count * dtype.itemsize // 8 + 1, dtype=torch.int64, device=like.device)
    words.random_(-(2**63), None, generator=generator)
    return words.view(dtype)[:count].view(like.shape).to(like.dtype)


def keep_mask(like: Tensor, share: float, generator: Generator) -> Tensor:
    """Return 0 with probability ``share`` and otherwise 1, for each cell of a matrix."""
    # A fraction for each row makes the probability exact, although a byte has only 256 values.
    fraction = like.new_empty(len(like), 1).uniform_(
        256 * share - 1, 256 * share, generator=generator
    )
    return _random_integers(like, torch.uint8, generator).gt_(fraction)


def standard_normal(like: Tensor, generator: Generator) -> Tensor:
    """Return N(0, 1) draws, from 65,536 equally likely quantiles."""
    uniform = _random_integers(like, torch.int16, generator).add_(0.5).div_(2**15)
    return uniform.erfinv_().mul_(math.sqrt(2))


@dataclass
class Noise(ABC):
    """A corruption of strength ``level``, for columns that range from ``low`` to ``high``.

    ``sources`` gives the table column behind each input, so that the inputs of a one-hot
    category are corrupted together.
    """

    level: float
    low: Tensor
    high: Tensor
    sources: Tensor | None = None

    #: Whether ``level`` is a share of the cells, and so below 1.
    level_is_share = True

    @abstractmethod
    def corrupt(self, rows: Tensor, generator: Generator) -> Tensor:
        """Return a corrupted copy of ``rows``."""

    def kept(self, rows: Tensor, generator: Generator) -> Tensor:
        """Return 1 for the cells to leave alone and 0 for the others."""
        return self._by_source(keep_mask(rows, self.level, generator))

    def _by_source(self, cells: Tensor) -> Tensor:
        return cells if self.sources is None else cells.index_select(-1, self.sources)


class Gaussian(Noise):
    level_is_share = False

    def corrupt(self, rows: Tensor, generator: Generator) -> Tensor:
        return torch.add(rows, standard_normal(rows, generator), alpha=self.level)


class Masking(Noise):
    def corrupt(self, rows: Tensor, generator: Generator) -> Tensor:
        return self.kept(rows, generator).mul_(rows)


class Dropout(Masking):
    def corrupt(self, rows: Tensor, generator: Generator) -> Tensor:
        return super().corrupt(rows, generator).mul_(1 / (1 - self.level))


class SaltAndPepper(Noise):
    def corrupt(self, rows: Tensor, generator: Generator) -> Tensor:
        extremes = torch.lerp(self.low, self.high, keep_mask(rows, 0.5, generator))
        return extremes.lerp_(rows, self.kept(rows, generator))


class Swap(Noise):
    def corrupt(self, rows: Tensor, generator: Generator) -> Tensor:
        n, device = len(rows), rows.device
        shifts = torch.randint(1, max(n, 2), rows.shape[1:], generator=generator, device=device)
        donors = torch.arange(n, device=device)[:, None] + self._by_source(shifts)
        return rows.repeat(2, 1).gather(0, donors).lerp_(rows, self.kept(rows, generator))


NOISES: dict[str, type[Noise]] = {
    "gaussian": Gaussian,
    "dropout": Dropout,
    "masking": Masking,
    "salt_pepper": SaltAndPepper,
    "swap": Swap,
}
