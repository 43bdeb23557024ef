"""Writing tables. Text stays text: nothing that is written can run as a formula."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fewfire.errors import FewfireError
from fewfire.io.tables.numbers import LIKE_A_NUMBER, Text
from fewfire.io.tables.table import Table, spelt

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_575, 16_384, 32_767


def write_delimited(path: Path, parts: Iterable[Table]) -> None:
    """Keep the source's separator and decimal mark, where a spreadsheet would know them."""
    with path.open("wb") as file:
        for index, table in enumerate(parts):
            separator = (
                table.separator if table.separator in ",;" else ";" if table.decimal == "," else ","
            )
            separator = "\t" if path.suffix.lower() == ".tsv" else separator
            if not index and table.marked:
                file.write("\ufeff".encode())
            if not index and table.names:
                names = _field(pa.array(table.names, pa.string()), separator)
                file.write(f"{separator.join(names.to_pylist())}\n".encode())
            columns = [
                spelt(table.values.iloc[:, i], table.decimal) if text is None else text
                for i, text in enumerate(table.text)
            ]
            size = max(1, 2_000_000 // len(columns))
            for start in range(0, len(table.values), size):
                fields = [_field(column[start : start + size], separator) for column in columns]
                lines = pc.binary_join_element_wise(*fields, separator).to_pylist()
                file.write("".join(f"{line or chr(34) * 2}\n" for line in lines).encode())


def _field(cells: Text, separator: str) -> Text:
    if _is_plain_numbers(cells):
        return cells
    runs = pc.and_not(
        pc.match_substring_regex(cells, r"^\s*([=@]|[-+]\s*\S)|^[\t\r]"),
        pc.match_substring_regex(cells, rf"^\s*{LIKE_A_NUMBER}\s*$"),
    )
    cells = pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, f'["\r\n{separator}]'), quoted, cells)


def _is_plain_numbers(cells: Text) -> bool:
    try:
        pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def write_parquet(path: Path, parts: Iterable[Table]) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (
        pa.Table.from_pandas(_typed(part).rename(columns=str), preserve_index=False)
        for part in parts
    )
    first = next(tables)
    with ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def write_workbook(path: Path, parts: Iterable[Table]) -> None:
    tables = list(parts)
    frame, names = pd.concat(map(_typed, tables)), tables[0].names
    longest = max(
        (
            len(cell)
            for cell in frame.select_dtypes(exclude=np.number).to_numpy().flat
            if isinstance(cell, str)
        ),
        default=0,
    )
    if len(frame) > SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS or longest > CELL_CHARACTERS:
        raise FewfireError(
            f"A sheet holds {SHEET_ROWS:,} rows, {SHEET_COLUMNS:,} columns and "
            f"{CELL_CHARACTERS:,} characters a cell, which is too few. Write .csv or .parquet."
        )
    # Built in memory, because XlsxWriter turns a full disk into an error of its own.
    book, options = io.BytesIO(), {"options": {"in_memory": True}}
    with pd.ExcelWriter(book, "xlsxwriter", engine_kwargs=options) as writer:
        sheet = writer.book.add_worksheet("Sheet1")
        sheet.add_write_handler(
            str,
            lambda s, row, col, text, *rest: s.write_string(row, col, text, *rest) if text else 0,
        )
        frame.to_excel(writer, sheet_name="Sheet1", index=False, header=names or False)
    path.write_bytes(book.getbuffer())


def _typed(table: Table) -> pd.DataFrame:
    """Return numbers and dates as such, and other columns as the text that they were."""
    frame = table.values.copy(deep=False)
    for index, (text, dtype) in enumerate(zip(table.text, frame.dtypes, strict=True)):
        if text is not None and dtype.kind not in "biufM":
            cells = pd.Series(text.to_pylist(), frame.index, dtype=object)
            frame.isetitem(index, cells.where(cells != ""))
    return frame
