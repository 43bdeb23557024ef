"""The forms in which rows arrive, and the way from them to one matrix and back."""

import math
import sys
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.matrices import Array, Matrix, OnDisk, Tabular, as_tensor, is_sparse
from fewfire.log import briefly

if TYPE_CHECKING:
    import pandas as pd

    from fewfire.data.columns import Column

#: What `intake` returns: an array or tensor of 2 or more axes, CSR, shards or a `Table`.
#: Each gives some of its rows for ``X[numbers]``.
Data = Any
#: `Layout.held` reads text so many rows at a time.
HELD_ROWS = 100_000


def is_frame(X: Any) -> TypeGuard[pd.DataFrame]:
    """Arrays never wait for pandas to be imported."""
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def is_table(X: Any) -> bool:
    """Whether this is a table of ours, or of pandas, Polars or Arrow."""
    library, name = type(X).__module__.partition(".")[0], type(X).__name__
    is_foreign = library in ("polars", "pyarrow") and name in ("DataFrame", "Table", "RecordBatch")
    return is_foreign or isinstance(X, Tabular) or is_frame(X)


@runtime_checkable
class ArrayLike(Protocol):
    def __array__(self) -> Array: ...


_ADVICE = {
    "AnnData": "Pass its matrix, adata.X.",
    "LazyFrame": "Pass its collect().",
    "Dataset": "Pass its rows as an array or a table, or its batches to fit_stream.",
    **dict.fromkeys(("DataLoader", "generator"), "Pass it to fit_stream."),
    "Activations": "To train, pass it to fit_stream. Otherwise save it, and read the shards.",
    **dict.fromkeys(("str", "PosixPath", "WindowsPath"), "For a file, pass fewfire.read(path)."),
}


def intake(X: Any, may_hold_text: bool = False) -> Data:
    """Return a user's rows as one of the few types that the rest of the library knows."""
    if isinstance(X, Tensor):
        X = X.detach().to_dense()
        X = X if X.is_cuda or X.dtype == torch.bfloat16 else X.numpy()
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    is_array = type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "biuf" and X.ndim > 1
    if not is_array and is_table(X):
        from fewfire.io.tables.frames import table_of

        X = table_of(X)
    elif not (is_array or (isinstance(X, Tensor | OnDisk) and len(X.shape) > 1)):
        X = _checked(X, may_hold_text)
    if 0 in X.shape:
        raise FewfireError(
            f"The data is empty: 0 {'feature' if X.shape[0] else 'sample'}(s) "
            f"(shape={tuple(X.shape)}) while a minimum of 1 is required."
        )
    return X


def _checked(X: Any, may_hold_text: bool) -> Data:
    from sklearn.utils import check_array

    name = type(X).__name__
    if name == "AnnData" or not (isinstance(X, list | tuple | ArrayLike) or is_sparse(X)):
        usual = "Pass an array, a tensor, a sparse matrix, or a pandas, Polars or Arrow table."
        raise FewfireError(f"fewfire cannot take rows from a {name}. {_ADVICE.get(name, usual)}")
    try:
        dtype = None if may_hold_text else "numeric"
        X = check_array(X, "csr", dtype=dtype, ensure_all_finite=False, allow_nd=True)
        return X.astype(float) if dtype and X.dtype == object else X
    except ValueError as error:
        advice = ". For columns of text, pass a DataFrame." * ("convert string" in str(error))
        raise FewfireError(f"{error}{advice}") from None


def full_shape(X: Data) -> tuple[int, ...]:
    return (X.shape[0], *X.example_shape) if isinstance(X, OnDisk) else tuple(X.shape)


def as_array(rows: Data) -> Array:
    """Return rows of numbers in memory, with the shape that they have."""
    rows = Layout(rows.shape[1:]).matrix(rows) if isinstance(rows, Tabular) else rows
    rows = as_tensor(rows[:]).cpu()
    return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()


def joined(first: Data, second: Data) -> Data:
    if isinstance(first, Tabular):
        from fewfire.io.tables.frames import stacked

        return stacked(first, second)
    if is_sparse(first) or is_sparse(second):
        import scipy.sparse

        return scipy.sparse.vstack([first, second], format="csr")
    if isinstance(first, Tensor):
        return torch.cat([first, as_tensor(as_array(second)).to(first)])
    return np.concatenate([first, as_array(second) if isinstance(second, Tabular) else second])


@dataclass
class Layout:
    """Examples of one shape, all numbers. `Columns` is the layout of a table."""

    shape: tuple[int, ...]
    columns: list[Column] = field(default_factory=list)
    #: Further values that mean a missing cell.
    missing: list[Any] = field(default_factory=list)
    #: Whether the columns' names are the table's own, and not just positions.
    has_names: bool = False
    default_missing: bool = True
    #: Whether there may be several axes before a row's own, as in batch × sequence × width.
    by_token: bool = field(default=False, kw_only=True)
    #: The language model and the place in it that the rows come from, in SAELens's terms.
    origin: dict[str, Any] = field(default_factory=dict, kw_only=True)

    @property
    def n_features(self) -> int:
        return math.prod(self.shape)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        return self.shape if len(self.shape) > 1 else None

    @property
    def names(self) -> list[str] | None:
        return [column.name for column in self.columns] if self.has_names else None

    @property
    def labels(self) -> list[Any]:
        """Each column's name, or else its position."""
        return [column.name for column in self.columns] or list(range(self.n_features))

    @property
    def learnt(self) -> list[int]:
        """The user's position of each of the matrix's columns."""
        return list(range(self.n_features))

    @property
    def shares(self) -> list[Array]:
        """For each category, its levels' frequencies."""
        return []

    @property
    def input_names(self) -> list[str]:
        """A name for each of the network's inputs."""
        return [f"column {index}" for index in range(self.n_features)]

    @property
    def is_plain(self) -> bool:
        """Whether the user's rows, as an array, are the matrix already."""
        return True

    def facts(self) -> dict[str, str]:
        """Return what was guessed about the columns, in words."""
        return {}

    def intake(self, X: Any) -> Data:
        return intake(X, may_hold_text=not self.is_plain)

    @cached_property
    def tabular(self) -> Layout:
        """The layout by which to read a table."""
        from fewfire.data.columns import Column, Columns

        columns = [Column(place, "number") for place in range(self.n_features)]
        return Columns((self.n_features,), columns, self.missing, False, self.default_missing)

    def matrix(self, X: Data) -> Matrix:
        """Return rows × numbers, with NaN for a gap."""
        if isinstance(X, Tabular):
            return self.tabular.matrix(X)
        self.require_width(X := self.by_row(X))
        own = self.origin.get("hook_name")
        given = isinstance(X, OnDisk) and X.origin.get("hook_name")
        if own and given and own != given:
            message = f"The shards are of {given}, but the model is of {own}."
            warnings.warn(message, FewfireWarning, stacklevel=1)
        return X if len(X.shape) == 2 else X.reshape(len(X), self.n_features)

    def held(self, X: Data) -> Array:
        """Return the matrix as an array, keeping no other copy of a table's numbers."""
        if not (isinstance(X, Tabular) and X.forget_numbers()):
            return found if type(found := self.matrix(X)) is np.ndarray else as_array(found)
        table: Any = X
        matrix = np.empty((len(table), len(self.learnt)))
        for start in range(0, len(matrix), HELD_ROWS):
            matrix[start : start + HELD_ROWS] = self.matrix(table[start : start + HELD_ROWS])
        return matrix

    def by_row(self, X: Data) -> Data:
        """Return sequences of tokens as one row a token, and other data as it is."""
        if len(self.leading(X)) == 1:
            return X
        return X.flattened(*self.shape) if isinstance(X, OnDisk) else X.reshape(-1, *self.shape)

    def leading(self, X: Data) -> tuple[int, ...]:
        """Return the axes of ``X`` along which its rows lie."""
        shape = full_shape(X)
        ends = (n for n in range(1, len(shape)) if math.prod(shape[n:]) == self.n_features)
        return shape[: next(ends, 1) if self.by_token else 1]

    def like(self, X: Data, matrix: Array, gaps: Array | None = None) -> Any:
        """Return a matrix's rows in the form of ``X``, changing only any ``gaps``."""
        return (
            self.tabular.like(X, matrix, gaps)
            if isinstance(X, Tabular)
            else matrix.reshape(X.shape)
        )

    def rows(self, matrix: Array) -> Any:
        """Return the rows of a matrix where there is no ``X`` to imitate."""
        return matrix

    def said(self, matrix: Array, place: int) -> list[str]:
        """Return, briefly, what a matrix's rows have in the user's column ``place``."""
        return list(map(briefly, matrix[:, place].tolist()))

    def by_column(self, cells: Array) -> Array:
        """Return values for the matrix's columns in the user's order, with NaN for the others."""
        return cells

    def require_width(self, X: Data) -> None:
        if (width := math.prod(X.shape[1:])) != self.n_features:
            raise FewfireError(
                f"X has {width} features, but fewfire is expecting {self.n_features} features "
                "as input."
            )
        given, own = ([n for n in it if n > 1] for it in (X.shape[1:], self.shape))
        if min(len(given), len(own)) > 1 and given != own:
            raise FewfireError(
                f"Each example has shape {tuple(X.shape[1:])}, but in training it was {self.shape}."
            )
