"""Filling gaps with a network that has learnt to restore hidden cells."""

from typing import Any, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fewfire import settings
from fewfire.estimators.base import Estimator
from fewfire.io.matrices import Array
from fewfire.training import imputer


@settings.documented
class AutoencoderImputer(
    settings.ImputerSettings, OneToOneFeatureMixin, TransformerMixin, Estimator
):
    """Fill missing numbers and categories, and leave every other cell as it was.

    In training, known cells are hidden at random; the network sees the rest and their mask, and
    is scored on the hidden ones alone. The autoencoder's ``noise_level`` is the share hidden.
    A number is filled within its column's training range.

    {parameters}

    Examples
    --------
    >>> import fewfire as ff
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> X[0, 2] = np.nan  # It was 1.4; the column's mean is 3.8.
    >>> filled = ff.AutoencoderImputer(random_state=0).fit_transform(X)
    >>> bool(1.1 < filled[0, 2] < 1.7)
    True
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the known cells of ``X``; ``y`` is ignored."""
        return self._fit(lambda s, keep: imputer.fit(s, X, keep))

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` with its gaps filled; ids, dates and free text are left."""
        return self._model_for(X).fill(X)

    def gaps(self, X: Any) -> Array:
        """Return True for each cell that `transform` fills."""
        return self._model_for(X).gaps(X)
