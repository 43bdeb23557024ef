"""A table's file as a command's data. It is gone through in batches, unless it is held already."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fewfire.data.columns import Columns
from fewfire.data.doubts import unseen_levels
from fewfire.files.content import Content, Work, batch_size, write
from fewfire.io import formats, reading, writing
from fewfire.io.atomic import PathLike
from fewfire.io.formats import suffix_of
from fewfire.io.matrices import Array
from fewfire.io.tables import conversion, workbook
from fewfire.io.tables.cells import Cells
from fewfire.io.tables.source import TableFile
from fewfire.io.tables.table import Table
from fewfire.log import say
from fewfire.machine import hardware, memory
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.settings import ReadOptions

#: The share of the free memory that a table's cells may take in training. Their numbers and
#: the matrix take as much again, twice.
MEMORY_SHARE = 0.2


class TableContent(Content):
    def __init__(self, path: PathLike, options: ReadOptions, model: Model | None) -> None:
        self.file = TableFile(reading.tables_at(path), options, Path(path))
        if model and (layout := model.schema.layout).has_names:
            self.file.expected = [layout.columns[place].name for place in set(layout.learnt)]
        self._sample: tuple[Table, Array, int] | None = None
        self._is_told = False

    def sample(self) -> tuple[Table, Array, int]:
        if not self._sample:
            room = Ranks.join().from_leader(torch.tensor(memory.free_bytes(hardware.CPU)))
            table, _, n_rows = self._sample = self.file.sample(MEMORY_SHARE * int(room))
            self._tell(n_rows, table)
            self.is_whole = not any("empty row" in note for note in self.file.notes)
            if len(table) < n_rows:
                say(f"That is more than memory holds, so {len(table):,} rows were taken at random.")
        table, numbers, n_rows = self._sample
        return table.without_index(), numbers, n_rows

    def require_holds(self, out: PathLike, n_added: int | None) -> None:
        self.sample()
        assert self._sample
        table, _, n_rows = self._sample
        if suffix_of(out) == ".xlsx":
            workbook.require_sheet_size(n_rows, table.shape[1] + (n_added or 0))
            for part in self._tables():
                workbook.require_cells_fit(part)
        elif n_added is None and suffix_of(out) not in formats.WRITTEN_TABLES:
            for place, cells in enumerate((table := table.without_index()).columns):
                is_numbers = (
                    cells.form == "text"
                    and table.holds_numbers(place)
                    and not table.spelling(place).suffix + table.spelling(place).prefix
                )
                if not is_numbers:
                    writing.as_numbers(table.only([place]), out)

    def whole(self, model: Model) -> tuple[Table, Table]:
        if not self._is_held:
            self._sample = (table := self.file.whole()), np.arange(len(table)), len(table)
            self._tell(len(table), table)
        table = next(self._tables())
        return table, self._view(model, table)[0]

    def let_go(self) -> None:
        if self._sample and self._sample[0].dialect.separator and self.file.paths[0].is_file():
            self._sample = None
            pa.default_memory_pool().release_unused()

    def rewrite(self, model: Model, out: PathLike, work: Work, draws: int | None = None) -> None:
        def rewritten(table: Table, draw: int) -> Table:
            (view, places), columns = self._view(model, table), list(table.columns)
            for place, cells in zip(places, work(view).columns, strict=True):
                if place is not None:
                    columns[place] = cells
            table = replace(table, columns=columns)
            if suffix_of(out) not in formats.WRITTEN_TABLES:
                return table.without_index()
            numbers = np.full(len(table), draw + 1)
            return table.beside(writing.named_columns(draw=numbers)) if draws else table

        passes = (self._typed_batches(model, out, 0) for _ in range(draws or 1))
        write(out, (rewritten(table, n) for n, tables in enumerate(passes) for table in tables))

    def annotate(
        self, model: Model, out: PathLike, work: Work, width: int = 0, keeps_learnt: bool = True
    ) -> None:
        def annotated(table: Table) -> Table:
            view, places = self._view(model, table)
            learnt = set() if keeps_learnt else {places[i] for i in _layout(model).learnt}
            return table.only([i for i in range(table.shape[1]) if i not in learnt]).beside(
                work(view)
            )

        write(out, map(annotated, self._typed_batches(model, out, width)))

    def _batches(self, model: Model, width: int) -> Iterator[tuple[Any, Table]]:
        return ((None, self._view(model, table)[0]) for table in self._cut(model, width))

    @property
    def _is_held(self) -> bool:
        return bool(self._sample and len(self._sample[0]) == self._sample[2])

    def _tables(self) -> Iterator[Table]:
        return iter(self._sample[:1]) if self._sample and self._is_held else self.file.batches()

    def _cut(self, model: Model, width: int) -> Iterator[Table]:
        size = batch_size(model, width)
        for table in self._tables():
            if not (self._is_told or table.start):
                say(*unseen_levels(_layout(model), self._view(model, table)[0]))
            # A table that was trained on whole still has its numbers.
            is_whole = len(table) <= size or (self._sample and not width)
            yield from (
                [table] if is_whole else (table[i : i + size] for i in range(0, len(table), size))
            )
        if not self._is_told:
            self._tell(table.start + len(table), table)

    def _typed_batches(self, model: Model, out: PathLike, width: int) -> Iterator[Table]:
        """A typed file must know its columns' types from the start, so that takes a pass."""
        is_text = suffix_of(self.file.paths[0]) not in (".parquet", ".xlsx")
        if not is_text or suffix_of(out) in formats.WRITTEN_TEXTS:
            return self._cut(model, width)
        layout, first = _layout(model), next(self._tables())
        places = self._view(model, first)[1]
        numeric = {places[i]: layout.columns[i].spelling for i in layout.of_kind("number")}
        types = conversion.fitting_types(self._tables(), numeric, layout.gaps)
        return (
            conversion.typed(table, types, numeric, layout.gaps)
            for table in self._cut(model, width)
        )

    def _view(self, model: Model, table: Table) -> tuple[Table, list[int | None]]:
        """Return a file's columns in the model's order. Those not learnt from may be absent."""
        layout = _layout(model)
        places = layout.places_in(table, may_have_label=model.schema.classes is not None)
        columns = [Cells(pa.nulls(len(table))) if i is None else table.columns[i] for i in places]
        labels = [
            column.name if i is None else table.labels[i]
            for column, i in zip(layout.columns, places, strict=True)
        ]
        view = Table(columns, labels, None, table.dialect, table.start, table.indexed_times())
        return view, places

    def _tell(self, n_rows: int, table: Table) -> None:
        self._is_told = True
        header = "" if table.header else ", no header (columns are numbered from 0)"
        say(
            " ".join(
                [f"Read {n_rows:,} rows × {table.shape[1]:,} columns{header}.", *self.file.notes]
            )
        )


def _layout(model: Model) -> Columns:
    layout = model.schema.layout.tabular
    assert isinstance(layout, Columns)
    return layout
