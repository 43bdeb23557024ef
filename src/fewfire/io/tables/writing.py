"""Writing delimited text. Text stays text: nothing that is written can run as a formula."""

import codecs
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fewfire.errors import FewfireError
from fewfire.io.tables.cells import Cells, chained, has_any
from fewfire.io.tables.numbers import Strings
from fewfire.io.tables.records import compression_of
from fewfire.io.tables.table import Table

#: This many cells are turned into text at a time.
BATCH_CELLS = 500_000


def write_delimited(path: Path, parts: Iterable[Table], is_tsv: bool = False) -> None:
    """Keep the source's encoding, decimal mark and separator, where a spreadsheet would know it."""
    first = next(rest := iter(parts))
    dialect, marks = first.dialect, list(first.dialect.marks.values())
    decimal = "," if dialect.separator and 2 * marks.count(",") > len(marks) else "."
    usual = dialect.separator if dialect.separator in (",", ";") else ";" if decimal == "," else ","
    separator = "\t" if is_tsv else usual

    def texts() -> Iterator[str]:
        yield "\ufeff" * dialect.has_bom
        size = max(1, BATCH_CELLS // len(first.columns))
        if first.header:
            names = _quoted(Cells(pa.array(first.header)).as_text(decimal), separator)
            yield (separator.join(names.to_pylist()) or '""') + dialect.newline
        for table in chain([first], rest):
            yield from (lines(table[i : i + size]) for i in range(0, len(table), size))

    def lines(table: Table) -> str:
        fields = table.each(
            lambda i: _quoted(table.columns[i].as_text(decimal), separator), range(table.shape[1])
        )
        rows = pc.binary_join_element_wise(*fields, separator)
        rows = pc.if_else(pc.equal(rows, ""), '""', rows) if len(fields) == 1 else rows
        return "".join(_joined(it, dialect.newline) for it in chained(rows).chunks if len(it))

    # The source's encoding is known only once a character beyond ASCII has been read.
    encoder_of = cache(lambda name: codecs.getincrementalencoder(name)())
    with path.open("wb") as raw, pa.output_stream(raw, compression_of(path)) as file:
        for text in texts():
            try:
                file.write(encoder_of(dialect.encoding).encode(text))
            except UnicodeEncodeError as error:
                raise FewfireError(
                    f"{text[error.start : error.end]!r} cannot be written in {dialect.encoding}, "
                    "as the input was. Write .xlsx or .parquet."
                ) from None


def _joined(rows: Strings, newline: str) -> str:
    (text,) = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), newline).to_pylist()
    return text + newline


def _quoted(cells: Strings, separator: str) -> Strings:
    if not has_any(cells, f'"\r\n{separator}'.encode()):
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, f'["\r\n{separator}]'), quoted, cells)
