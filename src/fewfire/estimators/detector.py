"""Outliers as the rows that autoencoders cannot reconstruct."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from fewfire import settings
from fewfire.data.layout import as_array
from fewfire.errors import FewfireError
from fewfire.estimators.base import Estimator, parts
from fewfire.io.matrices import Array
from fewfire.training import inspector


@settings.documented
class AutoencoderDetector(settings.DetectorSettings, OutlierMixin, Estimator):
    """Find outliers, and the columns that make them so.

    Rows are sorted into groups, each with a linear autoencoder, and a row's score joins its errors
    under several such sets. Every row, old or new, is judged by autoencoders that have not seen it,
    so new rows are flagged as often as the training rows were.

    {parameters}

    Attributes
    ----------
    autoencoders_ : list of Autoencoder
        The networks that also vote, if ``autoencoder`` describes one.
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

    autoencoders_ = property(parts)

    @property
    def offset_(self) -> float:
        return float(self.as_model().threshold)

    @offset_.setter
    def offset_(self, value: float) -> None:
        self.model_ = replace(self.as_model(), threshold=float(value))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal from the rows of ``X``; ``y`` is ignored."""
        return self._fit(lambda s, _: inspector.fit(s, X))

    def score_samples(self, X: Any) -> Array:
        """Return each row's score: higher is more normal, and a typical row has about −1."""
        return self._model_for(X).score_samples(X)

    def decision_function(self, X: Any) -> Array:
        """Return `score_samples` less ``offset_``: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """Return −1 for outliers and 1 for the other rows."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> Any:
        """Return each cell's part in its row's oddness; a row adds up to ``-score_samples``.

        With patches, that is a heat map of height × width for each picture.
        """
        return self._model_for(X).explain(X)

    def expected(self, X: Any) -> Any:
        """Return ``X`` with the cells that make a row an outlier replaced by what was expected."""
        model = self._model_for(X)
        if model.takes_any_size:
            raise FewfireError("A detector of patches expects no values. See explain.")
        matrix = as_array(model.schema.matrix(X := model.schema.layout.intake(X))).astype(float)
        blame, changed = model.blame(matrix), np.zeros(matrix.shape, bool)
        if len(odd := np.flatnonzero(blame.sum(1) > -model.threshold)):
            matrix[odd], changed[odd] = model.expected(
                matrix[odd], model.culprits(matrix[odd], blame[odd])
            )
        return model.schema.layout.like(X, matrix, changed)
