"""Labels from a column of a table or from a file of their own."""

import csv
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fewfire.errors import FewfireError
from fewfire.io.formats import TEXT_SUFFIXES, explained, suffix_of
from fewfire.io.reading import open_content
from fewfire.io.tables.frames import values_of
from fewfire.io.tables.numbers import is_number
from fewfire.io.tables.records import decoded
from fewfire.io.tables.source import TableFile
from fewfire.io.tables.table import Dialect, Table
from fewfire.io.tables.untyped import Text, cells_of
from fewfire.io.tables.workbook import read_workbook
from fewfire.settings import ReadOptions


def read_labels(path: Path, n_rows: int, encoding: str | None, is_whole: bool = True) -> Table:
    """Return one column with a label for each of ``n_rows`` rows, or refuse: none may shift.

    Unless the data ``is_whole``, rows were left out of it, and a blank label may be one of theirs.
    """
    if suffix_of(path) in TEXT_SUFFIXES:
        cells, n_meant = _lines_of(path, dialect := Dialect(",", types_gaps=True), encoding)
        labels = _matched(cells, n_rows, path, n_meant if is_whole else len(cells))
        return Table.of([Text(pa.array(labels, pa.string()))], None, dialect)
    if suffix_of(path) == ".xlsx":
        with explained(path):
            table = read_workbook(path, ReadOptions(header=False, skip_lines=0), [], [])
        used = [column.objects() for column in table.columns if column.is_filled().any()]
        if len(used) == 1:  # A sheet does not keep the blank cells at its end.
            return Table.of(
                [cells_of(_matched(used[0], n_rows, path, 0, pads=is_whole))], None, table.dialect
            )
    content = open_content(path, ReadOptions())
    table = (
        content.whole().without_index() if isinstance(content, TableFile) else _as_column(content)
    )
    if table.shape != (n_rows, 1):
        shape = f"{table.shape[0]:,} × {table.shape[1]}"
        raise FewfireError(f"{path} has {shape} labels, but the data has {n_rows:,} rows.")
    return table


def _lines_of(path: Path, dialect: Dialect, encoding: str | None) -> tuple[list[str], int]:
    """Return a text file's cells, and how many come before the empty lines at its end."""
    with explained(path, csv.Error):
        lines = b"".join(decoded(path, dialect, encoding, [])).decode().splitlines()
        records = [next(csv.reader([line]), []) or [""] for line in lines]
    if len(records) == 1:  # All on one line.
        (record,) = records
        records = [[cell] for cell in (record if len(record) > 1 else record[0].split())]
    several = [len(it) > 1 or "\t" in it[0].strip() or ";" in it[0] for it in records]
    cells = [",".join(record).strip() for record in records]
    if several and all(several) and 2 * len(set(cells)) > len(cells):
        raise FewfireError(
            f"{path} must hold one column of labels, but has lines like {cells[-1][:40]!r}."
        )
    # pandas writes a blank label as "", where an editor leaves a line with nothing.
    return cells, len(cells) - len(list(takewhile(lambda line: not line.strip(), lines[::-1])))


def _as_column(content: Any) -> Table:
    array = np.asarray(content)
    columns = (
        array.reshape(-1, 1)
        if sum(size > 1 for size in array.shape) <= 1
        else array.reshape(len(array), -1)
    )
    return Table.of([cells_of(columns[:, 0].tolist())] * columns.shape[1], None, Dialect())


def _matched(
    cells: list[Any], n_rows: int, path: Path, n_meant: int, pads: bool = False
) -> list[Any]:
    """Return the labels less any header, which is judged by what it is, not by how many follow.

    Blank cells after the first ``n_meant`` may be dropped.
    """
    n_used = max(
        (place for place, cell in enumerate(cells, 1) if cell not in ("", None)), default=0
    )
    first = cells[0] if cells else ""
    rest = Counter(cell for cell in cells[1:] if cell not in ("", None))
    is_word = first not in ("", None) and not is_number(first) and first not in rest
    if is_word and n_used <= n_rows == len(cells) and not all(map(is_number, rest)):
        if min(rest.values(), default=0) > 2:
            raise FewfireError(
                f"{path} has a line for each row, but the first, {first!r}, looks like a header. "
                "If it is one, a label is missing; if not, put a header above it."
            )
        is_word = False
    labels = cells[is_word:]
    if pads and first == 0 and len(labels) < n_rows:
        raise FewfireError(
            f"{path} has fewer labels than the data has rows, and the first, 0, may be the header "
            "that pandas writes. Put a word above the labels."
        )
    if max(n_used, n_meant) - is_word > n_rows or (len(labels) < n_rows and not pads):
        raise FewfireError(f"{path} has {len(labels):,} labels, but the data has {n_rows:,} rows.")
    return (labels + [None] * n_rows)[:n_rows]


def split_labels(
    table: Table, place: int, gaps: Sequence[str], markers: list[Any]
) -> tuple[Any, Any]:
    """Return which rows have a label, and those labels. Whole numbers stay whole."""
    labels = pd.Series(values_of(table, place, gaps))
    numbers = pd.to_numeric(pd.Series(markers, dtype=object), errors="coerce").dropna().tolist()
    known = (labels.notna() & ~labels.isin([*markers, *numbers])).to_numpy()
    if not known.any():
        raise FewfireError("Every label is blank.")
    values = labels[known].infer_objects().to_numpy()
    if values.dtype.kind == "f" and (values % 1 == 0).all():
        return known, values.astype(np.int64)
    return known, values.astype(str).astype(object) if values.dtype == object else values
