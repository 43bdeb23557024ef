"""The ``autoencoder`` parameter of the detector and the imputer."""

from typing import Any

from sklearn.utils import check_random_state

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators.autoencoder import Autoencoder
from fewfire.estimators.base import Model
from fewfire.estimators.choices import unless_auto
from fewfire.io.matrices import Matrix


def template(owner: Model, given: Any, **preferences: Any) -> Autoencoder:
    """Return a copy of the autoencoder ``given``, with preferences for its "auto"s."""
    if not isinstance(given, Autoencoder | None):
        raise FewfireError(f"autoencoder must be an Autoencoder, not {given!r}.")
    seed = check_random_state(owner.random_state).randint(2**31)
    model: Autoencoder = owner._child(Autoencoder() if given is None else given, seed)
    model._check_parameters()
    if model.sparsity is None:
        model.set_params(**vars(settings.chosen(model, **preferences)))
    return model


def take_in_standardised(model: Autoencoder, X: Any) -> Matrix:
    """Take data in. Unless it is pictures, every column should count alike, whatever its range."""
    matrix = model._take_in(X)
    is_pixels = str(matrix.dtype).endswith("uint8") and matrix.shape[1] > 128
    unbounded = model.loss == "squared" and model.output in ("auto", "linear")
    if unbounded and not (model.image_shape_ or is_pixels):
        model.scale = unless_auto(model.scale, "standard")
    return matrix
