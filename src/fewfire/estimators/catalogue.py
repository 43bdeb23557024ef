"""Opening a model file: the only classes that one may name."""

from sklearn.frozen import FrozenEstimator

from fewfire.errors import FewfireError
from fewfire.estimators.autoencoder import Autoencoder, DenoisingAutoencoder, SparseAutoencoder
from fewfire.estimators.base import Model
from fewfire.estimators.classifier import AutoencoderClassifier
from fewfire.estimators.columns import Column, Columns
from fewfire.estimators.detector import AutoencoderDetector
from fewfire.estimators.imputer import AutoencoderImputer
from fewfire.estimators.recipe import Recipe
from fewfire.estimators.scaling import Moments, Scaling
from fewfire.estimators.stacked import StackedAutoencoder
from fewfire.estimators.weights import LayerWeights
from fewfire.io import archive
from fewfire.io.atomic import PathLike

_CLASSES = (
    *(Autoencoder, SparseAutoencoder, DenoisingAutoencoder, StackedAutoencoder),
    *(AutoencoderClassifier, AutoencoderDetector, AutoencoderImputer, FrozenEstimator),
    *(Column, Columns, LayerWeights, Moments, Recipe, Scaling),
)


def load_model(path: PathLike) -> Model:
    model = archive.read(path, "model", _CLASSES)
    if not isinstance(model, Model) or not model.__sklearn_is_fitted__():
        raise FewfireError(f"{path} does not hold a fitted model.")
    return model
