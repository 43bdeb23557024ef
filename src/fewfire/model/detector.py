"""A model that says how odd each cell is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from fewfire.data.layout import as_array
from fewfire.data.scaling import Scaling
from fewfire.data.timeline import Timeline
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix, as_tensor
from fewfire.model.model import Model
from fewfire.network.feeds import fill_gaps
from fewfire.network.formula import Formula

#: Standard deviations from the mean beyond which a cell is wild.
WILD = 6
MOST_CULPRITS = 3
#: A column with less than this share of the greatest blame is not worth a trial.
SUSPECT = 0.05


@dataclass
class Findings:
    """What a detector makes of some rows."""

    model: Detector
    matrix: Array
    #: Each cell's part in its row's score, with the user's columns.
    blame: Array
    #: Reading the times is slow, and often needless.
    timing: Callable[[], Timeline]
    #: From flagged rows' numbers to the places of up to 3 columns to blame, padded with −1.
    culprits: Callable[[Array], Array]
    #: From rows' numbers and such places to the rows with what is expected there.
    expected: Callable[[Array, Array], Array]

    @cached_property
    def line(self) -> Timeline:
        return self.timing()

    @cached_property
    def scores(self) -> Array:
        """Higher is odder."""
        return self.blame.sum(1)

    @cached_property
    def flagged(self) -> Array:
        return self.scores > -self.model.threshold


def suspects(blame: Array) -> Array:
    """Return the places of each row's few columns that have much of its blame, padded with −1."""
    places = np.argsort(-blame, 1)[:, :MOST_CULPRITS]
    parts = np.take_along_axis(blame, places, 1)
    return np.where(parts >= parts[:, :1] / 4, places, -1)


class Detector(Model):
    #: From scaled rows to ``blame``, each cell's part in its row's oddness; and to ``guess``, the
    #: rows with what is expected in their gaps.
    formula: Formula
    threshold: float

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        return {
            "score_samples": _score(self.formula.only("blame").inlined(self.scaled(x))["blame"])
        }

    def facts(self) -> dict[str, str]:
        layers = " → ".join(map(str, self.spec.widths))
        found = {"Outliers": f"rows that score over {-self.threshold:.4g}"}
        found |= {"Networks": f"{len(self.networks)} of {layers}"} if self.networks else {}
        return found | (self.schema.series.facts(self.schema.layout) if self.schema.series else {})

    @property
    def networks(self) -> list[Any]:
        """The autoencoders that also vote."""
        return self.parts

    def timeline(self, X: Any) -> Timeline:
        if not (series := self.schema.series):
            return Timeline.counted(X.shape[0])
        return series.clock.read(self.schema.layout, X, is_strict=bool(series.windows))

    def findings(self, X: Any) -> Findings:
        matrix = as_array(self.schema.matrix(X := self.schema.layout.intake(X)))
        blame = self.blame(matrix)
        return Findings(
            self,
            matrix,
            blame,
            lambda: self.timeline(X),
            lambda rows: self._culprits(matrix[rows], blame[rows]),
            lambda rows, places: self._expected_in(matrix[rows], places),
        )

    def score_samples(self, X: Any) -> Array:
        return self.scores(self.schema.matrix(X))

    def explain(self, X: Any) -> Any:
        return self.blame(self.schema.matrix(X))

    def scores(self, matrix: Matrix) -> Array:
        return self.computed(matrix, "blame", _score)

    def blame(self, matrix: Matrix) -> Array:
        """Return each cell's part in its row's oddness, with the user's columns."""
        return np.nan_to_num(self.schema.layout.by_column(self.computed(matrix, "blame")))

    def _culprits(self, matrix: Array, blame: Array) -> Array:
        """Return, for outliers, the places of up to 3 columns without which they would be none.

        They are found one at a time, because a wrong cell makes those that it predicts look wrong.
        """
        matrix, learnt = matrix.astype(np.float64), np.array(self.schema.layout.learnt)
        places, odd = np.full((len(matrix), MOST_CULPRITS), -1), np.arange(len(matrix))
        for turn in range(MOST_CULPRITS):
            # Of the few most blamed, the one whose absence helps most.
            tried = np.argsort(-blame, 1)[:, :MOST_CULPRITS]
            parts = np.take_along_axis(blame, tried, 1)
            rows, ranks = (parts >= SUSPECT * parts[:, :1]).nonzero()
            trials = np.where(learnt == tried[rows, ranks, None], np.nan, matrix[odd[rows]])
            totals = (blames := self.blame(trials)).sum(1)
            best = np.lexsort([totals, rows])[ranks == 0]
            places[odd, turn], matrix[odd] = tried[rows, ranks][best], trials[best]
            is_odd = totals[best] > -self.threshold
            if not len(odd := odd[is_odd]):
                break
            blame = blames[best[is_odd]]
        return places

    @property
    def can_expect(self) -> bool:
        return not self.formula or "guess" in self.formula.outputs

    def cells_at(self, places: Array) -> Array:
        """Mark, in each row of a matrix, the cells of the user's columns ``places``."""
        return np.equal(self.schema.layout.learnt, places[:, :, None]).any(1)

    def _expected_in(self, matrix: Array, places: Array) -> Array:
        """Return rows with what the rest suggests in the columns ``places``."""
        if not self.can_expect:
            raise FewfireError(
                "This detector is from fewfire 0.1.0, and expects no values. Train it again."
            )
        hidden = self.cells_at(places)
        return np.where(
            hidden, self.guesses(np.where(hidden, np.nan, matrix.astype(float))), matrix
        )


def _score(blame: Tensor) -> Tensor:
    return blame.sum(-1) * -1.0


def cell_errors(rows: Tensor, scaling: Scaling, member: Model | None, like: Tensor) -> Tensor:
    """Return each cell's squared distance from the mean, or from an autoencoder's restoration."""
    mean = as_tensor(scaling.mean).to(like)
    if member is None:
        return scaling.cell_errors(rows - mean)
    # A wild cell is tamed on its way in, or the network would spread its error to others.
    reach = WILD if scaling.method == "standard" else np.inf
    low, high = as_tensor(
        np.stack([scaling.low.clip(min=-reach), scaling.high.clip(max=reach)])
    ).to(like)
    tamed = fill_gaps(rows.maximum(low).minimum(high), mean)
    return scaling.cell_errors(member.loss.predict(member.network.formula(tamed)) - rows)
