"""Where a table starts, and whether it has a header, judged from its first records."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from fewfire.errors import FewfireError
from fewfire.io.tables.numbers import GAPS, LIKE_A_NUMBER
from fewfire.settings import ReadOptions

Record = list[str]

HEAD_RECORDS = 200

_NUMBER = re.compile(LIKE_A_NUMBER, re.ASCII)
_DATE = re.compile(r"\d+[-/.:]\d+[-/.:]\d+.*")


@dataclass
class Layout:
    #: The records before the header, or before the first row if there is no header.
    n_titles: int
    width: int
    names: list[str] | None

    @property
    def n_lines(self) -> int:
        """The records before the first row of data."""
        return self.n_titles + (self.names is not None)

    def notes(self, records: list[Record], separator: str) -> list[str]:
        titles = [separator.join(_filled(record)) for record in records[: self.n_titles]]
        return [f"Skipped the title line {title[:60]!r}." for title in titles if title]


def usual_width(records: list[Record]) -> tuple[int, float]:
    """Return the commonest number of fields, and the share of the records that have it."""
    widths = Counter(len(record) for record in records if _filled(record))
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    return width, count / max(widths.total(), 1)


def find_layout(records: list[Record], options: ReadOptions, expected: list[str]) -> Layout:
    """A record that has the ``expected`` names is the header, whatever else it looks like."""
    width, _ = usual_width(records)
    header = options.header
    titles_known = options.skip_lines is not None
    if not width:
        raise FewfireError("it has no rows")
    for start, record in enumerate(records[:20] if expected and header is not False else ()):
        if len(record) == width and set(expected) <= set(_stripped(record)):
            return Layout(start, width, _stripped(record))
    start = 0
    while not _filled(records[start]) or (not titles_known and _is_title(records[start:], width)):
        start += 1
    first, rest = _stripped(records[start]), _rows(records[start + 1 :], width)
    if len(first) > width and not any(first[width:]):
        first = first[:width]
    if len(first) == width - 1 and header is not False and not any(map(_is_number, first[:1])):
        # Either every row ends in a separator, or the row names have no heading, as R writes.
        first = ["", *first] if any(row[-1] for row in rest) else [*first, ""]
    if len(first) != width:
        raise FewfireError(
            f"the line that starts {first[0]!r} has {len(first)} cells, but most have {width}. "
            "Correct it, or give --skip-lines if it is a title, or --separator"
        )
    return Layout(
        start, width, first if (is_header(first, rest) if header is None else header) else None
    )


def _is_title(records: list[Record], width: int) -> bool:
    cells = _filled(records[0])
    rows = _rows(records[1:], width)
    if width == 1 or not rows:
        return False
    full = [row for row in rows if len(_filled(row)) > len(cells)]
    header_follows = bool(full) and _has_words_over_numbers(full[0], full[1:])
    fits = len(records[0]) == width
    if cells[0].startswith("#") and (not fits or len(cells) == 1 or header_follows):
        return True
    if len(cells) == 1 and not _is_number(cells[0]):
        return header_follows or not fits or (width > 2 and len(full) == len(rows))
    if header_follows and not fits:
        return len(records[1]) != len(records[0]) or len(cells) <= 2
    sparse = len(cells) <= 2 and (header_follows or not fits) and width > 4
    return sparse and (header_follows or not any(map(_is_number, cells)))


def is_header(first: Record, rest: list[Record]) -> bool:
    numeric = _numeric_columns(first, rest)
    if _has_words_over_numbers(first, rest):
        return True
    if not numeric:
        repeats = any(cell and cell == row[i] for row in rest for i, cell in enumerate(first))
        return not repeats and not any(map(_is_number, first))
    n_counted = next((i for i, cell in enumerate(first) if cell != str(i)), 0)
    if n_counted >= 2 and any(_is_word(first[i]) for i in numeric):
        return True  # Columns that were numbered, and then results.
    named = [i for i in numeric if _is_number(first[i])]
    top, *below = (np.array([_value(row[i]) for i in named]) for row in [first, *rest])
    verdict = _numbers_are_names(top, np.ma.masked_invalid(below)) if len(named) > 1 else False
    if verdict is None or (not verdict and any(_is_word(first[i]) for i in numeric)):
        raise FewfireError(
            f"its first row ({', '.join(first[:4])}, ...) could be names or data. "
            "Give --header or --no-header"
        )
    return verdict


def _numbers_are_names(top: Any, below: Any) -> bool | None:
    """Judge a first row of numbers, such as years, wavelengths or 0, 1, 2. None if in doubt."""
    steps = np.diff(top)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    are_years = ((top % 1 == 0) & (abs(top - 2000) < 100)).all()
    if are_years and np.ma.mean(abs(below - 2000) < 100) < 0.3 ** (3 / len(top)):
        return True
    even = bool(np.allclose(steps, steps[0], rtol=0.05))
    counts = (top[0] in (0, 1) and steps[0] == 1) or 1900 < top[0] < 2100
    like_names = even and (counts or len(top) >= 4)
    rounder = np.ma.mean((top % 1 == 0) & ((below % 1 != 0).mean(0) > 0.5)) > 0.5
    apart = np.ma.mean(abs(top - below.mean(0)) > 6 * below.std(0)) > 0.5
    usual = (np.sign(np.diff(below)) == np.sign(steps[0])).all(1).mean() > 0.2
    if like_names and ((apart and (rounder or len(below) > 5)) or (rounder and not usual)):
        return True
    if like_names and rounder:
        return None
    return None if not usual and len(top) >= (4 if even else 8) else False


def _has_words_over_numbers(first: Record, rest: list[Record]) -> bool:
    numeric = [i for i in _numeric_columns(first, rest) if first[i]]
    return bool(numeric) and 2 * sum(_is_word(first[i]) for i in numeric) > len(numeric)


def _numeric_columns(first: Record, rest: list[Record]) -> list[int]:
    """Dates count as numbers here. A few hundred columns are evidence enough."""
    columns = []
    for index in range(min(len(first), 300)):
        cells = [row[index] for row in rest[:50] if row[index] not in GAPS]
        if 2 * sum(not _is_word(cell) for cell in cells) > len(cells):
            columns.append(index)
    return columns


def _rows(records: list[Record], width: int) -> list[Record]:
    return [_stripped(record) for record in records if len(record) == width and any(record)]


def _stripped(record: Record) -> Record:
    return [cell.strip() for cell in record]


def _filled(record: Record) -> Record:
    return [cell for cell in _stripped(record) if cell]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not _DATE.fullmatch(cell)


def _is_word(cell: str) -> bool:
    return cell not in GAPS and not _NUMBER.fullmatch(cell) and not _DATE.fullmatch(cell)


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
