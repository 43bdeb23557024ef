"""Results to a file whose extension picks the format."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, replacing
from fewfire.io.formats import WRITTEN_TABLES, WRITTEN_TEXTS, require_format, suffix_of
from fewfire.io.matrices import Array, Tabular, is_sparse


def write(path: PathLike, parts: Iterable[Any]) -> None:
    """Write blocks of rows (arrays, CSR arrays or tables) as they come, and atomically."""
    require_format(path)
    suffix = suffix_of(path)
    with replacing(path) as temporary:
        if suffix in WRITTEN_TABLES:
            from fewfire.io.tables import parquet, workbook, writing

            tables = map(_as_table, parts)
            if suffix in WRITTEN_TEXTS:
                writing.write_delimited(temporary, tables, is_tsv=suffix == ".tsv")
            else:
                (parquet.write_parquet if suffix == ".parquet" else workbook.write_workbook)(
                    temporary, tables
                )
        elif suffix == ".npy":
            _write_npy(temporary, (as_numbers(part, path) for part in parts))
        else:
            _write_whole(temporary, [p if is_sparse(p) else as_numbers(p, path) for p in parts])


def as_numbers(part: Any, path: PathLike) -> Array:
    if not isinstance(part, Tabular):
        return part.toarray() if is_sparse(part) else part
    from fewfire.io.tables.numbers import GAPS

    columns: list[Any] = []
    for label, cells in zip(part.labels, part.columns, strict=True):
        numbers, strays = cells.numbers(".", GAPS)
        columns.append(
            cells.vectors() if cells.form == "list" else None if len(strays) else numbers
        )
        if columns[-1] is None:
            raise FewfireError(
                f"{path} cannot hold the column {label!r}. Write .csv, .parquet or .xlsx."
            )
    return np.column_stack(columns).astype(np.result_type(np.float32, *(c.dtype for c in columns)))


def named_columns(**columns: Array) -> dict[str, Any]:
    import pyarrow as pa

    from fewfire.io.tables.cells import Cells

    return {name: Cells(pa.array(values)) for name, values in columns.items()}


def columns_of(rows: Any, prefix: str) -> dict[str, Any]:
    """Return an array's columns as a table's, named by their numbers."""
    columns = np.ascontiguousarray(
        (rows.toarray() if is_sparse(rows) else rows.reshape(len(rows), -1)).T
    )
    return named_columns(**{f"{prefix}{index}": column for index, column in enumerate(columns)})


def _as_table(part: Any) -> Any:
    from fewfire.io.tables.table import Dialect, Table

    return (
        part
        if isinstance(part, Table)
        else Table([], [], [], Dialect()).beside(columns_of(part, "x"))
    )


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
    import scipy.io
    import scipy.sparse

    sparse = is_sparse(parts[0])
    whole = scipy.sparse.vstack(parts, format="csr") if sparse else np.concatenate(parts)
    with path.open("wb") as file:
        if path.suffix.lower() == ".mat":  # MATLAB's sparse matrices are all doubles.
            scipy.io.savemat(file, {"X": whole.astype(np.float64) if sparse else whole})
        elif sparse:
            scipy.sparse.save_npz(file, whole, compressed=False)
        else:
            np.savez(file, X=whole)
