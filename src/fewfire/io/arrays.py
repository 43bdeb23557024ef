"""Array files: NumPy's, MATLAB's, IDX and safetensors."""

import gzip
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array

# A larger .npy file is mapped, not read.
MAPPED_BYTES = 2**30

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(path: Path) -> bool:
    return bool(re.search(r"idx\d?(-\w+)?(\.gz)?$|ubyte(\.gz)?$", path.name.lower()))


def read_npy(path: Path) -> Array:
    # Mapping first checks the header against the file's size before anything is allocated.
    mapped = np.lib.format.open_memmap(path, "r")
    return mapped if mapped.nbytes > MAPPED_BYTES else np.load(path)


def read_npz(path: Path, variable: str | None) -> Any:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if {"format", "shape", "data"} <= set(arrays):
            import scipy.sparse

            matrix = scipy.sparse.load_npz(path).tocsr()
            matrix.check_format()
            return matrix
        return chosen_variable(arrays, variable, path)


def read_idx(path: Path) -> Array:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        content = file.read()
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise ValueError("it does not start as an IDX file does")
    shape = np.frombuffer(content, ">u4", content[3], 4).tolist()
    values = np.frombuffer(content, _IDX_TYPES[content[2]], offset=4 + 4 * len(shape))
    if values.size != math.prod(shape):
        raise ValueError(f"its header promises {math.prod(shape)} values, but it has {values.size}")
    return values.reshape(shape).astype(values.dtype.newbyteorder("="))


def chosen_variable(variables: Mapping[str, Any], name: str | None, path: Path) -> Any:
    """Return the named variable, else the only one, else the only one that is not a vector."""
    names = list(variables)
    if name is None and len(names) > 1:
        loaded = {key: variables[key] for key in names}
        matrices = [value for value in loaded.values() if sum(n > 1 for n in value.shape) > 1]
        if len(matrices) == 1:
            return matrices[0]
    elif name in names or (name is None and names):
        return variables[name or names[0]]
    raise FewfireError(f"{path} holds the variables {names}. Choose one with --variable.")
