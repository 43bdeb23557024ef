"""Linear autoencoders, fitted in closed form: one for all rows, or one for each group of like rows.

With normal noise, the best linear autoencoder of a group follows from its covariance, and its
error, weighted by what is usual along each axis, is the Mahalanobis distance.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Generator, Tensor

from fewfire.network.products import argmin

#: Rows of up to this many values have all their principal axes; wider ones the second number.
ALL_AXES, LEADING_AXES = 600, 96
#: No group has fewer rows, so none is a copy of one row.
FEWEST_ROWS = 3
#: A group has its own covariance along this many axes; each costs as much again to apply.
LOCAL_AXES = 40
#: It leans on all groups' covariance as on this many more rows, and gains this share of their
#: mean variance in every direction. Less of either follows the rows, and chance, more closely.
PRIOR_ROWS, RIDGE = 10, 0.1


@dataclass
class Axes:
    """A covariance: ``variances`` along the columns of ``axes``, and ``rest`` across them."""

    axes: Tensor
    variances: Tensor
    rest: float

    @classmethod
    def of(cls, centred: Tensor, generator: Generator, most: int = ALL_AXES) -> Self:
        """Return at most ``most`` axes, the leading ones first."""
        n, width = centred.shape
        if width <= ALL_AXES:
            variances, axes = torch.linalg.eigh((centred.T @ centred).double() / n)
        else:
            shape = width, min(LEADING_AXES if most == ALL_AXES else most + 10, n)
            span = centred.new_empty(shape).normal_(generator=generator)
            for _ in range(2):
                span = torch.linalg.qr(centred.T @ (centred @ span)).Q
            scores = centred @ span
            variances, turn = torch.linalg.eigh((scores.T @ scores).double() / n)
            axes = span @ turn.to(span)
        variances, axes = variances.flip(0)[:most].clamp(min=0).to(centred), axes.flip(1)[:, :most]
        left = max(float(centred.square().sum()) / n - float(variances.sum()), 0)
        return cls(
            axes.to(centred).contiguous(),
            variances,
            left / max(width - len(variances), 1) * (width > len(variances)),
        )

    @property
    def mean_variance(self) -> float:
        width, rank = self.axes.shape
        return (float(self.variances.sum()) + self.rest * (width - rank)) / width

    def power(self, exponent: float, ridge: float) -> Symmetric:
        """Return ``(covariance + ridge) ** exponent``."""
        along, rest = (self.variances + ridge) ** exponent, (self.rest + ridge) ** exponent
        if self.axes.shape[0] == self.axes.shape[1]:
            return Symmetric(self.axes * along @ self.axes.T, None, 0.0)
        return Symmetric(self.axes * (along - rest), self.axes.T.contiguous(), rest)


@dataclass
class Symmetric:
    """The matrix ``left @ right + diagonal``, or just ``left``."""

    left: Tensor
    right: Tensor | None
    diagonal: float

    def __call__(self, rows: Tensor) -> Tensor:
        product = rows.matmul(self.left)
        return product if self.right is None else product.matmul(self.right) + rows * self.diagonal

    def block(self, span: slice) -> Tensor:
        if self.right is None:
            return self.left[span, span]
        part = self.left[span] @ self.right[:, span]
        return part + self.diagonal * torch.eye(len(part)).to(part)

    def main_diagonal(self) -> Tensor:
        if self.right is None:
            return self.left.diagonal()
        return (self.left * self.right.T).sum(1) + self.diagonal


def squared_distances(rows: Tensor, centres: Tensor, floor: float) -> Tensor:
    """Return rows × centres, with ``floor`` added. It must outweigh their rounding."""
    lengths = rows.square().sum(-1, True) * (1 + 1e-5)
    weights = torch.cat([-2 * centres.T, centres.new_ones(1, len(centres))])
    return torch.addmm(centres.square().sum(1) + floor, torch.cat([rows, lengths], -1), weights)


def grouped(rows: Tensor, count: int, generator: Generator) -> Tensor:
    """Return each row's group, of at most ``count``, after a few rounds of k-means."""
    order = torch.randperm(len(rows), generator=generator, device=rows.device)
    groups = nearest(rows, rows[order[: max(count, 1)]])
    for _ in range(3):
        sizes = torch.bincount(groups)
        groups = nearest(
            rows, centres_of(rows, groups)[sizes >= sizes.max().clamp(max=FEWEST_ROWS)]
        )
    sizes = torch.bincount(groups)
    is_kept = sizes >= sizes.max().clamp(max=FEWEST_ROWS)
    left_over = ~is_kept[groups]
    centres, groups = centres_of(rows, groups)[is_kept], is_kept.cumsum(0)[groups] - 1
    return groups.masked_scatter_(left_over, nearest(rows[left_over], centres))


def nearest(rows: Tensor, centres: Tensor) -> Tensor:
    lengths, blocks = centres.square().sum(1), rows.split(max(256, 2**18 // len(centres)))
    return torch.cat([argmin(torch.addmm(lengths, it, centres.T, alpha=-2), 1) for it in blocks])


def centres_of(rows: Tensor, groups: Tensor) -> Tensor:
    sizes = torch.bincount(groups).clamp(min=1)
    return rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, groups, rows) / sizes[:, None]


@dataclass
class Mixture:
    """A linear autoencoder for each group, within the leading axes of all the rows."""

    mean: Tensor
    axes: Tensor | None
    #: Axes × (groups · axes): each group's whitening, side by side; and its whitened centre.
    whitening: Tensor
    shifts: Tensor
    #: For each group, the inverse variance outside the axes, and how thinly its rows lie.
    outside: Tensor
    thinness: Tensor

    @classmethod
    def fit(cls, rows: Tensor, count: int, generator: Generator) -> Self:
        (n, width), centred = rows.shape, rows - rows.mean(0)
        axes = Axes.of(centred, generator, LOCAL_AXES).axes if width > LOCAL_AXES else None
        inside = centred if axes is None else centred @ axes
        rank, groups = inside.shape[1], grouped(inside, count, generator)
        centres, sizes = centres_of(inside, groups), torch.bincount(groups)
        local = (inside - centres[groups])[groups.argsort()].split(sizes.tolist())
        scatter, sizes = torch.stack([part.T @ part for part in local]), sizes.to(rows)
        beyond = (centred.square().sum(1) - inside.square().sum(1)).relu() * (width > rank)
        beyond = torch.zeros_like(sizes).index_add_(0, groups, beyond)
        ridge = RIDGE * (scatter.sum(0).trace() + beyond.sum()) / (n * width) + 1e-3
        covariances = (scatter + PRIOR_ROWS * scatter.sum(0) / n) / (sizes + PRIOR_ROWS)[
            :, None, None
        ]
        beyond = (beyond + PRIOR_ROWS * beyond.sum() / n) / (sizes + PRIOR_ROWS) / max(
            width - rank, 1
        ) + ridge
        eye = torch.eye(rank, dtype=torch.float64, device=rows.device)
        roots = torch.linalg.cholesky(covariances.double() + ridge * eye)
        whitening = torch.linalg.solve_triangular(roots, eye, upper=False).mT.to(rows)
        volumes = (
            2 * roots.diagonal(dim1=1, dim2=2).log().sum(1).to(rows) + (width - rank) * beyond.log()
        )
        thinness = (0.7 * (volumes - volumes @ sizes / n) / width).exp() * (
            sizes / sizes.mean()
        ) ** -0.15
        shifts = -(centres[:, None] @ whitening).flatten()
        return cls(
            rows.mean(0), axes, whitening.permute(1, 0, 2).flatten(1), shifts, 1 / beyond, thinness
        )

    def oddness(self, rows: Tensor) -> Tensor:
        """Return, as a column, each row's weighted error in the group that suits it best."""
        centred, rank = rows - self.mean, len(self.whitening)
        inside = centred if self.axes is None else centred.matmul(self.axes)
        white = torch.addmm(self.shifts, inside, self.whitening).square_()
        errors = white.reshape([-1, rank]).matmul(self.mean.new_ones(rank, 1))
        errors = errors.reshape([-1, len(self.thinness)])
        if self.axes is not None:
            beyond = centred.square().sum(-1, True) - inside.square().sum(-1, True)
            errors = errors + beyond.relu() * self.outside
        return ((errors / float(len(self.mean)) + 0.3) * self.thinness).amin(-1, True)


@dataclass
class Prototypes:
    """Many small groups, which share one covariance."""

    centres: Tensor
    shares: Tensor
    spread: Axes

    @classmethod
    def of(cls, rows: Tensor, groups: Tensor, generator: Generator) -> Self:
        centres, shares = centres_of(rows, groups), torch.bincount(groups).to(rows) / len(rows)
        return cls(centres, shares, Axes.of(rows - centres[groups], generator))

    def remoteness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return a soft minimum of each row's distances to the groups, and the nearest group."""
        whiten = self.spread.power(-0.5, self.spread.mean_variance + 1e-3)
        unit = len(self.spread.axes) ** -0.5
        distances = squared_distances(whiten(rows) * unit, whiten(self.centres) * unit, 0.1)
        nearness = distances.square().pow(-2.0).matmul(self.shares[:, None])
        return (nearness + 1e-36).pow(-0.25), distances.argmin(-1)

    def precision(self, n_rows: int) -> Symmetric:
        """The fewer the rows for each column, the less their relations can be trusted."""
        ridge = self.spread.mean_variance * len(self.spread.axes) / n_rows / 2 + 1e-3
        return self.spread.power(-1, ridge)
