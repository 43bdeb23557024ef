"""What a transcoder is to predict, in the forms that users hold it in."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from fewfire.data.layout import Layout, full_shape, intake, is_table
from fewfire.errors import FewfireError
from fewfire.io.matrices import Matrix, OnDisk, Tabular, is_sparse


def targets_for(
    X: Any, Y: Any, inputs: Layout, known: Layout | None = None
) -> tuple[Layout, Matrix]:
    """Return the targets' layout, which must be any ``known`` one, and a row for each of ``X``'s.

    Shards that were collected at an MLP stand for their targets, and without ``Y`` so does ``X``.
    """
    given = X if Y is None else Y
    Y = (given.beside("targets") if isinstance(given, OnDisk) else None) or Y
    if Y is None:
        raise FewfireError("A transcoder requires y to be passed, but the target y is None.")
    is_vector = not (is_table(Y) or isinstance(Y, OnDisk)) and len(_shape_of(Y)) == 1
    Y = intake(np.asarray(Y)[:, None] if is_vector else Y)
    leading, shape = inputs.leading(inputs.intake(X)), full_shape(Y)
    ends = [n for n in range(1, len(shape)) if math.prod(shape[:n]) == math.prod(leading)]
    if not ends or (min(len(leading), ends[0]) > 1 and shape[: ends[0]] != leading):
        rows = " × ".join(f"{it:,}" for it in leading)
        raise FewfireError(f"X has {rows} rows, but the targets have the shape {shape}.")
    width = math.prod(shape[ends[0] :])
    names = (
        list(map(str, Y.labels))
        if isinstance(Y, Tabular) and isinstance(Y.labels[0], str)
        else None
    )
    if known and known.n_features != width:
        raise FewfireError(f"The targets have {width} columns, but had {known.n_features}.")
    if known and names and known.names not in (None, names):
        raise FewfireError(f"The targets' columns must be {known.names}, in that order.")
    layout = layout_of(() if is_vector else (width,), names)
    layout.origin = Y.origin if isinstance(Y, OnDisk) else {}
    return layout, Layout((width,), by_token=True).matrix(Y)


def _shape_of(Y: Any) -> tuple[int, ...]:
    return tuple(Y.shape if isinstance(Y, Tensor) or is_sparse(Y) else np.asarray(Y).shape)


def layout_of(shape: tuple[int, ...], names: list[str] | None) -> Layout:
    if names is None:
        return Layout(shape)
    from fewfire.data.columns import Column

    return Layout(shape, [Column(name, "number") for name in names], has_names=True)
