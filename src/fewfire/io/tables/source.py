"""A table in a file, or in a folder of parts, which can be gone through a batch at a time."""

import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fewfire.errors import FewfireError
from fewfire.io.formats import explained, suffix_of
from fewfire.io.matrices import Array
from fewfire.io.tables import edges
from fewfire.io.tables.cells import Cells, text_of
from fewfire.io.tables.delimited import read_delimited
from fewfire.io.tables.layout import is_header
from fewfire.io.tables.parquet import common_types, read_parquet
from fewfire.io.tables.table import Table
from fewfire.io.tables.untyped import Text, cells_of
from fewfire.io.tables.workbook import read_workbook
from fewfire.settings import ReadOptions


@dataclass
class TableFile:
    paths: list[Path]
    options: ReadOptions
    #: What the user named: the file, its folder or a glob.
    named: Path
    #: Names that the header is expected to have, because a model was trained on them.
    expected: list[str] = field(default_factory=list)
    #: What was left out or assumed, to tell the user. It is complete after a pass.
    notes: list[str] = field(default_factory=list)

    def batches(self) -> Iterator[Table]:
        first, start = None, 0
        self.notes = []
        for path in self.paths:
            for table in self._own_batches(path):
                first = table if first is None else first
                if len(table):
                    yield replace(self._conformed(table, first, path), start=start)
                    start += len(table)
        self.notes = list(dict.fromkeys(self.notes))
        if not start:
            raise FewfireError(f"Cannot read {self.paths[0]}: it has no rows of data.")

    def whole(self) -> Table:
        first, *rest = self.batches()
        return first.joined(rest)

    def sample(self, most_bytes: float) -> tuple[Table, Array, int]:
        """Return all rows, or a random share that fits; their numbers; and how many there are."""
        random, share, n_rows = np.random.default_rng(0), 1.0, 0
        held: list[tuple[Table, Array]] = []
        for table in self.batches():
            held.append(_thinned(table, np.arange(n_rows, n_rows + len(table)), share, random))
            n_rows += len(table)
            while sum(cells.nbytes for part, _ in held for cells in part.columns) > most_bytes:
                share, held = share / 2, [_thinned(*part, 0.5, random) for part in held]
        (first, *rest), numbers = zip(*held, strict=True)
        return first.joined(rest), np.concatenate(numbers), n_rows

    def _own_batches(self, path: Path) -> Iterator[Table]:
        suffix, options, notes = suffix_of(path), self.options, self.notes
        with explained(path, pa.ArrowException, OSError, zlib.error):
            if suffix == ".parquet":
                batches = read_parquet(path, self._types)
            elif suffix == ".xlsx":
                sheet = read_workbook(path, options, self.expected, notes)
                batches = edges.trimmed(lambda: iter([sheet]), notes)
            else:
                batches = edges.trimmed(
                    partial(read_delimited, path, options, self.expected, notes), notes
                )
            if options.transpose:
                first, *rest = batches
                batches = iter([_transposed(first.joined(rest).without_index(), options.header)])
            yield from (self._with_partitions(table, path) for table in batches)

    def _with_partitions(self, table: Table, path: Path) -> Table:
        """Spark and Arrow keep a column's value in a folder's name, such as ``year=2024``."""
        added = {}
        for name, texts in self._partitions.items():
            if name not in table.labels:
                added[name] = Cells(pa.repeat(texts[self.paths.index(path)], len(table)))
        return table.beside(added) if added else table

    @cached_property
    def _partitions(self) -> dict[str, Any]:
        root = (
            self.named
            if self.named.is_dir()
            else os.path.commonpath([p.parent for p in self.paths])
        )
        found = [
            dict(re.findall(r"([^/=]+)=([^/]*)", path.parent.relative_to(root).as_posix()))
            for path in self.paths
        ]
        columns = {}
        for name in found[0]:
            texts = [
                unquote(own.get(name, "")).replace("__HIVE_DEFAULT_PARTITION__", "") or None
                for own in found
            ]
            are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts if text)
            columns[name] = pa.array(texts, pa.string()).cast(
                pa.int64() if are_whole else pa.string()
            )
        return columns

    def _conformed(self, table: Table, first: Table, path: Path) -> Table:
        """Return a part with the first one's order of columns and dialect."""
        if table.dialect is first.dialect:
            return table
        if sorted(map(str, table.labels)) != sorted(map(str, first.labels)):
            raise FewfireError(
                f"The parts differ: {self.paths[0].name} has the columns {first.labels[:20]}, and "
                f"{path.name} has {table.labels[:20]}."
            )
        table = table.only([table.labels.index(label) for label in first.labels])
        return replace(first, columns=table.columns)

    @cached_property
    def _types(self) -> dict[str, Any]:
        return common_types(self.paths) if len(self.paths) > 1 else {}


def _thinned(
    table: Table, numbers: Array, share: float, random: np.random.Generator
) -> tuple[Table, Array]:
    if share == 1:
        return table, numbers
    kept = np.flatnonzero(random.random(len(table)) < share)
    return table[kept], numbers[kept]


def _transposed(table: Table, header: bool | None) -> Table:
    rows = [cells.objects() for cells in table.columns]
    is_text = isinstance(table.columns[0], Text)
    if table.header and table.dialect.types_gaps:
        rows = [[name, *row] for name, row in zip(table.header, rows, strict=True)]
    records = [[text_of(cell) or "" for cell in row] for row in rows[:50]]
    if header is None:
        header = (
            is_header(records[0], records[1:])
            if table.dialect.types_gaps
            else table.columns[0].form == "text"
        )
    columns = [cells_of(column) for column in zip(*rows[header:], strict=True)]
    columns = [Text(cells.as_text(".")) for cells in columns] if is_text else columns
    return Table.of(
        columns,
        [name.strip() for name in records[0]] if header else None,
        replace(table.dialect, metadata={}, index=[]),
    )
