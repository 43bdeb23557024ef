"""Comma-, semicolon-, tab- and space-separated text. Every line is read, reported or refused."""

import codecs
import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from fewfire.errors import FewfireError
from fewfire.io.tables.layout import Record, find_layout, usual_width
from fewfire.io.tables.table import Table
from fewfire.settings import ReadOptions

#: In order of preference: decimal commas make a semicolon's lines look comma-separated too.
SEPARATORS = ("\t", ";", "|", ",", " ")
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]

HEAD_RECORDS = 200
HEAD_CHARACTERS = 2_000_000


def read_delimited(path: Path, options: ReadOptions, keep_empty_rows: bool) -> Table:
    content = path.read_bytes()
    encoding = options.encoding or _encoding(content)
    marked = content.startswith(codecs.BOM_UTF8) or codecs.lookup(encoding).name != "utf-8"
    text = content.decode(encoding).removeprefix("\ufeff")
    del content
    lines = list(islice(io.StringIO(text[:HEAD_CHARACTERS], newline=""), options.skip_lines or 0))
    text = text[sum(map(len, lines)) :]
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(
        options.separator or "", options.separator
    )
    separator = separator or _separator(text)
    if len(separator) != 1:
        raise FewfireError(
            f"the separator must be one character, 'tab' or 'space', not {separator!r}"
        )
    if separator == " ":
        text = _single_spaced(text)
    records, ends = _head(text, separator)
    layout = find_layout(records, options.header, titles_known=options.skip_lines is not None)
    titles = [separator.join(record).strip(separator) for record in records[: layout.n_titles]]
    notes = [f"Skipped the title line {title[:60]!r}." for title in titles if title.strip()]
    first = layout.n_titles + (layout.names is not None)
    start = 0 if keep_empty_rows and not notes and not layout.names else [0, *ends][first]
    columns = _body(text, start, len(lines), separator, layout.width, notes, keep_empty_rows)
    table = Table.of_text(columns, layout.names, options, keep_empty_rows)
    table.separator, table.marked, table.notes = separator, marked, notes + table.notes
    return table


def _encoding(content: bytes) -> str:
    match = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=1).best()
    if match is None:
        raise FewfireError("it is not text in UTF-8, UTF-16 or Windows-1252. Give --encoding")
    return match.encoding


def _head(text: str, separator: str) -> tuple[list[Record], list[int]]:
    """Return the first records, and where in the text each one ends."""
    cut = text.find("\n", HEAD_CHARACTERS)
    stream = io.StringIO(text if cut < 0 else text[: cut + 1], newline="")
    records, ends = [], []
    try:
        for record in islice(
            csv.reader(stream, delimiter=separator, skipinitialspace=True), HEAD_RECORDS
        ):
            records.append(record)
            ends.append(stream.tell())
    except (
        csv.Error
    ):  # An endless cell: this is not the separator, or the body will say what is wrong.
        pass
    return records, ends


def _separator(text: str) -> str:
    """Return the separator that splits the most lines into the same number of cells."""
    head = text[: 2 * HEAD_CHARACTERS]

    def regularity(separator: str) -> float:
        if separator not in head:
            return 0
        records, _ = _head(head, separator)
        if separator == " ":
            records = [[cell for cell in record if cell] for record in records]
        width, share = usual_width(records)
        if separator == " ":  # Any sentence has spaces: only columns of numbers count.
            cells = [cell for record in records[-20:] for cell in record]
            numeric = sum(bool(re.fullmatch(r"[-+.,\deE]*\d", cell)) for cell in cells)
            share *= 0.9 * (4 * numeric >= len(cells))
        return share * (width > 1)

    scores = {separator: regularity(separator) for separator in SEPARATORS}
    best = max(scores.values())
    return next(s for s in SEPARATORS if scores[s] >= 0.9 * best) if best else ","


def _single_spaced(text: str) -> str:
    if '"' in text:
        return re.sub(r'(?m)("[^"]*")|^[ \t]+|[ \t]+(?=[ \t\r\n]|\Z)', r"\1", text)
    return "\n".join(" ".join(line.split()) for line in text.splitlines())


def _body(
    text: str,
    start: int,
    n_skipped: int,
    separator: str,
    width: int,
    notes: list[str],
    keep_empty_rows: bool,
) -> list[Any]:
    strays: list[Any] = []

    def judge(row: Any) -> str:
        content = row.text.strip(separator + " \t\r\n")
        is_footer = separator not in content and text[-2000:].rstrip().endswith(row.text.strip())
        if content.startswith("#") or (is_footer and re.search(r"[^\W\d]{3}.* ", content)):
            notes.append(f"Skipped the line {content[:60]!r}.")
        elif content:
            strays.append(row)
            return "error"
        return "skip"

    body = text[start:]
    if f'{separator} "' in body:  # Arrow would take padded quotes for part of the cell.
        body = re.sub(rf'("[^"]*")|({re.escape(separator)}) +(?=")', r"\1\2", body)
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode() or b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**25),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values='"' in body,
                ignore_empty_lines=not keep_empty_rows,
                invalid_row_handler=judge,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not strays:
            raise
        row = strays[0]
        found = re.compile(rf"(?m)^{re.escape(row.text)}\r?$").search(text, start)
        line = (
            f"line {n_skipped + text.count(chr(10), 0, found.start()) + 1}" if found else "a line"
        )
        raise FewfireError(
            f"{line} has {row.actual_columns} cells, not {width}: {row.text[:60]!r}. "
            "Correct it, or give --separator or --skip-lines"
        ) from None
    if body.count('"') % 2 and any(
        "\n" in column[-1].as_py() for column in table.columns if len(column)
    ):
        raise FewfireError("a quotation mark is never closed, so the last rows run together")
    return list(table.columns)
