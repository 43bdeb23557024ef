"""A table's columns as they were judged in training, and the way to a matrix and back."""

import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fewfire.data.layout import Data, Layout, as_array
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix
from fewfire.io.tables.cells import Change
from fewfire.io.tables.frames import PandasTable
from fewfire.io.tables.numbers import GAPS, Spelling
from fewfire.io.tables.table import Table
from fewfire.log import aligned, briefly, listing

#: Each kind of column, and its title. The first three are learnt from.
KINDS = {
    "number": "Numbers",
    "vector": "Vectors",
    "category": "Categories",
    "id": "Ids, not learnt from",
    "date": "Dates, not learnt from",
    "text": "Free text, not learnt from",
    "other": "Other types, not learnt from",
    "empty": "Empty columns",
    "ignored": "Ignored",
}
_SMALL_TYPES = {np.dtype(name) for name in ("f4", "u1", "u2")}


@dataclass
class Column:
    name: Any
    kind: str
    levels: list[Any] = field(default_factory=list)
    #: The training frequency of each level, and last of the pool.
    shares: list[float] = field(default_factory=list)
    #: The usual markers of a gap that are values here, such as NA among countries.
    literal: list[str] = field(default_factory=list)
    #: A vector's length.
    size: int = 1
    decimal: str | None = None
    prefix: str = ""
    suffix: str = ""

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.decimal, self.prefix, self.suffix)

    def code(self, value: Any) -> int:
        """Return a value's level number. The type that a file gave it makes no difference."""
        if (code := self._codes.get(key_of(value))) is not None:
            return code
        # A spreadsheet turns 01 into 1, and a database TRUE into 1.
        alike = self._by_number.get(number_of(value), [])
        is_retyped = len(alike) == 1 and type(value) is not type(self.levels[alike[0]])
        return alike[0] if is_retyped else len(self.levels)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {key_of(level): code for code, level in enumerate(self.levels)}

    @cached_property
    def _by_number(self) -> dict[float | None, list[int]]:
        found = defaultdict(list)
        for code, level in enumerate(self.levels):
            found[number_of(level)].append(code)
        return {**found, None: []}


def key_of(value: Any) -> str:
    """Return the same text for 1, 1.0 and "1", and for True and "TRUE"."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    text = unicodedata.normalize("NFC", text)
    return (
        text.lower() if text.lower() in ("true", "false") else re.sub(r"^(-?\d+)\.0$", r"\1", text)
    )


def number_of(value: Any) -> float | None:
    with suppress(ValueError):
        return float({"true": "1", "false": "0"}.get(key := key_of(value), key.replace(",", ".")))
    return None


class Columns(Layout):
    """A table's columns in order. In the matrix, the numbers come first, then the categories."""

    def __repr__(self) -> str:
        return "\n".join(aligned(self.facts()))

    def facts(self) -> dict[str, str]:
        names = defaultdict(list)
        for column in self.columns:
            count = {"category": len(column.levels), "vector": column.size}.get(column.kind)
            names[column.kind].append(f"{column.name} ({count})" if count else column.name)
        found = {title: names[kind] for kind, title in KINDS.items()}
        found["Decimal commas"] = [column.name for column in self.columns if column.decimal == ","]
        return {title: listing(items) for title, items in found.items() if items}

    def of_kind(self, *kinds: str) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.kind in kinds]

    @property
    def tabular(self) -> Layout:
        return self

    @property
    def learnt(self) -> list[int]:
        places = self.of_kind("number", "vector") + self.of_kind("category")
        return [place for place in places for _ in range(self.columns[place].size)]

    @property
    def shares(self) -> list[Array]:
        return [np.array(self.columns[index].shares) for index in self.of_kind("category")]

    @cached_property
    def are_all_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @property
    def is_plain(self) -> bool:
        return not self.missing and self.are_all_numbers

    @property
    def input_names(self) -> list[str]:
        names = []
        for column in (self.columns[place] for place in dict.fromkeys(self.learnt)):
            if column.kind == "category":
                names += [f"{column.name} = {level}" for level in [*column.levels, "(other)"]]
            else:
                names += (
                    [f"{column.name}[{i}]" for i in range(column.size)]
                    if column.kind == "vector"
                    else [str(column.name)]
                )
        return names

    @property
    def gaps(self) -> tuple[str, ...]:
        """The texts that mark a missing cell."""
        return *(GAPS if self.default_missing else ("",)), *(str(it).strip() for it in self.missing)

    @property
    def markers(self) -> list[float]:
        """The numbers that do."""
        return [number for number in map(number_of, self.missing) if number is not None]

    def without_markers(self, numbers: Array) -> Array:
        if not self.markers:
            return numbers
        # In float32, −999.9 is another number than in float64.
        markers = np.array(self.markers, numbers.dtype if numbers.dtype.kind == "f" else float)
        return np.where(np.isin(numbers, markers), np.nan, numbers)

    def is_gap(self, value: Any, column: Column) -> bool:
        if value is None or value != value or number_of(value) in self.markers:
            return True
        text = value.strip() if isinstance(value, str) else None
        is_value = text in column.literal or text in column.levels
        return text in self.missing or (text in self.gaps and not is_value)

    def places_in(self, table: Table, may_have_label: bool = False) -> list[int | None]:
        """Return where a file has each column: by name, or by position if either has no header."""
        own = [i for i, label in enumerate(table.labels) if label not in table.dialect.index]
        by_name = {str(label): place for place, label in enumerate(table.labels)}
        if not (self.has_names and table.header):
            if len(own) == self.n_features:
                return list(own)
            if not (may_have_label and not table.header and len(own) == self.n_features + 1):
                raise FewfireError(f"The model needs {self.n_features} columns, not {len(own)}.")
        places = [by_name.get(str(column.name)) for column in self.columns]
        if absent := [
            self.columns[i].name for i in dict.fromkeys(self.learnt) if places[i] is None
        ]:
            raise FewfireError(f"The model needs columns that the data lacks: {some(absent)}.")
        return places

    def matrix(self, X: Data) -> Matrix:
        if self.is_plain and not isinstance(X, Table):
            return super().matrix(X)
        self.require_width(X)
        table, places = as_table(X), self.of_kind("number", "vector")
        if self.names and table.header and table.labels != self.names:
            raise FewfireError(f"The columns must be {some(self.names)}, not {some(table.labels)}.")
        block = table.block(places) if places else None
        parts = (
            table.each(lambda i: self.numbers(table, i), places)
            if block is None
            else [self.without_markers(block)]
        )
        codes = table.each(lambda place: self.codes(table, place), self.of_kind("category"))
        types = {part.dtype for part in parts}
        is_small = (
            len(types) == 1 and types <= _SMALL_TYPES and (not codes or self.of_kind("vector"))
        )
        dtype = np.result_type(*types, *[np.float32] * bool(codes)) if is_small else np.float64
        return _side_by_side([*parts, *codes], dtype)

    def numbers(self, table: Table, place: int, remedies: str = "") -> Array:
        column, cells = self.columns[place], table.columns[place]
        if column.kind == "vector":
            rows = cells.vectors() if cells.form == "list" else None
            rows = (
                np.full((len(cells), column.size), np.nan) if not cells.is_filled().any() else rows
            )
            if rows is None or rows.shape[1] != column.size:
                raise FewfireError(
                    f"Column {column.name!r} must hold lists of {column.size} numbers."
                )
            return self.without_markers(rows)
        values, strays = table.numbers(place, table.spelling(place, column.spelling), self.gaps)
        strays = (
            strays
            if len(strays)
            else np.flatnonzero(np.isinf(values := self.without_markers(values)))
        )
        if len(strays):
            value = str(cells[strays[:1]].objects()[0]).strip()[:80]
            raise FewfireError(
                f"Column {table.labels[place]!r} holds numbers, but row "
                f"{table.start + strays[0] + 1} has {value!r}. "
                f"Correct it, or give --missing={value!r} if it marks a gap{remedies}."
            )
        return values

    def codes(self, table: Table, place: int) -> Array:
        """Return each cell's level number, or NaN for a gap."""
        column, (values, places) = self.columns[place], table.columns[place].distinct()
        codes = [np.nan if self.is_gap(value, column) else column.code(value) for value in values]
        return np.array([*codes, np.nan])[places]

    def like(self, X: Data, matrix: Array, gaps: Array | None = None) -> Any:
        if self.are_all_numbers and not isinstance(X, Table):
            return super().like(X, matrix)
        table, changes = as_table(X), {}
        if self.are_all_numbers and isinstance(table, PandasTable) and gaps is None:
            return table.holding(matrix)
        for place, span in self._spans.items():
            where: Any = np.ones(len(matrix), bool) if gaps is None else gaps[:, span].any(1)
            if where.any():
                column = self.columns[place]
                spelling = (
                    table.spelling(place, column.spelling)
                    if column.kind == "number" and table.dialect.separator
                    else column.spelling
                )
                values = self._values(place, matrix[where, span])
                values = values / 100 if table.holds_shares(place, spelling) else values
                changes[place] = Change(where, values, spelling, gaps is not None)
        result = table.changed(changes)
        return result if isinstance(X, Table) else result.to_numpy()

    def rows(self, matrix: Array) -> Any:
        if self.are_all_numbers:
            return matrix
        spans = sorted(self._spans.items())
        frame = pd.DataFrame(
            {
                i: list(it) if (it := self._values(i, matrix[:, span])).ndim > 1 else it
                for i, span in spans
            }
        )
        return frame.infer_objects().set_axis([self.columns[i].name for i, _ in spans], axis=1)

    def said(self, matrix: Array, place: int) -> list[str]:
        column, values = self.columns[place], self._values(place, matrix[:, self._spans[place]])
        if column.kind == "number":
            texts = (briefly(it).replace(".", column.decimal or ".") for it in values.tolist())
            return [column.prefix + text + column.suffix for text in texts]
        return [str(it) if column.kind == "category" else "…" for it in values]

    def by_column(self, cells: Array) -> Array:
        if self.are_all_numbers:
            return cells
        parts = [np.broadcast_to(np.nan, len(cells))] * self.n_features
        for place, span in self._spans.items():
            parts[place] = cells[:, span].sum(1) if self.columns[place].size > 1 else cells[:, span]
        return _side_by_side(parts, cells.dtype)

    @cached_property
    def _spans(self) -> dict[int, slice]:
        """For each learnt column, its part of the matrix."""
        stops = {place: stop for stop, place in enumerate(self.learnt, 1)}
        return {i: slice(stop - self.columns[i].size, stop) for i, stop in stops.items()}

    def _values(self, place: int, part: Array) -> Array:
        column = self.columns[place]
        if column.kind != "category":
            return part if column.kind == "vector" else part[:, 0]
        return np.array(column.levels, object)[
            part[:, 0].astype(int).clip(max=len(column.levels) - 1)
        ]


def as_table(X: Data) -> Table:
    if isinstance(X, Table):
        return X
    rows = X if isinstance(X, np.ndarray) else as_array(X)
    return PandasTable(pd.DataFrame(rows.reshape(len(rows), -1)))


def _side_by_side(parts: list[Array], dtype: Any) -> Array:
    """Join columns into rows, a stretch that fits the cache at a time."""
    parts = [part.reshape(len(part), -1) for part in parts]
    if len(parts) == 1:
        return parts[0].astype(dtype, copy=False)
    matrix = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), dtype)
    for start in range(0, len(matrix), 4096):
        rows = slice(start, start + 4096)
        np.concatenate([part[rows] for part in parts], 1, matrix[rows], casting="unsafe")
    return matrix


def some(names: list[Any]) -> str:
    return listing(list(map(repr, names)), 8)


def positions(table: Table, labels: list[Any], parameter: str) -> list[int]:
    """Find columns by name, or failing that by position."""
    names, found = [str(name) for name in table.labels], []
    for label in labels:
        if isinstance(label, str) and label in names:
            found.append(names.index(label))
        elif re.fullmatch("-?[0-9]+", str(label)) and -len(names) <= int(label) < len(names):
            found.append(int(label) % len(names))
        else:
            raise FewfireError(
                f"{parameter} names the column {label!r}, but the columns are {some(names)}."
            )
    return found
