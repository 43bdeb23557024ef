"""Losses on the last layer's pre-activations (logits), summed over rows and columns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from fewfire.network.activations import ACTIVATIONS, Activation
from fewfire.network.formula import split
from fewfire.network.products import inner


class Loss(ABC):
    """A loss together with the output activation. Every method may overwrite ``logits``."""

    #: Whether a change in the loss from rounding to bfloat16 is a change in the model's quality.
    minds_rounding = True

    @abstractmethod
    def predict(self, logits: Tensor) -> Tensor:
        """Return the network's output."""

    @abstractmethod
    def evaluate(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and its derivative by the logits. A weight of 0 omits a cell."""

    @abstractmethod
    def probe(self, logits: Tensor, signs: Tensor) -> Tensor:
        """Turn random signs into errors whose covariance is the Gauss-Newton matrix."""

    @abstractmethod
    def inverse(self, mean: Tensor) -> Tensor:
        """Return logits that predict the row ``mean``."""


@dataclass
class Squared(Loss):
    """``½ Σ (f(z) − x)²``."""

    output: Activation

    def predict(self, logits: Tensor) -> Tensor:
        return self.output.apply(logits)

    def evaluate(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        reconstruction = self.predict(logits)
        residual = _weighted(reconstruction - targets, weights)
        return inner(residual, residual) / 2, self.output.backward(reconstruction, residual)

    def probe(self, logits: Tensor, signs: Tensor) -> Tensor:
        return self.output.backward(self.predict(logits), signs)

    def inverse(self, mean: Tensor) -> Tensor:
        return self.output.inverse(mean)


class CrossEntropy(Squared):
    """``Σ softplus(z) − x·z``: the binary cross-entropy of a sigmoid output."""

    def evaluate(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        targets = targets.clamp(0, 1)  # Later rows may leave the range, where there is no minimum.
        softplus = logits.abs().sigmoid_().log_().neg_().add_(logits.relu())
        value = _weighted(softplus.addcmul_(logits, targets, value=-1), weights).sum()
        return value, _weighted(self.predict(logits).sub_(targets), weights)

    def probe(self, logits: Tensor, signs: Tensor) -> Tensor:
        probability = self.predict(logits)
        return signs * (probability * (1 - probability)).sqrt_()


class Softmax(Loss):
    """``−Σ x·log softmax(z)``, for one-hot rows ``x``."""

    # The loss nears zero, so rounding looks large in it, yet changes no label.
    minds_rounding = False

    def predict(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def evaluate(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        log_probability = logits.log_softmax(1)
        error = _weighted(log_probability.exp().sub_(targets), weights)
        return -inner(_weighted(log_probability, weights), targets), error

    def probe(self, logits: Tensor, signs: Tensor) -> Tensor:
        probability = self.predict(logits)
        spread = probability.sqrt() * signs
        return spread - probability * spread.sum(1, keepdim=True)

    def inverse(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-3).log()


@dataclass
class Softmaxes(Loss):
    """`Softmax` for each of several runs of columns, all at once."""

    sizes: list[int]

    def members(self, like: Tensor) -> Tensor:
        """Return columns × runs, with 1 where the column is in the run."""
        return _members(tuple(self.sizes), like.dtype, like.device)

    def predict(self, logits: Tensor) -> Tensor:
        return torch.cat([part.softmax(-1) for part in split(logits, self.sizes)], -1)

    def evaluate(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        probability = self._probability(logits)
        value = -inner(_weighted(probability.log(), weights), targets)
        return value, _weighted(probability.sub_(targets), weights)

    def probe(self, logits: Tensor, signs: Tensor) -> Tensor:
        probability = self._probability(logits)
        spread = probability.sqrt() * signs
        return spread - probability * self._totals(spread)

    def inverse(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=1e-3).log()

    def _totals(self, cells: Tensor) -> Tensor:
        return cells @ self.members(cells) @ self.members(cells).T

    def _probability(self, logits: Tensor) -> Tensor:
        members = self.members(logits)
        centred = logits - logits @ members / members.sum(0) @ members.T
        powers = centred.clamp_(-40, 40).exp_()
        return powers / self._totals(powers)


@cache
def _members(sizes: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.block_diag(*(torch.ones(size, 1, dtype=dtype, device=device) for size in sizes))


@dataclass
class Quantiles(Loss):
    """``Σ max(τ·(x − z), (τ − 1)·(x − z))``, least where z is the quantile of x at the level τ.

    Its kink is rounded over a stretch ``softness`` long, and it is in units of twice that.
    """

    levels: Tensor
    softness: float

    def predict(self, logits: Tensor) -> Tensor:
        return logits

    def evaluate(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        residual = (logits - targets).div_(self.softness)
        slope = residual.clamp(-self.levels, 1 - self.levels)
        value = _weighted(residual.sub_(slope, alpha=0.5), weights)
        return inner(value, slope) / 2, _weighted(slope.div_(2 * self.softness), weights)

    def probe(self, logits: Tensor, signs: Tensor) -> Tensor:
        return signs / self.softness

    def inverse(self, mean: Tensor) -> Tensor:
        return (self.levels - 0.5) * 4 * self.softness


@dataclass
class Blocks(Loss):
    """A loss for each run of adjacent columns."""

    losses: list[Loss]
    widths: list[int]

    def predict(self, logits: Tensor) -> Tensor:
        return torch.cat([loss.predict(z) for loss, (z,) in self._split(logits)], 1)

    def evaluate(
        self, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        weights = torch.ones_like(targets) if weights is None else weights
        parts = self._split(logits, targets, weights)
        values, errors = zip(*(loss.evaluate(*cells) for loss, cells in parts), strict=True)
        return torch.stack(values).sum(), torch.cat(errors, 1)

    def probe(self, logits: Tensor, signs: Tensor) -> Tensor:
        return torch.cat([loss.probe(*cells) for loss, cells in self._split(logits, signs)], 1)

    def inverse(self, mean: Tensor) -> Tensor:
        return torch.cat([loss.inverse(part) for loss, (part,) in self._split(mean)])

    def _split(self, *tensors: Tensor) -> list[tuple[Loss, tuple[Tensor, ...]]]:
        pieces = zip(*(split(t, self.widths) for t in tensors), strict=True)
        return list(zip(self.losses, pieces, strict=True))


def _weighted(cells: Tensor, weights: Tensor | None) -> Tensor:
    return cells if weights is None else cells.mul_(weights)


LOSSES: dict[str, type[Squared]] = {"squared": Squared, "cross_entropy": CrossEntropy}


def row_loss(name: str, output: str, n_numbers: int, category_sizes: list[int]) -> Loss:
    """Return the loss of a row made of numbers followed by one-hot categories."""
    numbers = LOSSES[name](ACTIVATIONS[output])
    if not category_sizes:
        return numbers
    return Blocks([numbers, Softmaxes(category_sizes)], [n_numbers, sum(category_sizes)])
