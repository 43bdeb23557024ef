"""Outliers as the rows that autoencoders cannot reconstruct."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import OutlierMixin
from torch import Tensor

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators import hardware
from fewfire.estimators.autoencoder import Autoencoder
from fewfire.estimators.base import Model
from fewfire.estimators.choices import unless_auto
from fewfire.estimators.inference import Inference
from fewfire.estimators.templates import take_in_standardised, template
from fewfire.estimators.training import Run
from fewfire.estimators.weights import LayerWeights
from fewfire.io.matrices import Array, Matrix, is_double
from fewfire.solvers.rows import Rows

STEPS, BATCH = 300, 256
#: For each autoencoder: its noise, and the share of the rows farthest from the mean that it never
#: sees. The first cannot learn a cluster of anomalies; the second learns fine structure.
MEMBERS = ((0.8, 0.2), (0.3, 0.0))
#: The say of the distance from the mean, then of each autoencoder.
VOTES = (0.2, 0.4, 1.0)
#: Standard deviations from the mean beyond which a cell is wild.
WILD = 6


@settings.documented
class AutoencoderDetector(settings.DetectorSettings, OutlierMixin, Model):
    """Find outliers, and the columns that make them so.

    A single well-trained autoencoder learns the anomalies too. So a row's score adds up three
    errors, each relative to what is usual for the column: from the mean, from an autoencoder that
    never saw the most extreme rows, and from one that saw them all.

    {parameters}

    Attributes
    ----------
    autoencoders_ : list of Autoencoder
    offset_ : float
        Rows whose `score_samples` is lower are outliers.

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_wine
    >>> X = load_wine().data
    >>> detector = ff.AutoencoderDetector(random_state=0).fit(X)
    >>> odd = X[:1] * [1, 1, 1, 1, 3, 1, 1, 1, 1, 1, 1, 1, 1]
    >>> detector.predict(odd), detector.explain(odd).argmax(1)
    (array([-1]), array([4]))
    """

    autoencoders_: list[Autoencoder]
    #: For each of the three errors, a weight for each learnt column.
    cell_weights_: Array

    @property
    def weights_(self) -> list[LayerWeights]:  # type: ignore[override]
        return self.autoencoders_[-1].weights_

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal from the rows of ``X``; ``y`` is ignored."""
        with self._fitting():
            base = template(self, self.autoencoder, hidden=192, activation="relu", solver="soap")
            base.noise = base.noise or (None if base.solver == "lbfgs" else "gaussian")
            matrix = take_in_standardised(base, X)
            run = base._run(matrix, n_rows=min(matrix.shape[0], STEPS * BATCH // 50))
            order = np.random.default_rng(run.seed).permutation(matrix.shape[0])
            n_held = self._n_held_out(len(order))
            most = STEPS * BATCH if base.max_iter == "auto" else len(order)
            with hardware.computing_on(run.device):
                base._observe(run, run.rows(matrix), is_final=True)
                self._adopt_inputs(base)
                self._fit_members(base, run, matrix[np.sort(order[n_held:][:most])])
            judged = matrix[np.sort(order[:n_held])] if n_held else matrix
            self.offset_ = float(np.quantile(self._scores(judged), self.contamination))
        return self

    def score_samples(self, X: Any) -> Array:
        """Return each row's score: higher is more normal, and a typical row has about −1."""
        self._fitted_weights()
        return self._scores(self._matrix(X))

    def decision_function(self, X: Any) -> Array:
        """Return `score_samples` less ``offset_``: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """Return −1 for outliers and 1 for the other rows."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> Array:
        """Return each cell's part in its row's oddness; a row adds up to ``-score_samples``."""
        self._fitted_weights()
        return np.nan_to_num(self._by_column(self._blame(self._matrix(X), lambda cells: cells)))

    def _n_held_out(self, n_rows: int) -> int:
        if self.novelty and n_rows < 2:
            raise FewfireError("novelty=True holds rows out, which takes more than 1 sample.")
        return min(math.ceil(n_rows / 5), 10_000) if self.novelty else 0

    def _fit_members(self, base: Autoencoder, run: Run, matrix: Matrix) -> None:
        self.autoencoders_ = []
        errors = [self._errors_of(None, matrix)]
        distances = _row_means(errors[0])
        usual = distances <= np.quantile(distances, 1 - MEMBERS[0][1])
        weights = [np.ones(matrix.shape[1])]
        for noise_level, trimmed in MEMBERS:
            member, seen = copy.copy(base), usual if trimmed else np.ones_like(usual)
            if base.noise == "gaussian" and base.scale_ == "standard":
                member.recipe_ = replace(
                    base.recipe_, noise_level=unless_auto(base.noise_level, noise_level)
                )
            rows = run.rows(matrix[np.flatnonzero(seen)])
            rows.prepare = self.scaling_.encoder(run.dtype, run.device)
            epochs = min(STEPS, math.ceil(STEPS / math.ceil(seen.sum() / BATCH)))
            plan = settings.chosen(base, batch_size=BATCH, max_iter=epochs)
            loop = run.loop(
                member._objective(run, rows), rows, plan, dictionary=member._is_dictionary
            )
            try:
                member._train(loop, rows, is_double(matrix))
            except KeyboardInterrupt:
                del self.autoencoders_
                raise
            self.autoencoders_.append(member)
            errors.append(self._errors_of(member, matrix))
            typical = _row_means(errors[-1][seen].T)
            weights.append(1 / (typical + 0.05 * typical.mean() + 1e-6))
        medians = [
            max(np.median(_row_means(e * w)), 0.02) for e, w in zip(errors, weights, strict=True)
        ]
        self.cell_weights_ = np.array(weights) * np.divide(VOTES, medians)[:, None] / sum(VOTES)
        # A column that never varied has no scale of its own, so any change in it is a large one.
        scaling = self.scaling_
        constant = np.flatnonzero((scaling.low == scaling.high)[: scaling.n_numbers])
        size = np.abs(scaling.offset + scaling.low[: scaling.n_numbers] * scaling.spread)[constant]
        if not self.image_shape_:
            self.cell_weights_[0, constant] = (
                np.maximum(1e-4 * size / scaling.spread[constant], 1e-5) ** -2.0
            )

    def _errors_of(self, member: Autoencoder | None, matrix: Matrix) -> Array:
        if member:
            job = member._inference_on(matrix)
            return job.map(lambda rows: self._from_member(member, job, rows))
        rows = Rows(
            matrix,
            range(matrix.shape[0]),
            hardware.CPU,
            self.scaling_.encoder(torch.float64, hardware.CPU),
        )
        return torch.cat([self._from_mean(block) for block in rows.in_order()]).numpy()

    def _from_mean(self, rows: Tensor) -> Tensor:
        mean = torch.from_numpy(self.scaling_.mean.copy()).to(rows)
        return self.scaling_.cell_errors(rows, mean.expand_as(rows).clone())

    def _from_member(self, member: Autoencoder, job: Inference, rows: Tensor) -> Tensor:
        low, high = (torch.from_numpy(limit).to(rows) for limit in self._input_limits)
        return self.scaling_.cell_errors(rows, member._restored(job, rows.clamp(low, high)))

    @property
    def _input_limits(self) -> tuple[Array, Array]:
        """A wild cell is tamed on its way in, or the network would spread its error to others."""
        reach = WILD if self.scaling_.method == "standard" else np.inf
        return self.scaling_.low.clip(min=-reach), self.scaling_.high.clip(max=reach)

    def _scores(self, matrix: Matrix) -> Array:
        return -self._blame(matrix, lambda cells: cells.nansum(1))

    def _blame(self, matrix: Matrix, summarise: Callable[[Tensor], Tensor]) -> Array:
        jobs = [member._inference_on(matrix) for member in self.autoencoders_]
        weights = torch.tensor(self.cell_weights_).to(jobs[0].network.layers[0].bias)

        def blame(rows: Tensor) -> Tensor:
            cells = self._from_mean(rows).mul_(weights[0])
            for member, job, weight in zip(self.autoencoders_, jobs, weights[1:], strict=True):
                cells.addcmul_(self._from_member(member, job, rows), weight)
            return summarise(cells / cells.isnan().logical_not_().sum(1, keepdim=True))

        return jobs[0].map(blame)


def _row_means(cells: Array) -> Array:
    return np.nansum(cells, 1) / np.maximum((~np.isnan(cells)).sum(1), 1)
