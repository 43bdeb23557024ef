"""A text file as pieces of UTF-8 that end where a record does, with every quote made regular."""

import codecs
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fewfire.errors import FewfireError
from fewfire.io.tables.numbers import GAPS, is_number
from fewfire.io.tables.table import Dialect

PIECE_BYTES = 2**23
#: The last piece has at least this much, so that any notes under the table are all in it.
TAIL_BYTES = 2**15
#: A quote that is not closed within this many bytes never is.
LONGEST_CELL = 2**24

#: In order of preference. UTF-16 is recognised only by its byte-order mark.
ENCODINGS = {"utf_16": "UTF-16", "utf_8": "UTF-8", "cp1252": "Windows-1252"}


def decoded(path: Path, dialect: Dialect, given: str | None, notes: list[str]) -> Iterator[bytes]:
    """Yield the file as UTF-8. The first block that is not plain ASCII decides what it was."""
    decoder = None
    with path.open("rb") as file, pa.input_stream(file, compression_of(path)) as stream:
        while block := stream.read(PIECE_BYTES):
            # An even number of bytes that ends in ASCII stops between characters.
            while max(block[-2:]) > 127 and (more := stream.read(2)):
                block += more
            if not decoder and (given or not block.isascii()):
                dialect.encoding = given or _encoding(block)
                decoder = codecs.getincrementaldecoder(dialect.encoding)()
                if not given and dialect.encoding != "utf_8":
                    doubt = "; if it is not, give --encoding" * (dialect.encoding == "cp1252")
                    notes.append(f"Read as {ENCODINGS[dialect.encoding]}{doubt}.")
                text = decoder.decode(block)
                dialect.has_bom = text.startswith("\ufeff") or dialect.encoding == "utf_8_sig"
                yield text.removeprefix("\ufeff").encode()
            else:
                yield decoder.decode(block).encode() if decoder else block
        if decoder:
            decoder.decode(b"", True)


def compression_of(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def _encoding(block: bytes) -> str:
    from charset_normalizer import from_bytes

    found = from_bytes(
        block, steps=1, cp_isolation=[*ENCODINGS], threshold=math.inf, preemptive_behaviour=False
    )
    possible = {name for match in found for name in match.could_be_from_charset}
    for name in ENCODINGS:
        if name in possible:
            return name
    raise FewfireError("it is not text in UTF-8, UTF-16 or Windows-1252. Give --encoding")


def are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether lines that quotes would join are each a row: of one width, and not prose."""
    cells = rf'(?:^|(?<={re.escape(separator)}))"[^"]*"'
    rows = [re.sub(cells, "", line).split(separator) for line in lines]
    if {len(row) for row in rows} != {width}:
        return False
    # A sentence has a space after its commas, and a file has after all or none.
    is_spaced = {cell[0] == " " for row in rows for cell in row[1:] if cell}
    kinds = (
        {
            is_number(cell.strip(' "'))
            for cell in column
            if cell.strip() not in GAPS and '"' not in cell
        }
        for column in zip(*rows, strict=True)
    )
    return len(is_spaced) < 2 and all(len(found) < 2 for found in kinds)


class Quotes:
    """Arrow runs a stray quote on to the next one, over any rows between: mend those first."""

    def __init__(self, separator: str, width: int) -> None:
        self.separator, self.width = separator.encode(), width
        #: The first cell whose quotes were taken for text.
        self.strays = ""
        edge = (rb" \t" if separator == " " else re.escape(self.separator)) + rb"\r\n"
        # These need no second look: a whole cell in quotes on one line; a quote inside a cell.
        close = b'"' if separator == " " else b'" *+'
        whole = rb'(?<![^%s])"(?:[^"\r\n]++|"")*+%s(?![^%s])' % (edge, close, edge)
        self._regular: Any = re.compile(rb'(?:[^"]++|%s|(?<=[^%s ])")*+' % (whole, edge)).match
        self._quoted: Any = re.compile(rb'"(?:[^"]++|"")*+(%s)?' % close).match
        self._cell: Any = re.compile(rb"[^%s]*" % edge).match

    def mended(self, data: bytes, is_last: bool) -> bytes | None:
        """Return lines with regular quotes, or None if they stop inside a cell."""
        parts, done, at = [], 0, 0 if b'"' in data else len(data)
        while (at := self._regular(data, at).end()) < len(data):
            before = at
            while before and data[before - 1] == ord(" ") and self.separator != b" ":
                before -= 1
            if before and data[before - 1] not in self.separator + b"\r\n":
                at += 1  # After a space in the middle of a cell.
                continue
            match = self._quoted(data, at)
            if not match[1] and not is_last and len(data) - at < LONGEST_CELL:
                return None
            parts.append(data[done:before])
            closes = match[1] and self._cell(data, match.end()).end() == match.end()
            if closes and not self._swallows_rows(data, *match.span()):
                done, at = at, match.end()
                continue
            cell = self._cell(data, at)
            if not match[1] and self.separator != b"\t" and not self.strays:
                start = cell[0][:40].decode(errors="ignore")
                raise FewfireError(f"the quotation mark of {start!r} is never closed")
            parts.append(b'"%s"' % cell[0].replace(b'"', b'""'))
            self.strays = self.strays or cell[0].decode()
            done = at = cell.end()
        return b"".join([*parts, data[done:]]) if parts else data

    def _swallows_rows(self, data: bytes, start: int, stop: int) -> bool:
        """Whether each line that the quotes span would be a whole row without them."""
        if not re.search(b"[\r\n]", data[start:stop]) or self.width == 1:
            return False
        end = b"\n" if b"\n" in data[start:stop] else b"\r"
        lines = data[data.rfind(end, 0, start) + 1 : data.find(end, stop) + 1 or None].splitlines()
        texts = [line.decode(errors="ignore") for line in lines if line]
        is_long = len(lines) + self.width > 4
        return is_long and are_rows(texts, self.separator.decode(), self.width)

    def pieces(self, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
        """Yield whole records, and whether they are the last."""
        held: list[Any] = [next(blocks, b"")]
        for block in blocks:
            # Each piece costs some time for every column, so a wide table has longer ones.
            is_due = sum(map(len, held)) >= self.width * PIECE_BYTES / 2000
            cut = block.find(b"\n") + 1 or block.find(b"\r") + 1 if is_due else 0
            if 0 < cut < len(block) - TAIL_BYTES:
                piece = self.mended(b"".join([*held, block[:cut]]), False)
                if piece is not None:
                    yield piece, False
                    held = [memoryview(block)[cut:]]
                    continue
            held.append(block)
        yield self.mended(b"".join(held).rstrip(b"\r\n") + b"\n", True) or b"", True
