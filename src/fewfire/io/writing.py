"""Results to a file whose extension picks the format."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, replacing, require_writable
from fewfire.io.reading import is_table

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
SUFFIXES = (".npy", ".npz", ".mat", *TABLE_SUFFIXES)


def require_format(path: PathLike, suffixes: tuple[str, ...] = SUFFIXES) -> None:
    """Raise now the error that `write` would raise about the name."""
    if Path(path).suffix.lower() not in suffixes:
        raise FewfireError(
            f"Cannot write {path}: its extension must be one of {', '.join(suffixes)}."
        )
    require_writable(path)


def write(path: Path, parts: Iterable[Any], names: list[str] | None = None) -> None:
    """Write blocks of rows (arrays, CSR arrays or tables) as they come, and atomically.

    ``names`` head the columns of arrays that go into a table.
    """
    require_format(path)
    suffix = path.suffix.lower()
    with replacing(path) as temporary:
        if suffix in TABLE_SUFFIXES:
            from fewfire.io.tables import writing

            writers = {".parquet": writing.write_parquet, ".xlsx": writing.write_workbook}
            tables = (_as_table(part, names) for part in parts)
            writers.get(suffix, writing.write_delimited)(temporary, tables)
        elif suffix == ".npy":
            _write_npy(temporary, (_as_array(part, path) for part in parts))
        else:
            _write_whole(
                temporary, [p if scipy.sparse.issparse(p) else _as_array(p, path) for p in parts]
            )


def _as_array(part: Any, path: Path) -> Any:
    if not is_table(part):
        return part.toarray() if scipy.sparse.issparse(part) else part
    array = part.values.to_numpy()
    if array.dtype.kind != "O":
        return array
    if all(dtype.kind in "biuf" for dtype in part.values.dtypes):
        return array.astype(np.float64)
    raise FewfireError(f"{path} cannot hold the columns of text. Write .csv, .parquet or .xlsx.")


def _as_table(part: Any, names: list[str] | None) -> Any:
    import pandas as pd

    from fewfire.io.tables.table import Table

    if is_table(part):
        return part
    rows = part.toarray() if scipy.sparse.issparse(part) else part.reshape(len(part), -1)
    return Table.of(pd.DataFrame(rows, columns=names or [f"x{i}" for i in range(rows.shape[1])]))


def _write_npy(path: Path, parts: Iterable[Any]) -> None:
    """The header is padded, so it can be written again once the number of rows is known."""
    rest = iter(parts)
    first, n_rows = np.ascontiguousarray(next(rest)), 0
    header = np.lib.format.header_data_from_array_1_0(first)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for part in chain([first], rest):
            file.write(np.ascontiguousarray(part, first.dtype).data)
            n_rows += len(part)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (n_rows, *first.shape[1:])})


def _write_whole(path: Path, parts: list[Any]) -> None:
    is_sparse = scipy.sparse.issparse(parts[0])
    whole = scipy.sparse.vstack(parts, format="csr") if is_sparse else np.concatenate(parts)
    with path.open("wb") as file:
        if path.suffix.lower() == ".mat":
            from scipy.io import savemat

            savemat(file, {"X": whole})
        elif is_sparse:
            scipy.sparse.save_npz(file, whole, compressed=False)
        else:
            np.savez(file, X=whole)
