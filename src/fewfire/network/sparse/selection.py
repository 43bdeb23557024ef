"""The top-k family: rules that keep a few of a wide layer's positive pre-activations."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fewfire.network.activations import Nonlinearity
from fewfire.network.sparse.code import SparseCode
from fewfire.network.sparse.ordering import group_size, largest_in_rows, largest_overall


@dataclass
class Selection(Nonlinearity):
    """Keeps ``k`` units a row. A unit's score is its pre-activation less its threshold."""

    k: int
    thresholds: Tensor

    #: Whether every row keeps its own ``k`` largest, and no others.
    keeps_exactly_k = False

    @abstractmethod
    def positions(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows and units of the entries to keep, in row order."""

    def apply(self, scores: Tensor) -> SparseCode:
        rows, units = self.positions(scores)
        n, width = scores.shape
        kept = scores.view(-1).index_select(0, rows * width + units).to(self.thresholds.dtype)
        values = (kept + self.thresholds.index_select(0, units)).relu_()
        return SparseCode(rows, units, values, (n, width))

    def backward(self, code: SparseCode, upstream: Tensor | SparseCode) -> SparseCode:
        slopes = (
            upstream[code.rows, code.units] if isinstance(upstream, Tensor) else upstream.values
        )
        return code.with_values(slopes * code.values.sign())

    def scores_of(self, code: SparseCode) -> Tensor:
        return code.values - self.thresholds.index_select(0, code.units)

    def fields(self) -> dict[str, Any]:
        return {"activation": self.name, "k": self.k, "thresholds": self.thresholds}

    def trainable(self) -> Selection:
        """Return the rule to train under."""
        return self


class TopK(Selection):
    """The ``k`` largest of each row."""

    name, keeps_exactly_k = "topk", True

    def formula(self, z: Tensor) -> Tensor:
        top = z.topk(self.k)
        return (z * 0.0).scatter(-1, top[1], top[0].relu())

    def positions(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        units = largest_in_rows(scores, self.k).view(-1)
        return torch.arange(len(units), device=units.device) // self.k, units


class BatchTopK(Selection):
    """The ``k · rows`` largest of the batch."""

    name = "batch_topk"
    couples_rows = True

    def positions(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        flat = largest_overall(scores, self.k)
        return flat // scores.shape[1], flat % scores.shape[1]


class JumpRelu(BatchTopK):
    """Learns a threshold for each unit; a shift common to all holds the count at ``k``."""

    name = "jumprelu"

    @property
    def parameters(self) -> list[Tensor]:
        return [self.thresholds]

    def gradients(self, code: SparseCode, error: SparseCode) -> list[Tensor]:
        """Return a straight-through estimate of the loss's derivative by the thresholds.

        Raising a threshold drops the unit's marginal entries and frees their places for other
        units. Dropping value ``v``, with error ``e`` and a unit-norm decoder row, costs
        ``v²/2n − v·e``; a place is worth the mean of that over all marginal entries.
        """
        scores = self.scores_of(code)
        lowest = scores.amin()
        marginal = (1 - 4 * (scores - lowest) / (scores.mean() - lowest + 1e-12)).relu_()
        cost = code.values * (code.values / (2 * max(len(code), 1)) - error.values)
        price = marginal.dot(cost) / marginal.sum()
        return [code.with_values(marginal * (cost - price)).unit_totals()]


@dataclass
class Threshold(Selection):
    """Every unit above its threshold: what the rules that couple rows become after training."""

    #: The rule that it was trained under.
    name: str

    def formula(self, z: Tensor) -> Tensor:
        return torch.where(z > self.thresholds, z, 0.0)

    def trainable(self) -> Selection:
        """Each batch sets the common level again; only the differences carry over."""
        return SELECTIONS[self.name](self.k, self.thresholds - self.thresholds.mean())

    def positions(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        n, width = scores.shape
        size = group_size(width, self.k)
        groups = scores.view(n, size, width // size)
        rows, group = groups.amax(1).relu_().nonzero(as_tuple=True)
        entry, member = (groups[rows, :, group] > 0).nonzero(as_tuple=True)
        return rows[entry], member * (width // size) + group[entry]


SELECTIONS: dict[str, type[Selection]] = {kind.name: kind for kind in (TopK, BatchTopK, JumpRelu)}


def trained_rule(name: str, k: int, thresholds: Tensor) -> Selection:
    """Return what the rule ``name`` is at inference, where each row is on its own."""
    rule = SELECTIONS[name]
    return Threshold(k, thresholds, name) if rule.couples_rows else rule(k, thresholds)
