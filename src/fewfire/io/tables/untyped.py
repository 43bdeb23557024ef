"""Columns that have no one type: a delimited file's text, and a workbook's mixed cells."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fewfire.io.matrices import Array
from fewfire.io.tables.cells import Cells, Change, Reading, has_any, read_words, text_of
from fewfire.io.tables.guard import RISKY, guarded, would_run
from fewfire.io.tables.numbers import Strings, is_number


@dataclass(eq=False)
class Text(Cells):
    """The cells of a delimited file, which have no types."""

    form = "text"

    def objects(self) -> list[Any]:
        cells = self.array.to_pylist()
        return (
            cells if all(cell and cell[0] != "'" for cell in cells) else self.as_arrow().to_pylist()
        )

    def words(self) -> Strings:
        return pc.utf8_trim_whitespace(self.as_arrow())

    def _read(self, mark: str, gaps: tuple[str, ...]) -> Reading:
        if mark == "." and self.plain is not None:
            return Reading(self.plain, np.zeros(0, int))
        return read_words(pc.utf8_trim_whitespace(self.array), mark, gaps)

    def as_text(self, decimal: str) -> Strings:
        if not has_any(self.array, RISKY) or self.plain is not None:
            return self.array
        is_guarded = pc.starts_with(self.array, "'")
        return pc.if_else(is_guarded, self.array, guarded(self.array))

    def as_arrow(self) -> Any:
        """Return the text without the guard against formulas, and with null for an empty cell."""
        cells = self.array
        if has_any(self.array, b"'") and pc.any(is_quoted := pc.starts_with(cells, "'")).as_py():
            bare = pc.utf8_slice_codeunits(cells, 1)
            cells = pc.if_else(pc.and_(is_quoted, would_run(bare)), bare, cells)
        return pc.if_else(pc.equal(cells, ""), None, cells)

    def _converted(self, change: Change, kind: Any) -> Any:
        return guarded(super()._converted(change, kind))

    def changed(self, change: Change) -> Cells:
        return super().changed(change._replace(keeps_type=True))


@dataclass(eq=False)
class Mixed(Cells):
    """Cells that each have their own type, as in a workbook; ``array`` is one of objects."""

    form, plain = "text", None

    def __getitem__(self, rows: slice | Array) -> Cells:
        return Mixed(self.array[rows])

    def joined(self, others: Sequence[Cells]) -> Cells:
        return Mixed(np.concatenate([part.array for part in (self, *others)]))

    def objects(self) -> list[Any]:
        return list(self.array)

    def distinct(self) -> tuple[list[Any], Array]:
        places: dict[str, int] = {"None": -1}
        codes = np.array(
            [places.setdefault(repr(cell), len(places) - 1) for cell in self.array], int
        )
        firsts = np.unique(codes, return_index=True)
        return list(self.array[firsts[1][firsts[0] >= 0]]), codes

    def words(self) -> Strings:
        return pc.utf8_trim_whitespace(self.as_arrow())

    def _read(self, mark: str, gaps: tuple[str, ...]) -> Reading:
        typed = np.array(
            [not isinstance(cell, str) and is_number(cell) for cell in self.array], bool
        )
        numbers, strays = read_words(pc.if_else(typed, None, self.words()), mark, gaps)
        return Reading(
            np.where(typed, np.where(typed, self.array, 0).astype(float), numbers), strays
        )

    def changed(self, change: Change) -> Cells:
        cells = self.array.copy()
        cells[change.where] = change.values.tolist()
        return cells_of(cells)

    def as_text(self, decimal: str) -> Strings:
        texts = [
            text_of(cell).replace(".", decimal) if isinstance(cell, float) else text_of(cell)
            for cell in self.array
        ]
        return guarded(pa.array(texts, pa.string())).fill_null("")

    def as_arrow(self) -> Any:
        return pa.array(map(text_of, self.array), pa.string())


def cells_of(values: Any) -> Cells:
    """Return Python values as a column, typed if they agree. None is a gap."""
    kinds = {type(value) for value in values} - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return Cells(pa.array(list(values)))
    return Mixed(np.fromiter(values, object, len(values)))
