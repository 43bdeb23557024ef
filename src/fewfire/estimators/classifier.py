"""A softmax on an autoencoder's codes."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators import hardware
from fewfire.estimators.autoencoder import Autoencoder, DenoisingAutoencoder
from fewfire.estimators.base import is_frame
from fewfire.estimators.choices import unless_auto
from fewfire.estimators.coding import Encoder
from fewfire.estimators.scaling import one_hot
from fewfire.estimators.stacked import StackedAutoencoder
from fewfire.estimators.stages import Stage, part, require_agreement
from fewfire.estimators.training import Run
from fewfire.estimators.weights import LayerWeights
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array, Matrix, as_tensor, is_double
from fewfire.network.feeds import Classification, Reconstruction
from fewfire.network.losses import Softmax
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.network.sparse import dense
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.rows import Rows

#: By default, fine-tuning goes on until it has seen about this many rows.
TUNING_ROWS = 450_000
#: Labelled rows up to this many values are joined to their labels once, not batch by batch.
JOINED_VALUES = 64_000_000
#: With this many labels, the default encoder gains little from more than one epoch.
MANY_LABELS = 20_000


@dataclass
class Labelled:
    """A matrix with each row's class number as a further column, joined only as rows are taken."""

    matrix: Matrix
    labels: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.labels), self.matrix.shape[1] + 1

    def __getitem__(self, index: slice | Array) -> Tensor:
        rows = as_tensor(self.matrix[index])
        rows = rows if rows.itemsize == 8 else rows.float()
        return torch.cat([rows, torch.from_numpy(self.labels[index, None]).to(rows)], 1)


@settings.documented
class AutoencoderClassifier(settings.ClassifierSettings, ClassifierMixin, Encoder):
    """Pretrain an encoder on all rows, fit a softmax to its codes, then fine-tune both.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray
    encoder_ : Autoencoder or StackedAutoencoder
        The encoder as pretraining left it.
    coefs_, intercepts_ : list of ndarray
        The encoder's layers, then the softmax layer.

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = ff.AutoencoderClassifier(random_state=0).fit(X[:200], y[:200], X_unlabeled=X[200:])
    >>> model.score(X[200:], y[200:]) > 0.8
    True
    """

    def fit(
        self, X: Any, y: Any, X_unlabeled: Any = None, *, checkpoint: PathLike | None = None
    ) -> Self:
        """Learn the labels ``y`` of ``X``; pretraining also uses the rows ``X_unlabeled``."""
        with self._fitting():
            labels = self._labels(X, y)
            self.encoder_ = encoder = self._encoder(len(labels))
            frozen = encoder.__sklearn_is_fitted__()
            rows = X if frozen or X_unlabeled is None else _joined(X, X_unlabeled)
            stage = Stage.of(checkpoint, self, lambda: [encoder._intake(rows), labels[:, None]])
            try:
                if not frozen:
                    encoder._fit(rows, part(stage, "encoder"), self.pretrain)
            except KeyboardInterrupt:
                if encoder.__sklearn_is_fitted__():
                    self._fit_softmax(X, labels, None, max_iter=5)
                raise
            rows = None  # The joined copy can be large.
            self._fit_softmax(X, labels, part(stage, "softmax"))
            if self.fine_tune:
                self._tune(self._matrix(X), labels, part(stage, "whole"))
        return self

    @staticmethod
    def default_encoder(n_labels: int = 0) -> Autoencoder:
        """Return the encoder that ``encoder=None`` stands for."""
        epochs = 1 if n_labels >= MANY_LABELS else "auto"
        return DenoisingAutoencoder(hidden=512, noise_level=0.5, max_iter=epochs)

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of ``classes_``."""
        job = self._inference(X)
        return job.map(lambda rows: Softmax().predict(dense(job.network.run(job.filled(rows)))))

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class."""
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]

    def _labels(self, X: Any, y: Any) -> Array:
        if y is None:
            raise FewfireError("The classifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        if any(
            label is None or label != label or label in (np.inf, -np.inf)
            for label in set(y.tolist())
        ):
            raise FewfireError(
                "y contains NaN, None or infinity. Pass rows without a label as X_unlabeled."
            )
        check_classification_targets(y)
        check_consistent_length(X, y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        require_agreement(str(self.classes_.tolist()), "classes", Ranks.join())
        if len(self.classes_) == 1:
            raise FewfireError("y has only 1 class; a classifier needs at least 2.")
        return labels

    def _encoder(self, n_labels: int) -> Autoencoder | StackedAutoencoder:
        frozen = isinstance(self.encoder, FrozenEstimator)
        given = self.encoder.estimator if frozen else self.encoder
        given = self.default_encoder(n_labels) if given is None else given
        if not isinstance(given, Autoencoder | StackedAutoencoder):
            raise FewfireError(f"encoder must be an autoencoder or a stack of them, not {given!r}.")
        if frozen:
            given._fitted_weights()
            return given
        return self._child(given, check_random_state(self.random_state).randint(2**31))

    def _fit_softmax(self, X: Any, labels: Array, stage: Stage | None, max_iter: int = 0) -> None:
        encoder, n_classes = self.encoder_, len(self.classes_)
        self._adopt_inputs(encoder)
        codes = encoder._plain_codes(X)
        run = Run(self, codes, codes.shape[1] * n_classes, stage)
        with hardware.computing_on(run.device):
            rows = self._labelled_rows(run, codes, labels, lambda rows: rows.to(run.dtype))
            zeros = LayerWeights(
                np.zeros((codes.shape[1], n_classes)), np.zeros(n_classes), "linear"
            )
            network = Network([zeros.layer(run.dtype, run.device, training=True)], depth=1)
            feed = Classification(n_classes, Reconstruction())
            objective = run.centred(Objective(network, Softmax(), feed, self.weight_decay), rows)
            # Before fine-tuning the softmax need only be roughly right.
            plan = settings.AutoencoderSettings(
                max_iter=max_iter or (10 if self.fine_tune else "auto"),
                early_stopping=self.early_stopping and not self.fine_tune,
            )
            try:
                self._train(run.loop(objective, rows, plan, "Softmax"), rows, is_double(codes))
            finally:
                if self.__sklearn_is_fitted__():
                    self.weights_ = [*encoder.weights_[: encoder.depth_], *self.weights_]
                    self.depth_ = encoder.depth_

    def _tune(self, matrix: Matrix, labels: Array, stage: Stage | None) -> None:
        run = Run(self, matrix, sum(coef.size for coef in self.coefs_), stage)
        with hardware.computing_on(run.device):
            encode = self.scaling_.encoder(run.dtype, run.device)
            rows = self._labelled_rows(run, matrix, labels, encode)
            network = self._network(run.dtype, run.device, training=True)
            # The encoder's noise goes on, which is worth most when labels are few.
            recipe = self.encoder_.recipe_
            level = recipe.noise_level * min(1, (1000 / len(labels)) ** 0.18)
            features = replace(recipe, noise_level=level).feed_for(self.scaling_, run.like)
            feed = Classification(len(self.classes_), features)
            objective = Objective(network, Softmax(), feed, self.weight_decay, dropout=self.dropout)
            objective = run.centred(objective, rows, n_trained=len(network.layers))
            plan = settings.AutoencoderSettings(
                solver="adam",
                max_iter=unless_auto(self.max_iter, min(100, math.ceil(TUNING_ROWS / len(labels)))),
                learning_rate=unless_auto(self.learning_rate, 2e-3),
                early_stopping=self.early_stopping,
            )
            self._train(run.loop(objective, rows, plan, "Fine-tuning"), rows, is_double(matrix))

    def _labelled_rows(self, run: Run, matrix: Matrix, labels: Array, encode: Any) -> Rows:
        joined = Labelled(matrix, labels)
        rows = run.rows(joined[:] if math.prod(joined.shape) <= JOINED_VALUES else joined)
        rows.prepare = lambda block: torch.cat(
            [encode(block[:, :-1]), one_hot(block[:, -1:].to(run.dtype), len(self.classes_))], 1
        )
        return rows


def _joined(X: Any, unlabelled: Any) -> Any:
    if np.shape(X)[1:] != np.shape(unlabelled)[1:] and np.shape(unlabelled)[0]:
        raise FewfireError(
            f"X_unlabeled has shape {np.shape(unlabelled)}, which does not match X's {np.shape(X)}."
        )
    if not np.shape(unlabelled)[0]:
        return X
    if is_frame(X):
        import pandas as pd

        if is_frame(unlabelled) and set(X.columns) != set(unlabelled.columns):
            raise FewfireError("X_unlabeled must have the same column names as X.")
        return pd.concat([X, pd.DataFrame(unlabelled, columns=X.columns)], ignore_index=True)
    if scipy.sparse.issparse(X) or scipy.sparse.issparse(unlabelled):
        return scipy.sparse.vstack([X, unlabelled], format="csr")
    return torch.cat([X, unlabelled]) if isinstance(X, Tensor) else np.concatenate([X, unlabelled])
