"""The forms in which rows arrive, and the way from them to one matrix and back."""

import math
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix, OnDisk, as_tensor

if TYPE_CHECKING:
    import pandas as pd

    from fewfire.data.columns import Column

#: What `intake` returns: an array or tensor of 2 or more axes, CSR, shards or a DataFrame.
Data = Any


def is_frame(X: Any) -> "TypeGuard[pd.DataFrame]":
    """Arrays never wait for pandas to be imported."""
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def intake(X: Any, may_hold_text: bool = False) -> Data:
    """Return a user's rows as one of the few types that the rest of the library knows."""
    if isinstance(X, Tensor):
        X = X.detach()
        X = X if X.is_cuda or X.dtype == torch.bfloat16 else X.numpy()
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    is_array = type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "biuf"
    if not (is_array or isinstance(X, Tensor | OnDisk) or is_frame(X)) or len(X.shape) < 2:
        from sklearn.utils import check_array

        try:
            dtype = None if may_hold_text else "numeric"
            X = check_array(X, "csr", dtype=dtype, ensure_all_finite=False, allow_nd=True)
        except ValueError as error:
            raise FewfireError(str(error)) from None
    if 0 in X.shape:
        raise FewfireError(
            f"The data is empty: 0 {'feature' if X.shape[0] else 'sample'}(s) "
            f"(shape={tuple(X.shape)}) while a minimum of 1 is required."
        )
    return X


def taken(X: Data, numbers: Array) -> Data:
    """Return some rows, in memory."""
    return X.iloc[numbers] if is_frame(X) else X[numbers]


def as_array(rows: Matrix) -> Array:
    rows = as_tensor(rows.to_numpy() if is_frame(rows) else rows[:]).cpu()
    return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()


def joined(first: Data, second: Data) -> Data:
    if is_frame(first):
        import pandas as pd

        if is_frame(second) and set(first.columns) != set(second.columns):
            raise FewfireError("X_unlabeled must have the same column names as X.")
        return pd.concat([first, pd.DataFrame(second, columns=first.columns)], ignore_index=True)
    if scipy.sparse.issparse(first) or scipy.sparse.issparse(second):
        return scipy.sparse.vstack([first, second], format="csr")
    both = [first, second]
    return torch.cat(both) if isinstance(first, Tensor) else np.concatenate(both)


@dataclass
class Layout:
    """Examples of one shape, all numbers. `Columns` is the layout of a table."""

    shape: tuple[int, ...]
    columns: "list[Column]" = field(default_factory=list)
    #: Further values that mean a missing cell.
    missing: list[Any] = field(default_factory=list)
    #: Whether the columns' names are the table's own, and not just positions.
    has_names: bool = False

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

    def intake(self, X: Any) -> Data:
        return intake(X, may_hold_text=not self.is_plain)

    def matrix(self, X: Data) -> Matrix:
        """Return rows × numbers, with NaN for a gap."""
        if is_frame(X):
            from fewfire.data.kinds import numbers_of

            X = numbers_of(X)
        self.require_width(X)
        return X if len(X.shape) == 2 else X.reshape(len(X), self.n_features)

    def like(self, X: Data, matrix: Array) -> Any:
        """Return the rows of a matrix in the form of ``X``."""
        if is_frame(X):
            return type(X)(matrix, index=X.index, columns=X.columns)
        return matrix.reshape(X.shape)

    def rows(self, matrix: Array) -> Any:
        """Return the rows of a matrix where there is no ``X`` to imitate."""
        return matrix

    def filled(self, X: Data, matrix: Array, gaps: Array) -> Any:
        """Return a copy of ``X`` whose ``gaps`` are as in ``matrix``, which has the rest too."""
        return self.like(X, matrix)

    def by_column(self, cells: Array) -> Array:
        """Return values for the matrix's columns in the user's order, with NaN for the others."""
        return cells

    def require_width(self, X: Data) -> None:
        if (width := math.prod(X.shape[1:])) != self.n_features:
            raise FewfireError(
                f"X has {width} features, but fewfire is expecting {self.n_features} features "
                "as input."
            )
