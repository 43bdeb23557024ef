"""Filling gaps with a network that has learnt to restore hidden cells."""

import math
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from torch import Tensor

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators import hardware
from fewfire.estimators.autoencoder import Autoencoder
from fewfire.estimators.base import Model, is_frame
from fewfire.estimators.choices import unless_auto
from fewfire.estimators.scaling import has_gaps
from fewfire.estimators.templates import take_in_standardised, template
from fewfire.estimators.training import Run
from fewfire.io.matrices import Array, Matrix, as_tensor, is_double
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import Imputation
from fewfire.network.initial import random_perceptron
from fewfire.network.objective import Objective
from fewfire.network.sparse import dense

STEPS, BATCH, RATE, DROPOUT = 450, 1024, 1.4e-2, 0.05
#: Each cell also enters as sines and cosines of these frequencies, which let the network follow
#: sharp changes as trees can. Rows wider than NARROW have enough inputs without them.
FREQUENCIES, NARROW = [1.0, 2.5, 6.0], 128


@settings.documented
class AutoencoderImputer(settings.ImputerSettings, OneToOneFeatureMixin, TransformerMixin, Model):
    """Fill missing numbers and categories, and leave every other cell as it was.

    In training, known cells are hidden at random; the network sees the rest and their mask, and
    is scored on the hidden ones alone. The autoencoder's ``noise_level`` is the share hidden.
    A number is filled within its column's training range.

    {parameters}

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> X[0, 2] = np.nan  # It was 1.4; the column's mean is 3.8.
    >>> filled = ff.AutoencoderImputer(random_state=0).fit_transform(X)
    >>> bool(1.1 < filled[0, 2] < 1.7)
    True
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the known cells of ``X``; ``y`` is ignored."""
        with self._fitting():
            base = template(
                self, self.autoencoder, hidden=(256, 256), activation="relu", solver="soap"
            )
            if base.sparsity or base.tied or base.solver == "lbfgs":
                raise FewfireError(
                    "The imputer cannot be used with sparsity, tied or solver='lbfgs'."
                )
            base.noise, base.noise_level = "masking", unless_auto(base.noise_level, 0.25)
            base._check_parameters()
            matrix = take_in_standardised(base, X)
            n_rows = matrix.shape[0]
            base.weight_decay = unless_auto(base.weight_decay, min(1 / n_rows, 2e-3))
            run = base._run(matrix)
            with hardware.computing_on(run.device):
                rows = run.rows(matrix)
                rows.prepare = base._observe(run, rows, is_final=True)
                self._require_known_cells(base.moments_.count)
                self._adopt_inputs(base)
                self.recipe_ = base.recipe_
                self.frequencies_ = FREQUENCIES[:] if self.scaling_.width <= NARROW else []
                epochs = math.ceil(STEPS * min(BATCH / n_rows, 1))
                plan = settings.chosen(base, batch_size=BATCH, learning_rate=RATE, max_iter=epochs)
                objective = run.centred(self._objective(base, run), rows)
                self._train(run.loop(objective, rows, plan), rows, is_double(matrix))
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` with its gaps filled; ids, dates and free text are left."""
        job = self._inference(X)
        scaling, like = self.scaling_, job.network.layers[0].bias
        mean, low, high = (
            as_tensor(part).to(like) for part in (scaling.mean, scaling.low, scaling.high)
        )
        feed, loss = Imputation(None, mean, self.frequencies_), self.recipe_.loss_for(scaling)

        def guesses(rows: Tensor) -> Tensor:
            if has_gaps(rows):
                inputs = feed(rows, None).inputs
                rows = loss.predict(dense(job.network.run(inputs))).clamp_(low, high)
            return scaling.decode(rows)

        given = _dense_array(job.matrix)
        gaps = np.isnan(given)
        filled = np.where(gaps, job.map(guesses), given)
        if self.columns_ is None or (self.columns_.are_plain and not is_frame(X)):
            return self._like(X, filled)
        frame = self.columns_.fill(self._frame(X, reset=False), filled, gaps)
        return frame if is_frame(X) else frame.to_numpy()

    def gaps(self, X: Any) -> Array:
        """Return True for each cell that `transform` fills."""
        return (
            self._by_column(np.isnan(_dense_array(self._inference(X).matrix)).astype(np.float16))
            == 1
        )

    def _objective(self, base: Autoencoder, run: Run) -> Objective:
        scaling, recipe = self.scaling_, self.recipe_
        fill = as_tensor(scaling.mean).to(run.like)
        feed = Imputation(recipe.noise_for(scaling, run.like), fill, self.frequencies_)
        n_inputs = 2 * scaling.width * (1 + len(self.frequencies_))
        widths = [n_inputs, *base.hidden_, *base.hidden_[-2::-1], scaling.width]
        network = random_perceptron(
            widths, ACTIVATIONS[base.activation_], run.like, run.generator()
        )
        return Objective(
            network, recipe.loss_for(scaling), feed, recipe.weight_decay, dropout=DROPOUT
        )

    def _require_known_cells(self, counts: Array) -> None:
        if not counts.all():
            raise FewfireError(
                f"Column {np.argmin(counts)} has no known cell to learn from. Remove it."
            )


def _dense_array(matrix: Matrix) -> Array:
    rows = as_tensor(matrix[:]).cpu()
    return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()
