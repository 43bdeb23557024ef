"""Tables whose files know their cells' types: workbooks and Parquet."""

import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fewfire.errors import FewfireError
from fewfire.io.tables.layout import find_layout
from fewfire.io.tables.table import Table
from fewfire.settings import ReadOptions


def read_parquet(path: Path, options: ReadOptions, keep_empty_rows: bool) -> Table:
    with path.open("rb") as file:
        frame = pd.read_parquet(file)
    if options.transpose:
        has_names = frame.dtypes.iloc[0].kind not in "iuf"
        frame = (frame.set_index(frame.columns[0]) if has_names else frame).T
    is_plain = frame.index.name is None and frame.index.dtype.kind in "iu"
    return Table.of(frame.reset_index(drop=is_plain))


def read_workbook(path: Path, options: ReadOptions, keep_empty_rows: bool) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            if options.variable and options.variable not in book.sheet_names:
                raise FewfireError(f"its sheets are {book.sheet_names}, not {options.variable!r}")
            wanted = [options.variable] if options.variable else book.sheet_names
            sheets = [
                sheet
                for sheet in map(partial(book.get_sheet_by_name, load_merged_cells=False), wanted)
                if sheet.height
            ]
    except CalamineError as error:
        raise ValueError(error) from None
    grid = sheets[0].to_python(skip_empty_area=False)[options.skip_lines :] if sheets else []
    records = [[_text(cell) for cell in row] for row in grid]
    layout = find_layout(records[:200], options.header, options.skip_lines is not None)
    rows = records[layout.n_titles + (layout.names is not None) :] or [[""] * layout.width]
    columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
    table = Table.of_text(columns, layout.names, options, keep_empty_rows)
    titles = [" ".join(record).strip() for record in records[: layout.n_titles]]
    table.notes += [f"Skipped the title line {title[:60]!r}." for title in titles if title]
    if len(sheets) > 1:
        table.notes.append(f"Read only the sheet {sheets[0].name!r}; --variable picks another.")
    dates = {_text(cell): cell for row in grid for cell in row if isinstance(cell, datetime.date)}
    for name, column in table.values.items():
        if dates and column.dtype.kind not in "iuf" and column.dropna().isin(dates).all():
            table.values[name] = pd.to_datetime(column, format="ISO8601")
    return table


def _text(cell: Any) -> str:
    """A workbook holds whole numbers as floats."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell)
