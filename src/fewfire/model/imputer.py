"""A model that guesses missing cells from the others."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.data.layout import as_array
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.log import briefly
from fewfire.model.model import Model
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.formula import Formula
from fewfire.network.initial import random_perceptron
from fewfire.network.losses import Blocks, Loss, Quantiles, Softmaxes
from fewfire.network.network import Network
from fewfire.rules import COUNT
from fewfire.spec import Spec

#: The quantiles that are predicted of each number.
LEVELS = (0.1, 0.5, 0.9)
#: A row's gaps are drawn in this many rounds, each knowing the last, so that they fit each other.
DRAWING_ROUNDS = 4


class ColumnError(NamedTuple):
    """The mean absolute error on hidden cells, or for a category the share of wrong guesses."""

    n_cells: int
    error: float
    #: The same for the column's median, or its commonest level.
    trivial_error: float


class Imputer(Model):
    #: From scaled rows to ``guess``, a scaled value for each cell; and to ``distribution``, the
    #: numbers' quantiles at each of the LEVELS, and then each level's probability.
    formula: Formula
    rests_on_code = False

    @classmethod
    def random_network(cls, spec: Spec, generator: Generator) -> Network:
        network = random_perceptron(
            [*spec.widths], ACTIVATIONS[spec.activation], spec.like, generator
        )
        network.layers[-1].matrix.mul_(0.1)  # It corrects a guess that is good already.
        return network

    @property
    def loss(self) -> Loss:
        scaling, n = self.schema.scaling, len(LEVELS) * self.schema.scaling.n_numbers
        levels = torch.tensor(LEVELS).repeat_interleave(scaling.n_numbers).to(self.network.like)
        numbers = Quantiles(levels, 0.3 * (scaling.typical_spread or 1))
        sizes = scaling.category_sizes
        return Blocks([numbers, Softmaxes(sizes)], [n, sum(sizes)]) if sizes else numbers

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        scaling, like = self.schema.scaling, self.network.like.double()
        guess = scaling.decoder(like)(self.formula.only("guess").inlined(self.scaled(x))["guess"])
        is_whole = guess * 0.0 + as_tensor(self._whole * 1.0) > 0.0
        return {"filled": torch.where(x.isnan(), torch.where(is_whole, guess.round(), guess), x)}

    def facts(self) -> dict[str, str]:
        shares = [
            it.error / it.trivial_error
            for it in self.errors_by_column().values()
            if it.trivial_error
        ]
        return {"Layers": " → ".join(map(str, self.spec.widths))} | (
            {"Error": f"{np.mean(shares):.0%} of the median's, on average"} if shares else {}
        )

    def fill(self, X: Any) -> Any:
        given = as_array(self.schema.matrix(X := self.schema.layout.intake(X)))
        gaps, filled = np.isnan(given), given.copy()
        if (rows := gaps.any(1)).any():
            filled[rows] = np.where(gaps[rows], self.guesses(given[rows]), given[rows])
        return self.schema.layout.like(X, filled, gaps)

    def draws(self, X: Any, n: int, random: np.random.Generator) -> Iterator[Any]:
        """Yield ``n`` copies of ``X`` whose gaps are drawn at random."""
        if not COUNT.accepts(n):
            raise FewfireError(f"The number of draws must be {COUNT.text}, not {n!r}.")
        if "distribution" not in self.formula.outputs:
            raise FewfireError(
                "This imputer is from fewfire 0.1.0, and cannot draw. Train it again."
            )
        given = as_array(self.schema.matrix(X := self.schema.layout.intake(X)))
        gaps = np.isnan(given)
        for _ in range(n):
            filled = given.copy()
            turns = np.where(gaps, random.random(gaps.shape), 1).argsort(1).argsort(1)
            for turn in range(DRAWING_ROUNDS):
                cells = gaps & (turns % DRAWING_ROUNDS == turn)
                if (rows := cells.any(1)).any():
                    filled[cells] = self._drawn(filled[rows], random)[cells[rows]]
            yield self.schema.layout.like(X, filled, gaps)

    def _drawn(self, matrix: Array, random: np.random.Generator) -> Array:
        """A number is logistic on each side of its median, and kept within the training range."""
        scaling, n = self.schema.scaling, self.schema.scaling.n_numbers
        low, centre, high, chances = np.split(
            self.computed(matrix, "distribution"), [n, 2 * n, 3 * n], 1
        )
        steps = random.logistic(size=centre.shape) / math.log(LEVELS[-1] / LEVELS[0])
        numbers = centre + steps * np.where(steps > 0, high - centre, centre - low)
        numbers = numbers.clip(*scaling.ends)
        rows = as_tensor(
            np.hstack([numbers, np.log(chances + 1e-30) + random.gumbel(size=chances.shape)])
        )
        values = scaling.decoder(rows)(rows).numpy()
        return np.where(self._whole, values.round(), values)

    def gaps(self, X: Any) -> Array:
        gaps = np.isnan(as_array(self.schema.matrix(X)))
        return self.schema.layout.by_column(gaps.astype(np.float16)) > 0

    def errors_by_column(self) -> dict[Any, ColumnError]:
        if self.checks is None:
            return {}
        layout, (counts, *errors) = self.schema.layout, self.checks
        sums = layout.by_column(np.nan_to_num(np.stack([counts, *(it * counts for it in errors)])))
        return {
            name: ColumnError(int(count), float(own / count), float(trivial / count))
            for name, (count, own, trivial) in zip(layout.labels, sums.T, strict=True)
            if count > 0
        }

    def errors_in_words(self) -> dict[Any, list[str]]:
        """Return each column's error and the trivial one."""
        categories = {it.name for it in self.schema.layout.columns if it.kind == "category"}
        return {
            name: [f"{it:.0%} wrong" if name in categories else briefly(it) for it in errors[1:]]
            for name, errors in self.errors_by_column().items()
        }

    @property
    def _whole(self) -> Array:
        scaling = self.schema.scaling
        return np.pad(scaling.whole, (0, len(scaling.category_sizes))) > 0
