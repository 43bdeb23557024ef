"""A table's values, together with the text that they were read from."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewfire.errors import FewfireError
from fewfire.io.tables.layout import is_header
from fewfire.io.tables.numbers import Text, parse_columns
from fewfire.settings import ReadOptions

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass
class Table:
    values: pd.DataFrame
    #: Each column's cells as the file had them, or None where they were not text.
    text: list[Text | None]
    #: The header as the file had it, or None. In ``values`` the names are made unique.
    names: list[str] | None
    separator: str = ","
    decimal: str = "."
    #: Whether spreadsheets need a byte-order mark to read it back as they read the source.
    marked: bool = False
    #: What was skipped in reading, to tell the user.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, values: pd.DataFrame) -> Self:
        return cls(values, [None] * values.shape[1], [str(name) for name in values.columns])

    @classmethod
    def of_text(
        cls,
        columns: list[Text],
        names: list[str] | None,
        options: ReadOptions,
        keep_empty_rows: bool,
    ) -> Self:
        """Make a table from columns of text, less its empty rows and its nameless empty columns."""
        used = np.zeros(len(columns[0]), bool)
        kept = []
        for index, column in enumerate(columns):
            # Once every row is known to be in use, a column's first cells usually settle it.
            part = column[:16] if used.all() and _filled(column[:16]).any() else column
            filled = _filled(part)
            used[: len(filled)] |= filled
            if filled.any() or (names and names[index]):
                kept.append(index)
        if not used.any():
            raise FewfireError("it has no rows of data")
        notes = [f"Left out {len(columns) - len(kept)} empty column(s)."] * (
            len(kept) < len(columns)
        )
        columns, names = [columns[i] for i in kept], names and [names[i] for i in kept]
        if not used.all() and not keep_empty_rows:
            notes.append(f"Left out {(~used).sum()} empty row(s).")
            columns = [pc.filter(column, pa.array(used)) for column in columns]
        last = [cell for column in columns[:3] if (cell := column[-1].as_py().strip())]
        if (
            len(columns) > 1
            and last
            and _TOTAL.fullmatch(last[0])
            and _is_unique(last[0], columns[:3])
        ):
            notes.append(f"Left out the last row, {last[0]!r}.")
            columns = [column[:-1] for column in columns]
        if options.transpose:
            columns, names = _transposed(columns, names, options.header)
        labels = _unique(names) if names else list(range(len(columns)))
        parsed, decimal = parse_columns(columns, labels, options.decimal)
        arrays = [part if isinstance(part, np.ndarray) else part.to_pandas() for part in parsed]
        values = pd.DataFrame(dict(zip(labels, arrays, strict=True)))
        return cls(values, list(columns), names, decimal=decimal, notes=notes)

    def with_cells(self, new: pd.DataFrame, where: dict[Any, Any]) -> Self:
        """Take from ``new`` the cells that ``where`` marks with True, column by column."""
        values, text = self.values.copy(), list(self.text)
        for name, changed in where.items():
            index = values.columns.get_loc(name)
            values[name] = (
                new[name].where(changed, values[name]) if not changed.all() else new[name]
            )
            if (old := text[index]) is not None:
                text[index] = pc.if_else(pa.array(changed), spelt(new[name], self.decimal), old)
        return replace(self, values=values, text=text)

    def with_columns(self, added: pd.DataFrame) -> Self:
        names = [*(self.names or map(str, self.values.columns)), *map(str, added.columns)]
        values = pd.concat([self.values, added.set_axis(self.values.index)], axis=1)
        labels = _unique(names)
        names[self.values.shape[1] :] = labels[self.values.shape[1] :]
        return replace(
            self,
            values=values.set_axis(labels, axis=1),
            text=self.text + [None] * added.shape[1],
            names=names,
        )

    def only(self, labels: list[Any]) -> Self:
        places = [self.values.columns.get_loc(label) for label in labels]
        names = [self.names[place] if self.names else str(place) for place in places]
        return replace(
            self, values=self.values[labels], text=[self.text[i] for i in places], names=names
        )


def spelt(cells: pd.Series, decimal: str) -> Text:
    """Return values as text, with nothing for a gap."""
    if cells.dtype.kind in "iuf":
        text = pc.cast(pa.array(cells, from_pandas=True), pa.string())
        return pc.fill_null(pc.replace_substring(text, ".", ",") if decimal == "," else text, "")
    return pa.array(cells.astype(str).where(cells.notna(), "").tolist(), pa.string())


def _filled(column: Text) -> Any:
    return pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy(zero_copy_only=False)


def _is_unique(cell: str, columns: list[Text]) -> bool:
    return sum(pc.sum(pc.equal(column, cell)).as_py() for column in columns) <= 1


def _unique(names: list[str]) -> list[Any]:
    labels: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for name in names:
        label = name
        while label in labels:
            repeats[name] += 1
            label = f"{name}.{repeats[name]}"
        labels[label] = None
    return list(labels)


def _transposed(
    columns: list[Text], names: list[str] | None, header: bool | None
) -> tuple[list[Text], list[str] | None]:
    rows = [column.to_pylist() for column in columns]
    rows = [[name, *row] for name, row in zip(names, rows, strict=True)] if names else rows
    named = is_header(rows[0], rows[1:50]) if header is None else header
    cells = [pa.array(column, pa.string()) for column in zip(*rows[named:], strict=True)]
    return cells, [name.strip() for name in rows[0]] if named else None
