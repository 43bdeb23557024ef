"""A softmax on an autoencoder's codes."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import column_or_1d

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators.base import Encoder, fitted, parts
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.training import classifier


@settings.documented
class AutoencoderClassifier(settings.ClassifierSettings, ClassifierMixin, Encoder):
    """Pretrain an encoder on all rows, fit a softmax to its codes, then fine-tune both.

    Labels that are held out in turn choose the weight decay and calibrate the probabilities.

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

    classes_ = fitted("classes")
    encoder_ = property(lambda self: parts(self)[0])

    def fit(
        self, X: Any, y: Any, X_unlabeled: Any = None, *, checkpoint: PathLike | None = None
    ) -> Self:
        """Learn the labels ``y`` of ``X``; pretraining also uses the rows ``X_unlabeled``."""
        if y is None:
            raise FewfireError("The classifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        return self._fit(lambda s, keep: classifier.fit(s, X, y, X_unlabeled, checkpoint, keep))

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of ``classes_``."""
        return self._model_for(X).probabilities(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label."""
        y, predicted = column_or_1d(y), self.predict(X)
        counts = ~classifier.is_marked(y) | classifier.is_marked(self.classes_).any()
        weights = None if sample_weight is None else np.asarray(sample_weight)[counts]
        return float(accuracy_score(y[counts], predicted[counts], sample_weight=weights))

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class."""
        return self.classes_[self.predict_proba(X).argmax(1)]
