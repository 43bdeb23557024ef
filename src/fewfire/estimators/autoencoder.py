"""The autoencoder, and its sparse and denoising presets."""

from collections.abc import Iterable
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from fewfire import settings
from fewfire.estimators.base import fitted
from fewfire.estimators.reconstructing import Reconstructing
from fewfire.io.atomic import PathLike
from fewfire.solvers.history import onward
from fewfire.spec import Callback
from fewfire.training import continuing, encoder, stream


def _trains_by_minibatch(model: Autoencoder) -> bool:
    if model.solver == "lbfgs":
        raise AttributeError("solver='lbfgs' needs all rows at once: use fit, or solver='soap'.")
    return True


@settings.documented
class Autoencoder(settings.AutoencoderSettings, Reconstructing):
    """Learn a code from which each row can be reconstructed.

    Takes arrays, stacks of images, DataFrames, SciPy sparse matrices, tensors and memory maps.

    {parameters}

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        The layers, encoder first, each matrix inputs × outputs.
    components_ : ndarray of shape (units, inputs)
        The first layer's filters.
    scaling_ : Scaling
        The network sees ``(X - scaling_.offset) / scaling_.spread``.
    history_ : dict of lists
        About a hundred points of the run: the step, the objective and its terms, and the active and
        dead units.
    n_iter_, solver_, hidden_, activation_, output_, k_, scale_, weight_decay_, ...
        What was used, wherever the parameter may be "auto".

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data / 16
    >>> model = ff.Autoencoder(hidden=16, random_state=0).fit(X)
    >>> model.transform(X).shape
    (1797, 16)
    >>> model.score(X) > 0.85
    True
    """

    activation_, output_, k_ = map(fitted, ("spec.activation", "spec.output", "spec.k"))
    weight_decay_, noise_level_ = fitted("spec.weight_decay"), fitted("spec.noise_level")
    sparsity_weight_, scale_ = fitted("spec.sparsity_weight"), fitted("schema.scaling.method")
    hidden_ = property(lambda self: list(self.as_model().spec.hidden))

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train on the rows of ``X``; NaN marks a missing cell, and ``y`` is ignored.

        With ``checkpoint``, a folder, the run is saved there at intervals, and the same call
        carries on from it. ``callback`` is given each point of the history as a dict; if it returns
        True, the fit ends with the model so far.
        """
        return self._fit(lambda s, keep: encoder.fit(s, X, checkpoint, keep, onward(callback)))

    @available_if(_trains_by_minibatch)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Train for one more pass over ``X``. The network's shape cannot change between calls.

        If the first call was the model's first data, the scaling follows the first 10,000 rows,
        as far as the weights can make up for that exactly.
        """
        start = self._model_for(X) if self.__sklearn_is_fitted__() else None
        return self._fit(lambda s, keep: continuing.partial_fit(s, start, X, keep))

    def fit_stream(
        self, batches: Iterable[Any], n_rows: int | None = None, *, callback: Callback | None = None
    ) -> Self:
        """Train on an iterable of arrays or tensors, such as a DataLoader or a generator.

        Of a tuple or list of tensors the first is used. Given ``n_rows``, the rows in one pass,
        the learning rate decays towards the end. ``max_iter`` above 1 needs an iterable that can
        be gone through again.
        """
        return self._fit(
            lambda s, keep: stream.fit_stream(s, batches, n_rows, keep, onward(callback))
        )


@settings.documented
class SparseAutoencoder(settings.SparseSettings, Autoencoder):
    """An `Autoencoder` whose code is sparse: by default, sigmoid units under a KL penalty.

    {parameters}

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data / 16
    >>> model = ff.SparseAutoencoder(hidden=64, sparsity_target=0.05, random_state=0).fit(X)
    >>> round(float(model.transform(X).mean()), 2)
    0.05
    """


@settings.documented
class DenoisingAutoencoder(settings.DenoisingSettings, Autoencoder):
    """An `Autoencoder` that learns to restore corrupted rows: by default, from Gaussian noise.

    {parameters}

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().data / 16
    >>> model = ff.DenoisingAutoencoder(noise_level=0.3, random_state=0).fit(X)
    >>> noisy = model.corrupt(X)
    >>> bool(abs(model.reconstruct(noisy) - X).mean() < abs(noisy - X).mean() / 2)
    True
    """
