"""Outliers as the rows that autoencoders cannot reconstruct."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from fewfire import settings
from fewfire.estimators.base import Estimator, parts
from fewfire.io.matrices import Array
from fewfire.model.incidents import columns_of, incidents
from fewfire.training import outliers


@settings.documented
class AutoencoderDetector(settings.DetectorSettings, OutlierMixin, Estimator):
    """Find outliers, and the columns that make them so.

    Rows are sorted into groups, each with a linear autoencoder, and a row's score joins its errors
    under several such sets. Every row, old or new, is judged by autoencoders that have not seen it,
    so new rows are flagged as often as the training rows were. If the rows follow each other in
    time, the threshold comes from later stretches; ``window`` also judges each by those before it.

    {parameters}

    Attributes
    ----------
    autoencoders_ : list of Autoencoder
        The networks that also vote, if ``autoencoder`` describes one.
    offset_ : float
        Rows whose `score_samples` is lower are outliers.
    window_ : int or None
        The rows in a window.
    drifting_ : list
        The columns that drifted in training. Their level hardly counts.
    timing_ : dict
        What was made of the rows' order in time, in words. It is empty if they had none.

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

    autoencoders_ = property(lambda self: parts(self, "networks"))

    @property
    def window_(self) -> int | None:
        series = self.as_model().schema.series
        return series.windows.size if series and series.windows else None

    @property
    def drifting_(self) -> list[str | int]:
        schema = self.as_model().schema
        return schema.series.drifting_names(schema.layout) if schema.series else []

    @property
    def timing_(self) -> dict[str, str]:
        schema = self.as_model().schema
        return schema.series.facts(schema.layout) if schema.series else {}

    @property
    def offset_(self) -> float:
        return float(self.as_model().threshold)

    @offset_.setter
    def offset_(self, value: float) -> None:
        self.model_ = replace(self.as_model(), threshold=float(value))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what is normal from the rows of ``X``; ``y`` is ignored."""
        return self._fit(lambda s, _: outliers.fit(s, X))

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
        found = model.findings(X)
        matrix, changed = found.matrix.astype(float), np.zeros(found.matrix.shape, bool)
        if len(odd := np.flatnonzero(found.flagged)):
            places = found.culprits(odd)
            matrix[odd], changed[odd] = found.expected(odd, places), model.cells_at(places)
        return model.schema.layout.like(model.schema.layout.intake(X), matrix, changed)

    def intervals(self, X: Any) -> Any:
        """Return a DataFrame of incidents: outliers that lie close together in time.

        It has each one's ``start`` and ``end`` (times, or else row numbers; both are inside it),
        ``n_rows``, ``peak_score`` and the ``sensors`` to blame; and any ``group``.
        """
        import pandas as pd

        found = self._model_for(X).findings(X)
        return pd.DataFrame(columns_of(found, incidents(found)))
