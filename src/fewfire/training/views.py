"""How the detector sees scaled rows: with their gaps filled, and tails that do not dominate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.data.scaling import Scaling
from fewfire.io.matrices import as_tensor
from fewfire.network.feeds import fill_gaps, known_cells
from fewfire.network.gaps import likeliest
from fewfire.network.mixtures import Prototypes, Symmetric, grouped

#: Beyond about this many deviations, a distance grows only as its logarithm.
SOFTNESS = 6.0
#: Rounds of conjugate gradients for a row's gaps; as many gaps as this are filled exactly.
FILLING_ROUNDS = 8


def soft(deviations: Tensor) -> Tensor:
    return (deviations / SOFTNESS).asinh() * SOFTNESS


def where_any(
    weights: Tensor, rows: Tensor, results: Tensor, compute: Callable[[Tensor], Tensor]
) -> Tensor:
    """Add ``weights · compute(rows)`` to the results, spending no time where a weight is 0."""
    places = weights.reshape([-1]).nonzero().reshape([-1])
    parts = compute(rows.index_select(0, places)) * weights.index_select(0, places)
    return results.index_add(0, places, parts)


@dataclass
class View:
    """``soft((x − mean) · gain)``."""

    mean: Tensor
    gain: Tensor

    @classmethod
    def of(cls, scaling: Scaling, rows: Tensor, is_pictures: bool) -> Self:
        gain, numbers = np.ones(scaling.width), slice(scaling.n_numbers)
        gain[numbers] = 1 / (scaling.typical_spread or 1)
        # A column that never varied has no scale of its own, so any change in it is a large one:
        # unless many rows were the only one to change in some column, and so new rows will be too.
        constant = np.flatnonzero((scaling.low == scaling.high)[numbers])
        changes = (rows[:, numbers] - rows[:, numbers].nanmedian(0).values).nan_to_num(0).ne(0)
        n_lonely = int(changes[:, changes.sum(0) == 1].any(1).sum())
        if not is_pictures and n_lonely <= 0.01 * len(rows):
            size = np.abs(scaling.offset + scaling.low[numbers] * scaling.spread)[constant]
            gain[constant] = scaling.spread[constant] / np.maximum(1e-4 * size, 1e-5)
        return cls(as_tensor(scaling.mean).to(rows), as_tensor(gain).to(rows))

    def __call__(self, rows: Tensor) -> Tensor:
        return soft((rows - self.mean) * self.gain)

    def undone(self, seen: Tensor) -> Tensor:
        return (seen / SOFTNESS).sinh() * SOFTNESS / self.gain + self.mean


def straightened(scaling: Scaling, view: View, seen: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the function from a view to one without warps, where numbers have variance 1."""
    padding, is_warped = (0, scaling.width - scaling.n_numbers), scaling.knee > 0
    knee = np.where(is_warped, scaling.knee, np.inf)
    parts = scaling.spread / knee, (scaling.offset - scaling.pivot) / knee, is_warped * 1.0
    factor, shift, marks = (as_tensor(np.pad(part, padding)).to(seen) for part in parts)
    limit = seen.new_full((1,), 20.0)

    def straight(rows: Tensor) -> Tensor:
        if not is_warped.any():
            return rows
        angles = (view.undone(rows) * factor + shift).maximum(-limit).minimum(limit)
        return angles.sinh() * marks + rows * (1 - marks)

    sample = straight(seen)
    # A column that hardly varies keeps its unit, or its rare values would swamp the rest.
    deviations = torch.where(
        marks > 0, sample.std(0, correction=0), sample.std(0, correction=0).clamp(min=1 / 3)
    )
    deviations[scaling.n_numbers :] = 1
    return lambda rows: soft((straight(rows) - sample.mean(0)) / (deviations + (deviations == 0)))


@dataclass
class Filler:
    """Puts in each gap what the nearest group's centre has, corrected by the row's known cells."""

    centres: Tensor
    precision: Symmetric

    @classmethod
    def fit(cls, seen: Tensor, generator: Generator) -> tuple[Self, Tensor]:
        """Also return the rows with draws in their gaps, which vary as the known cells do."""
        known, rows = known_cells(seen), fill_gaps(seen, seen.new_zeros(1))
        noise = torch.empty_like(rows).normal_(generator=generator) * (1 - known)
        spreads = (rows.square().sum(0) / known.sum(0).clamp(min=1)).sqrt()
        for _ in range(1 if known.all() else 4):
            drawn = rows + noise * spreads
            groups = grouped(rows, min(128, len(rows) // 20), generator)
            prototypes = Prototypes.of(drawn, groups, generator)
            filler = cls(prototypes.centres, prototypes.precision(len(rows)))
            rows = filler(seen)
            errors = (
                filler.precision(rows - filler.centres[groups]) / filler.precision.main_diagonal()
            )
            spreads = ((errors.square() * known).sum(0) / known.sum(0).clamp(min=1)).sqrt()
        return filler, rows + noise * spreads

    def __call__(self, seen: Tensor) -> Tensor:
        marks, zero = (known_cells(seen) * -1.0 + 1.0).amax(-1, True), self.centres.new_zeros(1)
        return where_any(marks, seen, fill_gaps(seen, zero), self._gaps)

    def _gaps(self, seen: Tensor) -> Tensor:
        """Return the gaps' values, and 0 for the known cells."""
        rows, known = fill_gaps(seen, self.centres.new_zeros(1)), known_cells(seen)
        centres, gaps, diagonal = self.centres, known * -1.0 + 1.0, self.precision.main_diagonal()
        distances = known.matmul(centres.T.square()) + rows.matmul(-2 * centres.T)
        centre = centres.index_select(0, distances.argmin(-1))
        moved = likeliest((rows - centre) * known, gaps, self.precision, diagonal, FILLING_ROUNDS)
        return (centre + moved) * gaps
