"""Outliers as the rows that autoencoders cannot reconstruct."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from fewfire import settings
from fewfire.estimators.base import Estimator, estimator_of, fitted
from fewfire.io.matrices import Array
from fewfire.training import detector


@settings.documented
class AutoencoderDetector(settings.DetectorSettings, OutlierMixin, Estimator):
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

    autoencoders_ = property(lambda self: estimator_of(self.as_model().parts))
    offset_ = fitted("threshold")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal from the rows of ``X``; ``y`` is ignored."""
        return self._fit(lambda s, _: detector.fit(s, X))

    def score_samples(self, X: Any) -> Array:
        """Return each row's score: higher is more normal, and a typical row has about −1."""
        model = self._model_for(X)
        return model.scores(model.schema.matrix(X))

    def decision_function(self, X: Any) -> Array:
        """Return `score_samples` less ``offset_``: negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """Return −1 for outliers and 1 for the other rows."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> Array:
        """Return each cell's part in its row's oddness; a row adds up to ``-score_samples``."""
        return self._model_for(X).explain(X)
