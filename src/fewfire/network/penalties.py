"""Sparsity penalties: functions of each code unit's mean activation q."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from fewfire.network.activations import Activation
from fewfire.network.products import column_sums


@dataclass
class Penalty(ABC):
    """``weight · Σ_j penalty(q_j)``, for a code with the given activation."""

    weight: float
    target: float
    activation: Activation

    #: Whether the penalty also depends on the norms of the decoder's rows.
    uses_norms = False
    #: Whether it pulls each unit's mean to ``target``, smoothly.
    has_target = True

    def __post_init__(self) -> None:
        self.off, on = self.activation.bounds or (0.0, 1.0)
        self.span = on - self.off

    def total(self, code: Tensor) -> Tensor:
        """Return each unit's activation summed over rows, where 0 is off and 1 fully on."""
        return (column_sums(code) - self.off * len(code)) / self.span

    def backward(self, code: Tensor, slope: Tensor) -> Tensor:
        """Carry a derivative by ``total`` back to the code."""
        return slope / self.span

    def resting_bias(self, like: Tensor) -> Tensor:
        """Return the bias at which a unit's activation is the target."""
        return self.activation.inverse(torch.full_like(like, self.off + self.span * self.target))

    @abstractmethod
    def evaluate(self, q: Tensor, norms: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the penalty and its derivative by ``q``."""

    @abstractmethod
    def curvature(self, q: Tensor) -> Tensor:
        """Return the second derivative by ``q``."""


class KullbackLeibler(Penalty):
    """``p log(p/q) + (1−p) log((1−p)/(1−q))``."""

    def evaluate(self, q: Tensor, norms: Tensor | float) -> tuple[Tensor, Tensor]:
        q, p = self._inside(q), self.target
        on, off = p / q, (1 - p) / (1 - q)
        return self.weight * (p * on.log() + (1 - p) * off.log()).sum(), self.weight * (off - on)

    def curvature(self, q: Tensor) -> Tensor:
        q, p = self._inside(q), self.target
        return self.weight * (p / q**2 + (1 - p) / (1 - q) ** 2)

    @staticmethod
    def _inside(q: Tensor) -> Tensor:
        """A saturated unit's mean rounds to exactly 0 or 1, where the penalty is infinite."""
        margin = torch.finfo(q.dtype).eps
        return q.clamp(margin, 1 - margin)


class SquaredDistance(Penalty):
    """``(q − p)²``."""

    def evaluate(self, q: Tensor, norms: Tensor | float) -> tuple[Tensor, Tensor]:
        gap = q - self.target
        return self.weight * gap.dot(gap), 2 * self.weight * gap

    def curvature(self, q: Tensor) -> Tensor:
        return torch.full_like(q, 2 * self.weight)


class L1(Penalty):
    """Mean absolute activation times the decoder row's norm, so that rescaling cannot evade it."""

    uses_norms, has_target = True, False

    def total(self, code: Tensor) -> Tensor:
        return code.abs().sum(0)

    def backward(self, code: Tensor, slope: Tensor) -> Tensor:
        return code.sign().mul_(slope)

    def resting_bias(self, like: Tensor) -> Tensor:
        return torch.zeros_like(like)

    def evaluate(self, q: Tensor, norms: Tensor | float) -> tuple[Tensor, Tensor]:
        slope = torch.full_like(q, self.weight) * norms
        return slope.dot(q), slope

    def curvature(self, q: Tensor) -> Tensor:
        return torch.zeros_like(q)


PENALTIES: dict[str, type[Penalty]] = {"kl": KullbackLeibler, "squared": SquaredDistance, "l1": L1}
