"""Rows as tensors, from whatever holds them: an array, a tensor, a sparse matrix or shards."""

import sys
import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

#: Anything with ``shape`` and ``dtype`` whose rows can be taken by a slice or by their numbers.
Matrix = Any
Array = NDArray[Any]

_TORCH_TYPES = {np.dtype(name) for name in ("float16", "float32", "float64", "uint8", "int64")}


class OnDisk:
    """A matrix that is read from files only as its rows are asked for."""

    shape: tuple[int, int]
    #: What the files hold for each row.
    example_shape: tuple[int, ...]
    #: Where in a language model the rows come from, if they say.
    origin: dict[str, Any]

    def flattened(self, width: int) -> OnDisk:
        """Return the same values in rows of this width."""
        raise NotImplementedError

    def beside(self, name: str) -> OnDisk | None:
        """Return what ``fewfire collect`` wrote with the rows: tokens, positions or targets."""
        raise NotImplementedError


class Recording:
    """An iterable of chunks that knows how many rows it has, and where they come from."""

    n_rows: int
    origin: dict[str, Any]


class Tabular:
    """What `Table` is known by, so that arrays never wait for Arrow to be imported."""

    columns: Any
    labels: list[Any]

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def forget_numbers(self) -> bool:
        raise NotImplementedError


def is_sparse(matrix: Matrix) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(matrix)


def as_tensor(rows: Matrix) -> Tensor:
    """Return rows that are in memory as a tensor, shared where possible; never write to it."""
    if isinstance(rows, Tensor):
        return rows
    if not isinstance(rows, np.ndarray):
        rows = rows.toarray()
    if rows.dtype not in _TORCH_TYPES:
        rows = rows.astype(np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)
    rows = np.ascontiguousarray(rows)
    if rows.flags.writeable:
        return torch.from_numpy(rows)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(rows)


def is_resident(matrix: Matrix) -> bool:
    """Whether `as_tensor` can view the whole matrix in memory without a copy."""
    if isinstance(matrix, Tensor):
        return True
    plain = isinstance(matrix, np.ndarray) and not is_on_disk(matrix)
    return plain and matrix.dtype in _TORCH_TYPES and matrix.flags.c_contiguous


def is_on_disk(matrix: Matrix) -> bool:
    """Whether scattered rows are much dearer to read than adjacent ones."""
    return isinstance(matrix, np.memmap | OnDisk)


def is_double(matrix: Matrix) -> bool:
    return type_name(matrix.dtype) == "float64"


@cache
def type_name(dtype: torch.dtype | np.dtype[Any]) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
