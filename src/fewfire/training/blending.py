"""Joining an imputer's guesses with each other and with the trivial one, by cells of known value.

A column's weights are their posterior mean over a grid. The prior is what all columns prefer, so a
column with few checked cells follows the rest, and one that no guess helps gets its median.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fewfire.data.scaling import Scaling
from fewfire.io.matrices import Array, as_tensor
from fewfire.model.imputer import LEVELS
from fewfire.network.feeds import known_cells
from fewfire.network.losses import Softmaxes

#: What all columns prefer counts as this many of a column's own cells.
PRIOR_CELLS = 40
#: The weights of the network and of the groups, the median having the rest; and of the interval's
#: lopsidedness, which moves the network's median toward its mean.
WEIGHTS = sorted(
    {(a / 4, b / 4, c * a / 4) for a in range(5) for b in range(5 - a) for c in (0, 0.3)}
)
#: The weights of the network's logits against those of the levels' shares.
TRUSTS = [step / 5 for step in range(7)]


class Guesses(NamedTuple):
    """For numbers, two guesses and the reach of an interval; for categories, logits."""

    network: Tensor
    local: Tensor
    below: Tensor
    above: Tensor
    logits: Tensor


@dataclass
class Blend:
    scaling: Scaling
    #: Each number's median, and the logarithm of each level's share.
    median: Tensor
    prior: Tensor
    #: For each number one of WEIGHTS, or a mean of them; and likewise of TRUSTS for each level.
    weights: Tensor
    trust: Tensor
    #: What the intervals are multiplied by, after the least reach is added.
    widening: Tensor
    least: Tensor

    @classmethod
    def fit(cls, scaling: Scaling, rows: Tensor, guesses: Guesses, truth: Tensor) -> Self:
        """``truth`` has the checked cells' values, and NaN for the others."""
        n, mean = scaling.n_numbers, as_tensor(scaling.mean).to(rows)
        median, one = rows[:, :n].nanmedian(0).values.nan_to_num(0), rows.new_ones(n)
        least = 0.02 * (rows[:, :n] - median).abs().nanmean(0).nan_to_num(0) + 1e-6
        blend = cls(
            scaling, median, (mean[n:] + 1e-6).log(), one.expand(3, n), mean[n:], one, least
        )
        if n:
            blend.weights = blend._weights(guesses, truth[:, :n])
            blend.weights *= ~blend._is_best_left(rows[:, :n], guesses, truth[:, :n])
            blend.widening = blend._widening(guesses, truth[:, :n])
        if scaling.category_sizes:
            blend.trust = blend._trust(guesses.logits, truth[:, n:])
        return blend

    def __call__(self, guesses: Guesses) -> dict[str, Tensor]:
        """Return scaled rows with probabilities for categories, and the numbers' intervals."""
        guess, distribution = [], []
        if self.scaling.n_numbers:
            centre = self._centre(guesses, self.weights)
            below, above = (
                (it + self.least) * self.widening for it in (guesses.below, guesses.above)
            )
            guess, distribution = [self._clipped(centre)], [centre - below, centre, centre + above]
        sizes = self.scaling.category_sizes
        chances = (
            [Softmaxes(sizes).predict(self._logits(guesses.logits, self.trust))] if sizes else []
        )
        return {
            "guess": torch.cat(guess + chances, -1),
            "distribution": torch.cat(distribution + chances, -1),
        }

    def _centre(self, guesses: Guesses, weights: Tensor) -> Tensor:
        joined = guesses.network * weights[0] + guesses.local * weights[1]
        return (
            joined
            + (guesses.above - guesses.below) * weights[2]
            + self.median * (1 - weights[0] - weights[1])
        )

    def _clipped(self, numbers: Tensor) -> Tensor:
        low, high = as_tensor(self.scaling.ends).to(self.median)
        return numbers.maximum(low).minimum(high)

    def _logits(self, logits: Tensor, trust: Tensor) -> Tensor:
        return (logits - self.prior) * trust + self.prior

    def _weights(self, guesses: Guesses, truth: Tensor) -> Tensor:
        """Weigh absolute and squared errors alike, but never lose to the median in the first."""
        choices, logs = truth.new_tensor(WEIGHTS), []
        for weights in choices:
            errors = (self._clipped(self._centre(guesses, weights)) - truth).abs_()
            logs.append(torch.stack([errors.nanmean(0), errors.square().nanmean(0).sqrt()]))
        absolute, squared = (torch.stack(logs, 1) + 1e-6).log()
        losses = (absolute + squared) / 2 + (absolute - absolute[0]).relu()
        unseen = 0.02 * (1 - choices[:, :2].sum(1))
        return choices.T @ _posterior(losses, known_cells(truth).sum(0), unseen)

    def _is_best_left(self, rows: Tensor, guesses: Guesses, truth: Tensor) -> Tensor:
        """Mark the columns that nearly always hold their median, unless the checks beat it.

        Few of such a column's checked cells tell anything, and the other columns are no guide.
        """
        is_pile = ((rows - self.median).abs().clamp(max=1e-6) * 1e6).nanmean(0) < 0.05
        own, trivial = (
            (it - truth).abs().nansum(0)
            for it in (self._clipped(self._centre(guesses, self.weights)), self.median)
        )
        return is_pile & (own >= trivial)

    def _trust(self, logits: Tensor, truth: Tensor) -> Tensor:
        softmaxes, trusts = Softmaxes(self.scaling.category_sizes), truth.new_tensor(TRUSTS)
        hot, members = truth.nan_to_num(0), softmaxes.members(truth)
        counts = hot.sum(0) @ members
        chances = (softmaxes.predict(self._logits(logits, trust)) for trust in trusts)
        losses = [-((it + 1e-9).log() * hot).sum(0) @ members / counts for it in chances]
        return members @ (
            trusts @ _posterior(torch.stack(losses), counts, 0.02 * (1 - trusts).abs())
        )

    def _widening(self, guesses: Guesses, truth: Tensor) -> Tensor:
        """Return the factors with which the intervals hold their share of the checked cells."""
        centre = self._centre(guesses, self.weights)
        errors = truth - self._clipped(centre)
        reach = torch.where(errors > 0, guesses.above, guesses.below) + self.least
        # A pile at the end of the range lies within any interval that gets there, however narrow.
        ratios = ((truth - centre).abs() / reach).masked_fill_(errors.abs() < 2e-4, torch.nan).log()
        # A point more, because the blend was chosen on these very cells.
        share, counts = LEVELS[-1] - LEVELS[0] + 0.01, known_cells(ratios).sum(0)
        own, pooled = ratios.nanquantile(share, 0), ratios.nanquantile(share).nan_to_num(0)
        return torch.lerp(pooled, own.nan_to_num(0), counts / (counts + PRIOR_CELLS)).exp()


def _posterior(losses: Tensor, counts: Tensor, unseen: Tensor) -> Tensor:
    """Return choices × columns, from each choice's mean loss over each column's cells."""
    regrets = (losses - losses.amin(0)).nan_to_num(0)
    # One column that is nearly exact must not speak for all.
    shared = (regrets.clamp(max=0.5) @ counts + PRIOR_CELLS * unseen) / (counts.sum() + PRIOR_CELLS)
    return (-counts * regrets - PRIOR_CELLS * shared[:, None]).softmax(0)


def measured(blend: Blend, guesses: Guesses, truth: Tensor) -> Array:
    """Return three rows: each column's checked cells, its error on them, and the trivial error.

    The error is the mean absolute one in the user's units, or a category's share of wrong guesses.
    """
    scaling, like = blend.scaling, truth.double()
    whole = as_tensor(np.pad(scaling.whole, (0, len(scaling.category_sizes)))) > 0
    is_checked = scaling.cell_errors(known_cells(truth)) > 0
    actual = scaling.decoder(like, is_output=False)(like.nan_to_num(0))
    rows = [is_checked.sum(0).double()]
    for guess in blend(guesses)["guess"], torch.cat([blend.median, blend.prior])[None]:
        values = scaling.decoder(like)(guess.double())
        errors = (values.round().where(whole, values) - actual).abs_()
        errors[:, scaling.n_numbers :].clamp_(max=1)
        rows.append((errors * is_checked).sum(0) / rows[0])
    return torch.stack(rows).numpy()
