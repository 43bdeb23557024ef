"""Giving a delimited file's columns the types that a workbook or a Parquet file wants."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fewfire.io.tables.cells import Cells
from fewfire.io.tables.numbers import Spelling, is_number, plainly, spelt
from fewfire.io.tables.table import Table
from fewfire.io.tables.untyped import Text

WHOLE, FLOAT, TEXT = pa.int64(), pa.float64(), pa.string()


def fitting_types(
    batches: Iterable[Table], numeric: dict[Any, Spelling], gaps: Collection[str]
) -> dict[int, Any]:
    """Return, for each column of text, the narrowest type that loses nothing of any cell.

    In the columns ``numeric``, which are known to be numbers, spelling counts for nothing: 1.50 is
    1.5, and a marker is a gap. Any other column is numbers only if its spelling would survive.
    """
    types: dict[int, Any] = {}
    for table in batches:
        for place, cells in enumerate(table.columns):
            if isinstance(cells, Text) and types.get(place) != TEXT:
                fits = (
                    _fitting(table, place, numeric[place], gaps)
                    if place in numeric
                    else _exact(cells)
                )
                types[place] = max(fits, types.get(place, WHOLE), key=[WHOLE, FLOAT, TEXT].index)
    return types


def _fitting(table: Table, place: int, saved: Spelling, gaps: Collection[str]) -> Any:
    words = _known(table.columns[place], gaps)
    # A sign, a leading zero or a long run of digits would be lost.
    if pc.any(pc.match_substring_regex(words, r"[$€£¥₹%]|^[-+]?(0\d+|\d{19,})$")).as_py():
        return TEXT
    if plainly(words, WHOLE) is not None:
        return WHOLE
    if pc.any(pc.match_substring_regex(words, r"^[-+]?\d{16,}$")).as_py():  # A float would round.
        return TEXT
    strays = table.numbers(place, table.spelling(place, saved), tuple(gaps))[1]
    return TEXT if len(strays) else FLOAT


def _exact(cells: Cells) -> Any:
    texts = cells.as_arrow()
    for kind in WHOLE, FLOAT:
        numbers = plainly(texts, kind)
        if numbers is None or pc.any(pc.invert(pc.is_finite(numbers))).as_py():
            continue
        bare = pc.replace_substring_regex(texts, r"\.0$", "") if kind == FLOAT else texts
        if pc.all(pc.equal(spelt(numbers, Spelling()), bare)).as_py():
            return kind
    return TEXT


def _known(cells: Cells, gaps: Collection[str]) -> Any:
    words = cells.words()
    marks = [gap for gap in gaps if not is_number(gap)]  # A number such as −99 stays as it is.
    return pc.if_else(pc.is_in(words, pa.array(["", *marks])), None, words)


def typed(
    table: Table, types: dict[int, Any], numeric: dict[Any, Spelling], gaps: Collection[str]
) -> Table:
    columns = list(table.columns)
    for place, kind in types.items():
        if kind == WHOLE:
            columns[place] = Cells(_known(columns[place], gaps).cast(WHOLE))
        elif kind == FLOAT:
            spelling = table.spelling(place, numeric.get(place, Spelling(".")))
            numbers = table.numbers(place, spelling, tuple(gaps))[0]
            columns[place] = Cells(pa.array(numbers, mask=np.isnan(numbers)))
    return replace(table, columns=columns)
