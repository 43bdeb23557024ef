"""What all estimators share: scikit-learn's conventions, and the `Model` that they hold."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fewfire import settings
from fewfire.data.layout import is_frame
from fewfire.errors import FewfireError
from fewfire.interchange import read_model
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.model import file
from fewfire.model.model import Model, TopExamples
from fewfire.solvers.loop import Stopped
from fewfire.training.train import Keep


def fitted(path: str, doc: str = "") -> Any:
    """Return a read-only attribute that is this one of the model's."""
    read = attrgetter(path)
    return property(lambda self: read(self.as_model()), doc=doc)


def parts(estimator: Estimator, name: str = "parts") -> list[Any]:
    """Return the estimators that hold a model's parts: the same ones each time."""
    models, kept = getattr(estimator.as_model(), name), vars(estimator).get("_parts", [])
    if [it.model_ for it in kept] != models:
        estimator.__dict__["_parts"] = estimator_of(models)
    return list(vars(estimator).get("_parts", []))


class Estimator(settings.RunSettings, BaseEstimator):
    model_: Model

    scaling_ = fitted("schema.scaling", "From the user's units to the network's.")
    n_features_in_ = fitted("schema.layout.n_features")
    image_shape_ = fitted(
        "schema.layout.image_shape", "One picture's shape, if trained on a stack."
    )
    history_, n_iter_, solver_ = map(fitted, ("history", "n_iter", "solver"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def as_model(self) -> Any:
        """Return the fitted model, set to compute on this estimator's ``device``."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        model = self.model_
        if model.settings.device != self.device:
            return model.with_settings(replace(model.settings, device=self.device))
        return model

    @property
    def columns_(self) -> Any:
        """What was made of a table's columns, or None."""
        layout = self.as_model().schema.layout
        return layout if layout.columns else None

    @property
    def feature_names_in_(self) -> Array:
        if (names := self.as_model().schema.layout.names) is None:
            raise AttributeError("The training data had no column names.")
        return np.array(names, dtype=object)

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, inputs × outputs, encoder first, in scaled units."""
        return [layer.weight.numpy() for layer in self._open_layers()]

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases."""
        return [layer.bias.numpy() for layer in self._open_layers()]

    def _open_layers(self) -> list[Any]:
        """Return the layers, for a user who may write to their weights."""
        (model := self.as_model()).copies.clear()
        return list(model.network.layers)

    def save(self, path: PathLike) -> None:
        """Write the model to one safetensors file, which `fewfire.load` opens."""
        file.save(self.as_model().with_settings(settings_of(self)), path)

    def _fit(self, fit: Callable[[Any, Keep], Model]) -> Self:
        """A fit that fails changes nothing, and one that is interrupted leaves the model so far."""
        so_far: deque[Model] = deque(maxlen=1)
        try:
            self.model_ = fit(settings_of(self), so_far.append)
        except Stopped:
            self.model_ = so_far[0]
        except KeyboardInterrupt, SystemExit:
            if so_far:
                self.model_ = so_far[0]
            raise
        return self

    def _model_for(self, X: Any) -> Any:
        """Return the model, once scikit-learn has had its say on the names of ``X``'s columns."""
        model = self.as_model()
        if is_frame(X) or (
            model.schema.layout.has_names and isinstance(X, np.ndarray) and X.ndim == 2
        ):
            try:
                validate_data(self, X, reset=False, skip_check_array=True)
            except ValueError as error:
                raise FewfireError(str(error)) from None
        return model


class Encoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    _n_features_out = fitted("n_units")

    @property
    def components_(self) -> Array:
        """The first layer's filters, units × inputs, in scaled units."""
        return self.coefs_[0].T

    origin_ = fitted("schema.layout.origin", "The language model and hook that it is of, if known.")

    @property
    def thresholds_(self) -> Array | None:
        """What each code unit must exceed to fire, for the top-k family; otherwise None."""
        fields = self.as_model().network.code_layer.fields()
        return fields["thresholds"].numpy() if "thresholds" in fields else None

    def transform(self, X: Any) -> Any:
        """Return each row's code: an array, or a SciPy CSR array for the top-k family."""
        codes = self._model_for(X).encode(X)
        if isinstance(codes, np.ndarray):
            return codes
        chosen = getattr(self, "_sklearn_output_config", {})
        wants_frame = chosen.get("transform", get_config()["transform_output"]) != "default"
        return codes.toarray() if wants_frame else codes

    def top_examples(self, X: Any, n: int = 10) -> TopExamples:
        """Return the ``n`` rows that excite each code unit most, and by how much, in one pass."""
        return self._model_for(X).top_examples(X, n)


def settings_of(value: Any) -> Any:
    """Return an estimator's parameters as plain settings; a frozen one stands for its model."""
    if isinstance(value, FrozenEstimator) and isinstance(value.estimator, Estimator):
        return value.estimator.as_model()
    if isinstance(value, Estimator):
        given = {name: settings_of(it) for name, it in settings.parameters(value).items()}
        return settings.KINDS[value.kind](**given)
    return type(value)(map(settings_of, value)) if isinstance(value, list | tuple) else value


def estimator_of(value: Any) -> Any:
    """Return the estimator that holds a model, or the unfitted one that has these settings."""
    if isinstance(value, Model):
        estimator = estimator_of(value.settings)
        estimator.model_ = value
        return estimator
    if isinstance(value, settings.RunSettings):
        given = {
            name: FrozenEstimator(estimator_of(it)) if isinstance(it, Model) else estimator_of(it)
            for name, it in settings.parameters(value).items()
        }
        return getattr(import_module("fewfire"), value.kind)(**given)
    return type(value)(map(estimator_of, value)) if isinstance(value, list | tuple) else value


def load(path: PathLike) -> Any:
    """Open a model file, or a dictionary of SAELens, sparsify or Gemma Scope.

    ``hf://owner/name/folder`` fetches one from Hugging Face. No code from it is ever run.
    """
    return estimator_of(read_model(path))
