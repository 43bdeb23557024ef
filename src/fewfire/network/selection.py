"""The top-k family: rules that keep a few of a wide layer's positive pre-activations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from fewfire.network.ordering import group_size, largest_in_rows, largest_overall
from fewfire.network.sparse import SparseCode


@dataclass
class Selection(ABC):
    """Keeps ``k`` units a row. A unit's score is its pre-activation less its threshold."""

    k: int
    thresholds: Tensor

    #: Whether the rule looks across rows, so that inference needs thresholds in its place.
    couples_rows = False
    learns_thresholds = False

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


class TopK(Selection):
    """The ``k`` largest of each row."""

    def positions(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        units = largest_in_rows(scores, self.k).view(-1)
        return torch.arange(len(units), device=units.device) // self.k, units


class BatchTopK(Selection):
    """The ``k · rows`` largest of the batch."""

    couples_rows = True

    def positions(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        flat = largest_overall(scores, self.k)
        return flat // scores.shape[1], flat % scores.shape[1]


class JumpRelu(BatchTopK):
    """Learns a threshold for each unit; a shift common to all holds the count at ``k``."""

    learns_thresholds = True

    def threshold_gradient(self, code: SparseCode, error: SparseCode, n_rows: int) -> Tensor:
        """Return a straight-through estimate of the loss's derivative by the thresholds.

        Raising a threshold drops the unit's marginal entries and frees their places for other
        units. Dropping value ``v``, with error ``e`` and a unit-norm decoder row, costs
        ``v²/2n − v·e``; a place is worth the mean of that over all marginal entries.
        """
        scores = self.scores_of(code)
        lowest = scores.amin()
        marginal = (1 - 4 * (scores - lowest) / (scores.mean() - lowest + 1e-12)).relu_()
        cost = code.values * (code.values / (2 * n_rows) - error.values)
        price = marginal.dot(cost) / marginal.sum()
        return code.with_values(marginal * (cost - price)).unit_totals()


class Threshold(Selection):
    """Every unit above its threshold: what the rules that couple rows become after training."""

    def positions(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        n, width = scores.shape
        size = group_size(width, self.k)
        groups = scores.view(n, size, width // size)
        rows, group = groups.amax(1).relu_().nonzero(as_tuple=True)
        entry, member = (groups[rows, :, group] > 0).nonzero(as_tuple=True)
        return rows[entry], member * (width // size) + group[entry]


SELECTIONS: dict[str, type[Selection]] = {
    "topk": TopK,
    "batch_topk": BatchTopK,
    "jumprelu": JumpRelu,
}
