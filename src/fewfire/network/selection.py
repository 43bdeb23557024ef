"""The top-k family: rules that keep a few of a wide layer's positive pre-activations."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from fewfire.network.sparse import SparseCode


def _ranks_like(scores: Tensor) -> Tensor:
    """Positive floats are ordered as their bits are, and a CPU compares integers faster."""
    if scores.is_cuda:
        return scores
    return scores.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[scores.itemsize])


def _group_size(width: int, k: int) -> int:
    """Return a power of two that divides ``width`` and balances the two stages of selection."""
    return math.gcd(width, 1 << int(math.log2(width / k) / 2))


def largest_in_rows(scores: Tensor, k: int) -> Tensor:
    """Return the columns of each row's ``k`` largest scores; the order of negatives is ignored.

    Only the ``k`` groups with the largest maxima can hold them, so most scores are read once.
    """
    n, width = scores.shape
    size = _group_size(width, k)
    n_groups = width // size
    groups = _ranks_like(scores).view(n, size, n_groups)
    best = groups.amax(1).topk(k, sorted=False).indices
    members = groups.gather(2, best[:, None].expand(n, size, k)).view(n, size * k)
    chosen = members.topk(k, sorted=False).indices
    return chosen // k * n_groups + best.gather(1, chosen % k)


def largest_overall(scores: Tensor, k: int) -> Tensor:
    """Return the flat positions, ascending, of the ``k · rows`` largest scores, in two stages."""
    n, width = scores.shape
    size = _group_size(width, k)
    n_groups = width // size
    ranks = _ranks_like(scores)
    best = _largest(ranks.view(n, size, n_groups).amax(1).view(-1), n * k)
    first = best // n_groups * width + best % n_groups
    members = (first[:, None] + torch.arange(0, width, n_groups, device=first.device)).view(-1)
    return members[_largest(ranks.view(-1).index_select(0, members), n * k)].sort().values


def _largest(scores: Tensor, count: int) -> Tensor:
    return scores.topk(count, sorted=False).indices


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
        size = _group_size(width, self.k)
        groups = scores.view(n, size, width // size)
        rows, group = groups.amax(1).relu_().nonzero(as_tuple=True)
        entry, member = (groups[rows, :, group] > 0).nonzero(as_tuple=True)
        return rows[entry], member * (width // size) + group[entry]


SELECTIONS: dict[str, type[Selection]] = {
    "topk": TopK,
    "batch_topk": BatchTopK,
    "jumprelu": JumpRelu,
}
