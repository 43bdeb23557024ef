"""What a row's known cells say of the others, if rows are normal: all alike, or group by group.

Both are linear autoencoders in closed form. With precision P, the likeliest values of the gaps are
those that make ``(x − mean) P (x − mean)`` least.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Generator, Tensor

from fewfire.network.feeds import Examples, Feed, fill_gaps, known_cells
from fewfire.network.mixtures import Axes, Symmetric, centres_of, grouped

#: Rounds of conjugate gradients. They are exact for as many gaps in a row, and close for more.
ROUNDS = 4
#: Smaller groups would follow near copies of a row, and larger ones have steadier slopes. Several
#: groupings smooth over each other's borders.
GROUP_ROWS, N_GROUPINGS = 15, 4
#: The most groups in one grouping, and the most values in all their matrices.
MOST_GROUPS, MOST_VALUES = 160, 1_200_000
#: A row consults this many groups. Each leans on all groups' covariance as on PRIOR_ROWS more rows.
CONSULTED, PRIOR_ROWS = 8, 3


def likeliest(
    centred: Tensor,
    gaps: Tensor,
    precision: Callable[[Tensor], Tensor],
    diagonal: Tensor,
    rounds: int = ROUNDS,
) -> Tensor:
    """Return centred rows with the cells that ``gaps`` marks moved to their likeliest values."""
    residual = precision(centred) * gaps * -1.0
    direction = residual / diagonal
    size = (residual * direction).sum(-1, True)
    for _ in range(rounds):
        pushed = precision(direction) * gaps
        length = size / ((direction * pushed).sum(-1, True) + 1e-12)
        centred, residual = centred + direction * length, residual - pushed * length
        scaled = residual / diagonal
        before, size = size, (residual * scaled).sum(-1, True)
        direction = scaled + direction * (size / (before + 1e-12))
    return centred


@dataclass
class Normal:
    mean: Tensor
    precision: Symmetric
    diagonal: Tensor

    @classmethod
    def fit(cls, rows: Tensor, mean: Tensor, generator: Generator) -> Self:
        """Fit to rows with gaps, by drawing the gaps and fitting to the result in turn."""
        known, centred = known_cells(rows), fill_gaps(rows, mean) - mean
        spreads = (centred.square().sum(0) / known.sum(0).clamp(min=1)).sqrt()
        noise = torch.empty_like(rows).normal_(generator=generator) * (1 - known)
        for _ in range(4 if rows.numel() < 1e6 else 2):
            axes = Axes.of(centred + noise * spreads * 0.7, generator)
            # The fewer the rows for each column, the less their relations can be trusted.
            ridge = axes.mean_variance * (0.002 + 0.1 * rows.shape[1] / len(rows)) + 1e-6
            precision = axes.power(-1, ridge)
            diagonal = precision.main_diagonal().contiguous()
            centred, spreads = likeliest(centred, 1 - known, precision, diagonal), diagonal**-0.5
        return cls(mean, precision, diagonal)

    def to(self, like: Tensor) -> Normal:
        left, right, rest = vars(self.precision).values()
        precision = Symmetric(left.to(like), None if right is None else right.to(like), rest)
        return Normal(self.mean.to(like), precision, self.diagonal.to(like))


def partners_of(rows: Tensor) -> Tensor | None:
    """Return the chance that a gap in one column brings one in another, if any go together.

    A cell is far harder to guess when its near copies are missing too.
    """
    gaps = 1 - known_cells(rows)
    counts, shares = gaps.sum(0)[:, None], gaps.mean(0)
    excess = (gaps.T @ gaps / counts.clamp(min=1) - shares) / (1 - shares).clamp(min=1e-3)
    chance = 4 * (shares / (1 - shares + 1e-3) / counts.clamp(min=1)).sqrt()
    excess = (excess * (excess > chance.clamp(min=0.2)) * (counts >= 5)).fill_diagonal_(0)
    return excess if excess.any() else None


@dataclass(kw_only=True)
class Hiding(Feed):
    """Hides the cells that the noise would hit, and scores the network on just those.

    The network sees the normal model's guesses in their place, and which columns are shown. For
    each of ``n_copies`` outputs of a number, the target is what that guess lacks.
    """

    normal: Normal
    #: The first input of each column.
    firsts: Tensor
    n_numbers: int
    n_copies: int
    #: See `partners_of`.
    partners: Tensor | None

    def seen(self, rows: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's inputs, and the guessed numbers."""
        normal, n = self.normal, self.n_numbers
        centred = (fill_gaps(rows, normal.mean) - normal.mean) * shown
        centred = likeliest(centred, shown * -1.0 + 1.0, normal.precision, normal.diagonal)
        inputs = torch.cat([centred, shown.index_select(-1, self.firsts)], -1)
        return inputs, centred.narrow(-1, 0, n) + normal.mean[:n]

    def __call__(self, rows: Examples, generator: Generator | None) -> Examples:
        shown, n = known_cells(rows.inputs), self.n_numbers
        if self.noise and generator:
            kept = self.noise.kept(shown, generator)
            if self.partners is not None:  # One of the hidden columns takes its partners along.
                draws = torch.empty_like(kept).uniform_(generator=generator)
                chances = self.partners[(draws * (1 - kept)).argmax(1)]
                kept *= chances <= draws.new_empty(len(kept), 1).uniform_(generator=generator)
            shown *= kept
        inputs, guesses = self.seen(rows.inputs, shown)
        targets, weights = rows.targets.nan_to_num(0), known_cells(rows.targets) * (1 - shown)
        targets[:, :n] -= guesses
        copies = (
            torch.cat([it[:, :n]] * (self.n_copies - 1) + [it], 1) for it in (targets, weights)
        )
        return Examples(inputs, *copies)


@dataclass
class Groups:
    """Several groupings of the rows, with a normal model for each group."""

    centres: Tensor
    #: Groups × (columns · columns).
    precisions: Tensor
    diagonals: Tensor
    #: As a column, the logarithm of each group's density at its centre.
    peaks: Tensor

    @classmethod
    def fit(cls, rows: Tensor, groupings: list[Tensor]) -> Self:
        """Fit to rows without gaps."""
        parts, width = [], rows.shape[1]
        for groups in groupings:
            groups = groups.unique(return_inverse=True)[1]
            centres, sizes = centres_of(rows, groups), torch.bincount(groups)
            local = (rows - centres[groups])[groups.argsort()].split(sizes.tolist())
            scatter = torch.stack([part.T @ part for part in local]).double()
            pooled = scatter.sum(0) / len(rows)
            pooled += (0.2 * pooled.diagonal() + 1e-3 * pooled.trace() / width + 1e-8).diag()
            roots = torch.linalg.cholesky(
                (scatter + PRIOR_ROWS * pooled) / (sizes + PRIOR_ROWS)[:, None, None]
            )
            precisions = torch.cholesky_inverse(roots)
            peaks = sizes.log() - roots.diagonal(dim1=1, dim2=2).log().sum(1)
            diagonals = precisions.diagonal(dim1=1, dim2=2)
            parts.append((centres, precisions.flatten(1), diagonals, peaks[:, None]))
        return cls(*(torch.cat(each).to(rows) for each in zip(*parts, strict=True)))

    @staticmethod
    def groupings(rows: Tensor, generator: Generator) -> list[Tensor]:
        most = min(MOST_GROUPS, MOST_VALUES // (N_GROUPINGS * rows.shape[1] ** 2))
        return [
            grouped(rows, min(len(rows) // GROUP_ROWS, most), generator) for _ in range(N_GROUPINGS)
        ]

    def improved(self, rows: Tensor, gaps: Tensor) -> Tensor:
        """Return the nearest groups' guesses, weighted by how well each suits the known cells.

        ``rows`` have rough guesses where ``gaps`` is 1.
        """
        (count, width), known = self.centres.shape, gaps * -1.0 + 1.0
        count, weights = min(count, CONSULTED), known * 0.7 + 0.3
        both = torch.cat([2 * self.centres.T, -self.centres.T.square()])
        near = torch.cat([rows * weights, weights], -1).matmul(both).topk(count)[1].reshape([-1])
        rows, gaps = (torch.cat([it] * count, -1).reshape([-1, width]) for it in (rows, gaps))
        centres = self.centres.index_select(0, near)
        diagonals = self.diagonals.index_select(0, near)
        matrices = self.precisions.index_select(0, near).reshape([-1, width, width])

        def precision(centred: Tensor) -> Tensor:
            return centred.reshape([-1, 1, width]).matmul(matrices).reshape([-1, width])

        centred = likeliest(rows - centres, gaps, precision, diagonals)
        # Student's density of the known cells, and its fourth root, since no group is that sure.
        distances = (precision(centred) * centred).sum(-1, True).relu()
        tails = (distances / 4.0 + 1.0).log() * (gaps.sum(-1, True) - (width + 4.0))
        fits = (
            self.peaks.index_select(0, near) * 2.0 + tails - (diagonals.log() * gaps).sum(-1, True)
        )
        shares = (fits.reshape([-1, count]) / 8.0).softmax(-1).reshape([-1, 1, count])
        return shares.matmul((centred + centres).reshape([-1, count, width])).reshape([-1, width])
