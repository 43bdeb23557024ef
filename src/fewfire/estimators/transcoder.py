"""A sparse stand-in for a function, such as a language model's MLP."""

from collections.abc import Iterable
from typing import Any, Self

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from fewfire import settings
from fewfire.estimators.base import Encoder, fitted
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.model.metrics import Metrics
from fewfire.solvers.history import onward
from fewfire.spec import Callback
from fewfire.training import transcoder


@settings.documented
class Transcoder(settings.TranscoderSettings, RegressorMixin, Encoder):
    """Predict each row of ``Y`` from a sparse code of that row of ``X``, plus a linear map of it.

    {parameters}

    Attributes
    ----------
    directions_ : ndarray of shape (units, outputs)
        What one unit of each code value adds to the prediction.
    skip_ : ndarray of shape (inputs, outputs), or None
        What one unit of each input adds to it directly.

    Examples
    --------
    >>> import fewfire as ff
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(2000, 8))
    >>> Y = np.maximum(X, 0) + X[:, ::-1]
    >>> model = ff.Transcoder(hidden=64, k=8, max_iter=20, random_state=0).fit(X, Y)
    >>> model.score(X, Y) > 0.95, model.transform(X).shape
    (True, (2000, 64))
    """

    directions_, skip_, k_ = map(fitted, ("directions", "skip", "spec.k"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train on rows and their targets. Shards that were collected at an MLP hold both.

        ``checkpoint`` and ``callback`` are as for `Autoencoder`.
        """
        return self._fit(
            lambda s, keep: transcoder.fit(s, X, y, checkpoint, keep, onward(callback))
        )

    def fit_stream(
        self, batches: Iterable[Any], n_rows: int | None = None, *, callback: Callback | None = None
    ) -> Self:
        """Train on an iterable of pairs ``(X, Y)``, such as `fewfire.lm.Activations` of an MLP."""
        return self._fit(
            lambda s, keep: transcoder.fit_stream(s, batches, n_rows, keep, onward(callback))
        )

    def predict(self, X: Any) -> Array:
        return self._model_for(X).predict(X)

    def evaluate(self, X: Any, y: Any = None) -> Metrics:
        """Measure the predictions of ``y``, and the code's sparsity, in one pass."""
        return self._model_for(X).metrics(X, y)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the variance of ``y`` that is explained."""
        return self.evaluate(X, y).explained_variance
