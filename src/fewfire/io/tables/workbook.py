"""Excel workbooks, in and out. Cells keep their types; formulas and formats are not kept."""

import datetime
import io
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from fewfire.errors import FewfireError
from fewfire.io.tables.cells import text_of
from fewfire.io.tables.layout import HEAD_RECORDS, find_layout
from fewfire.io.tables.table import Dialect, Table
from fewfire.io.tables.untyped import cells_of
from fewfire.settings import ReadOptions

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_575, 16_384, 32_767

_NOTES_NAME = re.compile(
    r"(?i)\b(notes?|read ?me|info|about|cover|legend|dictionary|codebook|"
    r"metadata|contents|instructions)\b"
)
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}

Grid = list[list[Any]]


def read_workbook(path: Path, options: ReadOptions, names: list[str], notes: list[str]) -> Table:
    """``names`` are those that the header is expected to have, if any are."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = _chosen_sheet(book, options.sheet or options.variable, notes)
    except CalamineError as error:
        raise FewfireError(f"it is damaged, locked or not a workbook ({error})") from None
    grid = _grid(sheet, notes)[options.skip_lines :]
    records = [[(text_of(cell) or "") for cell in row] for row in grid[:HEAD_RECORDS]]
    layout = find_layout(records, options, names)
    notes += layout.notes(records, " ")
    rows = grid[layout.n_lines :] or [[None] * layout.width]
    columns = [cells_of(_agreeing(column)) for column in zip(*rows, strict=True)]
    dialect = Dialect(decimal=options.decimal, types_gaps=True, is_workbook=True)
    return Table.of(columns, layout.names, dialect)


def _chosen_sheet(book: Any, wanted: str | None, notes: list[str]) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    listed = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    names = [entry.name for entry in listed]
    if wanted and wanted not in names:
        raise FewfireError(f"its sheets are {names}, not {wanted!r}")
    shown = (
        [wanted] if wanted else [it.name for it in listed if it.visible == SheetVisibleEnum.Visible]
    )
    sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in shown]
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise FewfireError(f"it has no rows in the sheets {shown}")
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    chosen = next((sheet for sheet in sheets if not _is_notes(sheet, largest)), largest)
    empty = set(shown) - {sheet.name for sheet in sheets}
    if others := [name for name in names if name != chosen.name and name not in empty]:
        notes.append(
            f"Read only the sheet {chosen.name!r}; {', '.join(map(repr, others))} will not be "
            "carried over. --sheet picks another."
        )
    return chosen


def _is_notes(sheet: Any, largest: Any) -> bool:
    """A sheet of data has a column of numbers or of repeated values, and a few rows of it."""
    columns = [
        [cell for cell in column if cell != ""]
        for column in zip(*sheet.to_python(nrows=200), strict=True)
    ]
    has_data = any(
        len(cells) >= 3
        and (
            sum(isinstance(cell, int | float) for cell in cells) >= 0.7 * len(cells)
            or 2 * len(set(cells)) <= len(cells)
        )
        for cells in columns
    )
    is_slight = sheet.width <= 2 and sheet.height < min(20, largest.height / 5)
    return (
        not has_data or is_slight or bool(sheet is not largest and _NOTES_NAME.search(sheet.name))
    )


def _grid(sheet: Any, notes: list[str]) -> Grid:
    from python_calamine import CellError

    grid: Grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    errors = [
        (r, c)
        for r, row in enumerate(grid)
        for c, cell in enumerate(row)
        if type(cell) is CellError
    ]
    for r, c in errors:
        grid[r][c] = grid[r][c].value
    if errors:
        from xlsxwriter.utility import xl_rowcol_to_cell

        r, c = errors[0]
        notes.append(
            f"{len(errors):,} cell(s) hold an error, such as {grid[r][c]} in "
            f"{xl_rowcol_to_cell(r, c)}."
        )
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        # Text that is alone in its row, and merged across it, is a title or a note.
        if (
            top < len(grid)
            and left < len(grid[top])
            and (left == right or sum(cell is not None for cell in grid[top]) > 1)
        ):
            for row in grid[top : bottom + 1]:
                row[left : right + 1] = [grid[top][left]] * len(row[left : right + 1])
    return [
        [int(x) if type(x) is float and x.is_integer() and abs(x) < 2**53 else x for x in row]
        for row in grid
    ]


def _agreeing(cells: tuple[Any, ...]) -> list[Any]:
    """A time at midnight is read as a bare date."""
    if not any(type(cell) is datetime.datetime for cell in cells):
        return list(cells)
    return [
        datetime.datetime.combine(c, datetime.time()) if type(c) is datetime.date else c
        for c in cells
    ]


def require_sheet_size(n_rows: int, n_columns: int) -> None:
    if n_rows > SHEET_ROWS or n_columns > SHEET_COLUMNS:
        raise FewfireError(
            f"A sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, which is too few. "
            "Write .csv or .parquet."
        )


def require_cells_fit(table: Table) -> None:
    for label, cells in zip(table.labels, table.columns, strict=True):
        lengths = None if cells.form in ("number", "date") else pc.utf8_length(cells.as_text("."))
        if lengths is not None and pc.max(lengths).as_py() > CELL_CHARACTERS:
            raise FewfireError(
                f"Column {label!r} has a cell of over {CELL_CHARACTERS:,} characters, which a "
                "sheet cannot hold. Write .csv or .parquet."
            )


class _Exact(float):
    """XlsxWriter formats a number with 16 digits, and some need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def write_workbook(path: Path, parts: Iterable[Table]) -> None:
    from xlsxwriter import Workbook

    # Built in memory, because XlsxWriter turns a full disk into an error of its own.
    with Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        sheet, n_rows = book.add_worksheet(), 0
        formats = {kind: book.add_format({"num_format": it}) for kind, it in _TIME_FORMATS.items()}
        for table in parts:
            require_sheet_size(n_rows + len(table), table.shape[1])
            require_cells_fit(table)
            first = bool(table.header) + n_rows
            for column, name in enumerate(table.header if table.header and not n_rows else ()):
                sheet.write_string(0, column, name)
            for column, cells in enumerate(table.columns):
                for row, cell in enumerate(cells.objects(), first):
                    _write_cell(sheet, row, column, cell, formats)
            n_rows += len(table)
    path.write_bytes(content.getbuffer())


def _write_cell(sheet: Any, row: int, column: int, cell: Any, formats: dict[type, Any]) -> None:
    if cell is None or cell != cell:
        return
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif isinstance(cell, int | float | Decimal) and _holds_number(cell):
        sheet.write_number(row, column, cell if isinstance(cell, int) else _Exact(cell))
    elif isinstance(cell, tuple(formats)) and _holds_time(cell):
        sheet.write_datetime(
            row, column, cell, next(it for kind, it in formats.items() if isinstance(cell, kind))
        )
    else:
        sheet.write_string(row, column, text_of(cell))


def _holds_number(cell: int | float | Decimal) -> bool:
    """A spreadsheet keeps 15 digits of what is typed."""
    if isinstance(cell, float):
        return math.isfinite(cell)
    return -1e15 < cell < 1e15 and Decimal(f"{float(cell):.15g}") == cell


def _holds_time(cell: Any) -> bool:
    """It knows no zones, nothing before March 1900, and nothing finer than a millisecond."""
    if isinstance(cell, datetime.timedelta):
        return cell >= datetime.timedelta(0) and not cell.microseconds % 1000
    text = cell.isoformat()
    is_early = isinstance(cell, datetime.date) and text < "1900-03"
    return not is_early and bool(re.fullmatch(r"(\d{4}-\d\d-\d\d)?T?([\d:]{8}(\.\d{3}0*)?)?", text))
