"""MATLAB's files, of any version, with each variable as MATLAB itself would load it."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from fewfire.errors import FewfireError
from fewfire.io.arrays import chosen_variable


def read_mat(path: Path, variable: str | None) -> Any:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        import h5py

        with h5py.File(path) as file:
            names = [name for name in file if name[0] != "#"]
            variables = {
                name: _from_hdf5(file[name])
                for name in ([str(variable)] if variable in names else names)
            }
    else:
        # MATLAB stores doubles that happen to be small whole numbers as bytes.
        loaded = scipy.io.loadmat(path, mat_dtype=True, spmatrix=False)
        variables = {name: value for name, value in loaded.items() if not name.startswith("__")}
    variables = {name: _unwrapped(value) for name, value in variables.items()}
    value = chosen_variable(variables, variable, path)
    if value.dtype.kind in "OV":
        raise FewfireError(
            "the variable is a struct, or a cell array whose cells differ in size. Save a matrix, "
            "or choose one with --variable"
        )
    return value


def _unwrapped(value: Any) -> Any:
    """Return a cell array of labels as a vector, and one of pictures as a stack."""
    if scipy.sparse.issparse(value):
        return (
            value.tocsr()
            if value.dtype == bool
            else value.tocsr().astype(np.result_type(value.dtype, float))
        )
    if value.dtype.kind == "U":
        return np.char.rstrip(value)
    cells = list(value.ravel("F")) if value.dtype == object else []
    if not cells or not all(
        isinstance(cell, np.ndarray) and cell.dtype.kind in "biufU" for cell in cells
    ):
        return value
    if all(cell.size <= 1 for cell in cells):
        is_text = any(cell.dtype.kind == "U" and cell.size for cell in cells)
        items = [cell.item() if cell.size else "" if is_text else np.nan for cell in cells]
        return np.array(items).reshape(value.shape, order="F")
    return (
        np.stack([cell.squeeze() for cell in cells])
        if len({cell.shape for cell in cells}) == 1
        else value
    )


def _from_hdf5(node: Any) -> Any:
    """Version 7.3 is HDF5, with the axes reversed and each variable's class as an attribute."""
    import h5py

    kind = bytes(node.attrs.get("MATLAB_class", b"")).decode()
    if "MATLAB_sparse" in node.attrs:
        starts, (values, rows) = node["jc"][()], (node.get(name, []) for name in ("data", "ir"))
        shape = int(node.attrs["MATLAB_sparse"]), len(starts) - 1
        parts = np.asarray(values), np.asarray(rows, np.int64), starts.astype(np.int64)
        return scipy.sparse.csc_array(parts, shape=shape)
    if isinstance(node, h5py.Group) or "MATLAB_object_decode" in node.attrs:
        return np.empty((1, 1), object)
    if node.attrs.get("MATLAB_empty"):
        return np.zeros((0, 0))
    array = node[()].T
    if kind == "cell":
        cells = np.empty(array.shape, object)
        for place, reference in np.ndenumerate(array):
            cells[place] = _from_hdf5(node.file[reference])
        return cells
    if kind == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
    return array.astype(bool) if kind == "logical" else array
