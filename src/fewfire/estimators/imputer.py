"""Filling gaps with a network that has learnt to restore hidden cells."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fewfire import settings
from fewfire.estimators.base import Estimator
from fewfire.io.matrices import Array
from fewfire.training import imputer
from fewfire.training.resolve import draw_seed


@settings.documented
class AutoencoderImputer(
    settings.ImputerSettings, OneToOneFeatureMixin, TransformerMixin, Estimator
):
    """Fill missing numbers and categories, and leave every other cell as it was.

    In training, known cells are hidden at random; the network sees the rest and their mask, and
    is scored on the hidden ones alone. The autoencoder's ``noise_level`` is the share hidden.
    A number is filled within its column's training range, and whole numbers stay whole.

    {parameters}

    Attributes
    ----------
    errors_ : dict
        For each column, the ``error`` on ``n_cells`` known cells that were hidden and never learnt,
        and the median's ``trivial_error``. They are mean absolute errors; for a category,
        the shares of wrong guesses.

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

    errors_ = property(lambda self: self.as_model().errors_by_column())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the known cells of ``X``; ``y`` is ignored."""
        return self._fit(lambda s, keep: imputer.fit(s, X, keep))

    def transform(self, X: Any) -> Any:
        """Return a copy of ``X`` with its gaps filled; ids, dates and free text are left."""
        return self._model_for(X).fill(X)

    def sample(self, X: Any, n: int = 5) -> list[Any]:
        """Return ``n`` copies of ``X`` whose gaps are drawn at random, for multiple imputation."""
        random = np.random.default_rng(draw_seed(self.random_state))
        return list(self._model_for(X).draws(X, n, random))

    def gaps(self, X: Any) -> Array:
        """Return True for each cell that `transform` fills."""
        return self._model_for(X).gaps(X)
