"""A model that says how odd each cell is."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.data.moments import has_gaps
from fewfire.data.scaling import Scaling
from fewfire.io.matrices import Array, Matrix, as_tensor
from fewfire.model.model import Model
from fewfire.network.feeds import fill_gaps, known_cells
from fewfire.network.formula import Formula, record

#: Standard deviations from the mean beyond which a cell is wild.
WILD = 6


class Detector(Model):
    #: From scaled rows to ``blame``, each cell's part in its row's oddness.
    formula: Formula
    threshold: float

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        return {"score_samples": _score(self.formula.inlined(self.scaled(x))["blame"])}

    def scores(self, matrix: Matrix) -> Array:
        return self._judge(matrix, _score)

    def explain(self, X: Any) -> Array:
        blame = self._judge(self.schema.matrix(X), lambda cells: cells)
        return np.nan_to_num(self.schema.layout.by_column(blame))

    def _judge(self, matrix: Matrix, summarise: Callable[[Tensor], Tensor]) -> Array:
        job = self.inference_on(matrix)
        formula = self.formula.to(job.network.like)

        def judged(rows: Tensor) -> Tensor:
            has_gaps(rows)
            return summarise(formula(rows)["blame"])

        return job.map(judged)


def _score(blame: Tensor) -> Tensor:
    return blame.sum(-1) * -1.0


def cell_errors(rows: Tensor, scaling: Scaling, member: Model | None) -> Tensor:
    """Return each cell's squared distance from the mean, or from an autoencoder's restoration."""
    mean = as_tensor(scaling.mean)
    if member is None:
        return scaling.cell_errors(rows - mean)
    # A wild cell is tamed on its way in, or the network would spread its error to others.
    reach = WILD if scaling.method == "standard" else np.inf
    low, high = as_tensor(scaling.low.clip(min=-reach)), as_tensor(scaling.high.clip(max=reach))
    tamed = fill_gaps(rows.maximum(low).minimum(high), mean)
    return scaling.cell_errors(member.loss.predict(member.network.formula(tamed)) - rows)


def weighted_errors(scaling: Scaling, members: list[Model], weights: Array) -> Formula:
    """Blame a cell by its errors from the mean and from each member, with a row of weights each."""

    def blame(rows: Tensor) -> dict[str, Tensor]:
        first, *others = (
            cell_errors(rows, scaling, member) * as_tensor(row)
            for member, row in zip([None, *members], weights, strict=True)
        )
        cells = sum(others, first)
        n_known = known_cells(cells).sum(-1, True).maximum(torch.ones(1))
        return {"blame": fill_gaps(cells, torch.zeros(1)) / n_known}

    return record(blame)
