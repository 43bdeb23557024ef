"""What all estimators share: taking data in, holding a trained network, and saving it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data
from torch import Tensor

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.estimators import hardware
from fewfire.estimators.inference import Inference
from fewfire.estimators.scaling import Scaling
from fewfire.estimators.stages import require_agreement
from fewfire.estimators.weights import LayerWeights, calibrate
from fewfire.io import archive
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array, Matrix, as_tensor, is_double, is_on_disk
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.solvers.loop import Loop
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.rows import Source

if TYPE_CHECKING:
    from fewfire.estimators.columns import Columns


def is_frame(X: Any) -> bool:
    """Arrays never wait for pandas to be imported."""
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


class Model(settings.RunSettings, BaseEstimator):
    """An estimator around one network.

    Attributes
    ----------
    weights_ : list of LayerWeights
        The layers, encoder first; the first ``depth_`` make the code.
    scaling_ : Scaling
        From the user's units to the network's.
    columns_ : Columns or None
        What was made of a table's columns.
    image_shape_ : tuple or None
        The shape of one example, if the model was trained on a stack of images.
    """

    weights_: list[LayerWeights]
    depth_: int
    scaling_: Scaling
    columns_: "Columns | None"
    image_shape_: tuple[int, ...] | None
    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, inputs × outputs, encoder first, in scaled units."""
        return [layer.coef for layer in self._fitted_weights()]

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases."""
        return [layer.intercept for layer in self._fitted_weights()]

    def save(self, path: PathLike) -> None:
        """Write the model to one safetensors file, which `fewfire.load` opens."""
        self._fitted_weights()
        if Ranks.join().leads:
            archive.write(path, "model", _storable(self))

    def _fitted_weights(self) -> list[LayerWeights]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.weights_

    def _require_numbers(self, consumer: str) -> None:
        self._fitted_weights()
        if self.columns_ and not self.columns_.are_plain:
            raise FewfireError(
                f"{consumer} takes only numbers, but this model's table has categories, columns "
                "that it ignores, or markers for missing cells. Train on the numbers alone."
            )

    def _check_parameters(self) -> None:
        settings.check(self)

    @contextmanager
    def _fitting(self, afresh: bool = True) -> Iterator[None]:
        """Check the parameters; if the fit then fails, leave the estimator as it was."""
        self._check_parameters()
        before = dict(vars(self))
        if afresh:
            for name in [name for name in before if name.endswith("_")]:
                delattr(self, name)
        try:
            yield
        except BaseException as error:
            if isinstance(error, Exception) or not self.__sklearn_is_fitted__():
                self.__dict__ = before
            raise

    def _first_matrix(self, X: Any, table: settings.TableSettings) -> Matrix:
        """Take in the training data, noting its columns or image shape."""
        shape = tuple(getattr(X, "shape", ()))
        self.image_shape_ = shape[1:] if len(shape) > 2 else getattr(X, "image_shape", None)
        self.columns_ = None
        overrides = table.ignore, table.categorical, table.missing
        if not is_frame(X) and all(labels is None for labels in overrides):
            return self._array(X, reset=True)
        from fewfire.estimators.columns import Columns

        frame = self._frame(X, reset=True)
        self.columns_ = Columns.infer(frame, table)
        learnt = [(column.kind, column.levels) for column in self.columns_.columns]
        require_agreement(str(learnt), "kinds of column or categories", Ranks.join())
        return self.columns_.encode(frame)

    def _matrix(self, X: Any) -> Matrix:
        """Take in later data."""
        if self.columns_ is None or (self.columns_.are_plain and not is_frame(X)):
            return self._array(X, reset=False)
        return self.columns_.encode(self._frame(X, reset=False))

    def _frame(self, X: Any, reset: bool) -> Any:
        import pandas as pd

        if not is_frame(X):
            rows = self._array(X, reset, dtype=None)
            return pd.DataFrame(rows if isinstance(rows, np.ndarray) else as_tensor(rows[:]).cpu())
        _require_rows(X.shape)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _array(self, X: Any, reset: bool, dtype: str | None = "numeric") -> Matrix:
        if isinstance(X, Tensor):
            X = X.detach()
            X = X if X.is_cuda or X.dtype == torch.bfloat16 else X.numpy()
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
        if getattr(X, "ndim", 0) > 2:
            X = X.reshape(len(X), int(np.prod(X.shape[1:])))
        is_array = type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "biuf"
        if not (is_array or isinstance(X, Tensor) or is_on_disk(X)) or len(X.shape) != 2:
            options = {"accept_sparse": "csr", "ensure_all_finite": False, "dtype": dtype}
            return validate_data(self, X, reset=reset, **options)
        _require_rows(X.shape)
        # scikit-learn's validation takes longer than a small network does.
        if reset or X.shape[1] != self.n_features_in_ or hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _width(self, matrix: Matrix) -> int:
        """Return the number of the network's inputs, once categories are one-hot."""
        shares = self.columns_.shares if self.columns_ else []
        return int(matrix.shape[1]) + sum(len(share) - 1 for share in shares)

    def _like(self, X: Any, matrix: Array) -> Any:
        """Return rows in the form of ``X``: a table, a stack of images or a matrix."""
        if self.columns_ and (is_frame(X) or not self.columns_.are_all_numbers):
            table = self.columns_.decode(matrix, self._frame(X, reset=False))
            return table if is_frame(X) else table.to_numpy()
        if is_frame(X):
            return type(X)(matrix, index=X.index, columns=X.columns)
        return matrix.reshape(X.shape) if getattr(X, "ndim", 0) > 2 else matrix

    def _by_column(self, cells: Array) -> Array:
        """Return values for the matrix's columns in the table's order, with NaN for the others."""
        if not self.columns_ or self.columns_.are_all_numbers:
            return cells
        spread = np.full((len(cells), self.n_features_in_), np.nan, cells.dtype)
        spread[:, self.columns_.learnt] = cells
        return spread

    def _inference(self, X: Any) -> Inference:
        self._fitted_weights()
        return self._inference_on(self._matrix(X))

    def _inference_on(self, matrix: Matrix) -> Inference:
        work = matrix.shape[0] * sum(layer.coef.size for layer in self.weights_)
        # A model that was trained with device="cuda" still works where there is none.
        wanted = self.device if str(self.device) == "auto" or torch.cuda.is_available() else "cpu"
        device = hardware.choose_device(wanted, matrix, work)
        dtype = torch.float64 if is_double(matrix) else torch.float32
        network = self._network(dtype, device)
        for layer in network.selecting if matrix.shape[0] > 2048 else ():
            layer.matrix = layer.matrix.contiguous()  # Else it is transposed again for each block.
        return Inference(network, matrix, self.scaling_)

    def _network(self, dtype: torch.dtype, device: torch.device, training: bool = False) -> Network:
        return Network(
            [layer.layer(dtype, device, training) for layer in self.weights_], self.depth_
        )

    def _train(self, loop: Loop, source: Source, double: bool) -> None:
        """Run a loop, and keep its network even if the run is interrupted."""

        def keep() -> None:
            self._keep(loop.solver.job.objective, source, double)
            self.history_, self.n_iter_ = loop.record.history, loop.solver.n_iter
            self.solver_ = loop.solver.method

        try:
            loop.run()
        except (KeyboardInterrupt, SystemExit):
            keep()
            raise
        keep()

    def _keep(self, objective: Objective, source: Source, double: bool) -> None:
        network = objective.network
        network.precision = network.dtype
        dtype = torch.float64 if double else torch.float32
        weights = [LayerWeights.of(layer, dtype) for layer in network.layers]
        if any(layer.activation.couples_rows for layer in network.selecting):
            sample = objective.feed(source.sample(8192), None).inputs
            calibrate(objective, sample, weights)
        self.weights_, self.depth_ = weights, network.depth

    def _adopt_inputs(self, other: "Model") -> None:
        """Take data in as another model does."""
        for name in "n_features_in_", "feature_names_in_", "columns_", "image_shape_", "scaling_":
            if hasattr(other, name):
                setattr(self, name, getattr(other, name))

    def _child(self, template: Any, seed: int) -> Any:
        """Return an unfitted copy of an estimator that runs as this one does, unless it differs."""
        child = clone(template)
        inherited = {"device": self.device, "verbose": self.verbose, "random_state": seed}
        unset = {k: v for k, v in inherited.items() if str(getattr(child, k)) in ("auto", "None")}
        return child.set_params(**unset)


def _require_rows(shape: tuple[int, ...]) -> None:
    for count, what in zip(shape, ("sample(s)", "feature(s)"), strict=True):
        if not count:
            raise FewfireError(
                f"The data is empty: 0 {what} (shape={tuple(shape)}) "
                "while a minimum of 1 is required."
            )


def _storable(value: Any) -> Any:
    """Return a copy without the parameter values that only mean something in this process."""
    if isinstance(value, list | tuple):
        return type(value)(map(_storable, value))
    if isinstance(value, BaseEstimator):
        stored = object.__new__(type(value))
        vars(stored).update({name: _storable(item) for name, item in vars(value).items()})
        return stored
    if isinstance(value, np.random.RandomState):
        return None
    if isinstance(value, torch.device):
        return str(value)
    return value.tolist() if type(value).__module__.startswith("pandas") else value
