"""Comma-, semicolon-, tab- and space-separated text. Every line is read, reported or refused."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from fewfire.errors import FewfireError
from fewfire.io.tables.layout import HEAD_RECORDS, Record, find_layout, usual_width
from fewfire.io.tables.numbers import is_number
from fewfire.io.tables.records import TAIL_BYTES, Quotes, are_rows, decoded
from fewfire.io.tables.table import Dialect, Table
from fewfire.io.tables.untyped import Text
from fewfire.settings import ReadOptions

#: In order of preference, where nothing else tells them apart.
SEPARATORS = ("\t", ";", "|", ",", " ")
HEAD_BYTES = 2_000_000
#: At most this many lines of notes may follow a table.
FOOTER_LINES = 30


def read_delimited(
    path: Path, options: ReadOptions, names: list[str], notes: list[str]
) -> Iterator[Table]:
    """Yield the rows in batches. ``names`` are those that the header is expected to have."""
    dialect = Dialect(decimal=options.decimal, types_gaps=True)
    blocks = decoded(path, dialect, options.encoding, notes)
    first = next(blocks, b"")
    if b"\0" in first[:1000]:
        raise FewfireError("it is not text, or is UTF-16 without a mark. Give --encoding=utf-16-le")
    n_skipped = options.skip_lines or 0
    first = first[sum(map(len, first.splitlines(True)[:n_skipped])) :] if n_skipped else first
    head = first[: first.find(b"\n", HEAD_BYTES) + 1 or 2 * HEAD_BYTES].decode(errors="ignore")
    separator = dialect.separator = _given_separator(options) or _separator(head, names)
    dialect.newline = "\r\n" if "\r\n" in head[: head.find("\n") + 1] else "\n"
    records, ends = _head(head, separator)
    layout = find_layout(records, options, names)
    notes += layout.notes(records, separator)
    above = head[: [0, *ends][layout.n_lines]].encode()
    header = layout.names and Text(pa.array(layout.names)).as_arrow().fill_null("").to_pylist()
    quotes = Quotes(separator, layout.width)
    for piece, is_last in quotes.pieces(chain([first[len(above) :]], blocks)):
        piece = _single_spaced(piece) if separator == " " else piece
        arrow, odd = _parsed(piece, separator, layout.width)
        for row in odd:
            if not (
                row.text.startswith("#") or (is_last and _is_footer(row.text, piece, separator))
            ):
                raise FewfireError(
                    f"{_line_of(row.text, path, options)} has {row.actual_columns} cells, not "
                    f"{layout.width}: {row.text[:60]!r}. Correct it, or give --separator or "
                    "--skip-lines"
                )
            notes.append(f"Skipped the line {row.text.strip(separator)[:60]!r}.")
        if quotes.strays:
            notes.append(f"Took stray quotation marks for text, as in {quotes.strays[:40]!r}.")
        yield Table.of(list(map(Text, arrow.columns)), header, dialect)


def _given_separator(options: ReadOptions) -> str | None:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(
        options.separator or "", options.separator
    )
    if separator and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise FewfireError(
            f"the separator must be one character, 'tab' or 'space', not {separator!r}"
        )
    return separator


def _head(text: str, separator: str) -> tuple[list[Record], list[int]]:
    """Return the first records, and where in the text each one ends."""
    stream, records, ends = io.StringIO(text, newline=""), list[Record](), []

    def lines() -> Iterator[str]:
        return (" ".join(line.split()) if separator == " " else line for line in stream)

    while len(records) < HEAD_RECORDS and stream.tell() < len(text):
        start = stream.tell()
        try:
            record = next(csv.reader(lines(), delimiter=separator, skipinitialspace=True))
        except csv.Error:  # An endless cell.
            record = []
        # Quotes that span lines may be strays, which the body will deal with.
        spanned = [line for line in text[start : stream.tell()].splitlines() if line]
        may_be_rows = len(spanned) > (1 if records else 2) and separator in spanned[0]
        # The first may be a header, whose words are over numbers.
        lines_below, width = spanned[not records :], "".join(spanned[:1]).count(separator) + 1
        if not record or (may_be_rows and are_rows(lines_below, separator, width)):
            stream.seek(start)
            record = next(lines()).rstrip("\r\n").split(separator)
        records.append(record)
        ends.append(stream.tell())
    return records, ends


def _separator(text: str, names: list[str]) -> str:
    """Of the separators that split most lines alike, take the one that the header agrees with.

    Between those, take the one that leaves the most cells as numbers.
    """
    merits = {}
    for separator in filter(text.__contains__, SEPARATORS):
        records = [record for record in _head(text, separator)[0] if any(map(str.strip, record))]
        width, share = usual_width(records)
        cells = [cell.strip() for record in records[-20:] for cell in record[:50]]
        n_numbers = sum(map(is_number, cells))
        if separator == " ":  # Any sentence has spaces: only columns of numbers count.
            share *= 0.9 * (4 * n_numbers >= len(cells))
        has_names = bool(names) and any({*names} <= {*map(str.strip, r)} for r in records[:20])
        settles = next(
            (i for i in range(len(records)) if all(len(r) == width for r in records[i : i + 3])), 0
        )
        if width > 1 and share:
            merits[separator] = share, has_names, -settles, n_numbers
    best = max((share for share, *_ in merits.values()), default=0)
    close = {
        separator: rest for separator, (share, *rest) in merits.items() if share >= 0.75 * best
    }
    chosen = max(close, key=close.__getitem__, default=",")
    is_one_column = re.fullmatch(
        r"[^,\d\r\n][^,\r\n]*(?:[\r\n]+-?\d+(?:,\d+)?)+\s*", text[:2000].rstrip("-,")
    )
    return ";" if chosen == "," and is_one_column else chosen


def _single_spaced(data: bytes) -> bytes:
    if b'"' in data:
        return re.sub(rb'(?m)("[^"]*")|^[ \t]+|[ \t]+(?=[ \t\r\n]|\Z)', rb"\1", data)
    return b"\n".join(b" ".join(line.split()) for line in data.splitlines()) + b"\n"


def _parsed(piece: bytes, separator: str, width: int) -> tuple[Any, list[Any]]:
    """Return the rows of the right width, and the first of the others that are not blank."""
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        if row.text.strip(separator + " \t\r\n") and (len(odd) < 1000 or row.text[0] != "#"):
            odd.append(row)
        return "skip" if len(odd) < 2000 else "error"

    names = list(map(str, range(width)))
    # Blocks that fit the cache are parsed faster, but each must hold any one row.
    for block_size in max(2**20, 4096 * width), len(piece) + 1:
        with suppress(pa.ArrowInvalid):
            odd.clear()
            return pyarrow.csv.read_csv(
                pa.BufferReader(piece),
                pyarrow.csv.ReadOptions(column_names=names, block_size=min(block_size, 2**30)),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=b'"' in piece,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            ), odd
    if not odd:
        raise FewfireError("its lines cannot be split into cells")
    return None, odd


def _is_footer(line: str, piece: bytes, separator: str) -> bool:
    """A note is words, near the end, and no line from it on could be a row of data."""
    above, _, below = piece[-TAIL_BYTES - 1000 :].decode(errors="ignore").rpartition(line)
    lines = [text.split(separator) for text in (line + below).splitlines()]

    def may_be_data(cells: list[str]) -> bool:
        is_prose = re.search(r": | .* ", cells[0]) or (
            separator == " " and sum(map(is_number, cells)) <= len(cells) / 3
        )
        return any(is_number(cell.strip(' "')) for cell in cells) and not (
            is_prose and not is_number(cells[0])
        )

    is_apart = re.search(r"\n\s*\n[^\n]*\n?\Z", above[-300:])
    is_words = is_apart or re.search(r"[^\W\d]{3}.*[ :]", line)
    return (
        bool(above and is_words) and len(lines) <= FOOTER_LINES and not any(map(may_be_data, lines))
    )


def _line_of(row: str, path: Path, options: ReadOptions) -> str:
    """Arrow's threads do not count lines, so look for it."""
    n_lines, wanted = 1, re.compile(rb"(?:^|[\r\n])%s(?:[\r\n]|\Z)" % re.escape(row.encode()))
    for block in decoded(path, Dialect(), options.encoding, []):
        end = b"\n" if b"\n" in block else b"\r"
        if found := wanted.search(block):
            return f"line {n_lines + block.count(end, 0, found.start() + 1):,}"
        n_lines += block.count(end)
    return "a line"
