"""What a file that people edit has around its table: empty rows and columns, notes and totals."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fewfire.io.matrices import Array
from fewfire.io.tables.cells import text_of
from fewfire.io.tables.delimited import FOOTER_LINES
from fewfire.io.tables.numbers import GAPS, is_number
from fewfire.io.tables.table import Table

Passes = Callable[[], Iterator[Table]]

_TOTAL = re.compile(
    r"(?i)\W*((grand|sub|overall)\W?)?(total\w{0,2}|totaal|sum|summe|suma|gesamt|all|average|mean)\b.{0,20}"
)
_NOTE = re.compile(
    r"(?i)(sources?|notes?|data|exported|generated|copyright)\b.|[*#©†]|\(?\d\) |.*\w: \w"
)


def trimmed(passes: Passes, notes: list[str]) -> Iterator[Table]:
    """Yield only the table's own rows and columns, and note all that is left out."""
    batches = passes()
    held = next(batches)
    kept, n_empty = _columns_in_use(held, passes), 0
    if len(kept) < len(held.labels):
        notes.append(f"Left out {len(held.labels) - len(kept)} empty column(s).")

    def own(table: Table) -> Table:
        nonlocal n_empty
        used = _rows_in_use(table) | (len(table.columns) == 1)  # There, it is a gap.
        n_empty += int((~used).sum())
        table = table if used.all() else table[np.flatnonzero(used)]
        columns, header = table.only(kept).columns, table.header and [table.header[i] for i in kept]
        return Table.of(columns, header, table.dialect)

    for following in batches:
        yield own(held[:-FOOTER_LINES])
        held = held[-FOOTER_LINES:].joined([following])
    end = _end_of_data(held, notes)
    n_empty += int((~_rows_in_use(held[end:])).sum())
    for start in end - 2, end - 1:  # The totals may have their means below them.
        if all(_is_total(held, i, passes, len(held) - start, i - start) for i in range(start, end)):
            lines = [_as_line(held, i) for i in range(start, end)]
            notes += [f"Left out the row of totals, {line!r}." for line in lines]
            end = start
            break
    last = own(held[:end])
    if n_empty:
        notes.append(f"Left out {n_empty:,} empty row(s).")
    yield last


def _columns_in_use(first: Table, passes: Passes) -> list[int]:
    """Without a header, an empty column between others stays, so that positions hold."""
    places = range(len(first.labels))
    empty = [i for i in places if not (first.header and first.header[i])]
    empty = [i for i in empty if not first.columns[i][:16].is_filled().any()]
    for table in passes() if empty else ():
        if not (empty := [i for i in empty if not table.columns[i].is_filled().any()]):
            break
    kept = sorted(set(places) - set(empty))
    return kept if first.header else list(range(kept[0], kept[-1] + 1) if kept else places)


def _rows_in_use(table: Table) -> Array:
    used = np.zeros(len(table), bool)
    for cells in table.columns:
        if used.all():
            break
        used |= cells.is_filled()
    return used


def _row(table: Table, index: int) -> dict[int, Any]:
    cells = {i: column[index : index + 1].sample(1) for i, column in enumerate(table.columns[:300])}
    return {i: values[0] for i, values in cells.items() if values}


def _as_line(table: Table, index: int) -> str:
    return ", ".join(map(text_of, _row(table, index).values()))[:60]


def _end_of_data(table: Table, notes: list[str]) -> int:
    """Return where the notes and empty rows under a table begin."""
    used, end, found = _rows_in_use(table), len(table), []
    for index in np.flatnonzero(used)[::-1][:FOOTER_LINES].tolist():
        end = index + 1
        if len(table.labels) == 1 or not _is_note(table, index, used):
            break
        found.append(f"Skipped the line {_as_line(table, index)!r}.")
        end = index
    notes += found[::-1]
    return end


def _is_note(table: Table, index: int, used: Array) -> bool:
    """A note is a cell or two of words, which are set apart, or unlike the cells above them."""
    cells = _row(table, index)
    place, text = next(iter(cells.items()), (0, None))
    if not isinstance(text, str) or is_number(text) or text in GAPS or len(cells) > 2 or not index:
        return False
    above = table[max(index - 200, 0) : index]
    full = above[
        np.flatnonzero(sum(c.is_filled().astype(int) for c in above.columns[:20]) > len(cells))
    ]
    values = [str(value) for value in full.columns[place].sample(200)]
    if not values or text in values:
        return False
    blanks = np.flatnonzero(~used[max(index - FOOTER_LINES, 0) : index])
    is_apart = len(blanks) > 0 and blanks[-1] >= min(index, FOOTER_LINES) - 6 and len(blanks) < 6
    is_marked = _NOTE.match(text) and not any(map(_NOTE.match, values))
    if len(cells) == 2:
        return bool(text.endswith(":") or (is_apart and is_marked))
    # A name can have four words.
    is_longer = len(text.split()) > max(4, 1 + max(len(value.split()) for value in values))
    return bool(is_apart or is_marked or is_longer or all(map(is_number, values)))


def _is_total(table: Table, index: int, passes: Passes, n_from_end: int, n_above: int) -> bool:
    """Whether a row is called a total, or has no name, and its numbers add up those of the body.

    The body is all but the last ``n_from_end`` rows, of which ``n_above`` precede this one.
    """
    cells = _row(table, index) if index >= 2 else {}
    words = [cell for cell in cells.values() if not is_number(cell) and cell not in (*GAPS, "-")]
    is_named = bool(words) and all(_TOTAL.fullmatch(str(word)) for word in words)
    if not is_named and (words or 0 in cells or index < 5):
        return False
    places = [i for i, cell in cells.items() if is_number(cell)]
    sums, counts, tail = np.zeros(len(places)), np.zeros(len(places)), np.zeros((0, len(places)))
    for batch in passes() if places else ():
        readings = [
            batch.columns[i].numbers(batch.spelling(i).decimal or ".", GAPS) for i in places
        ]
        block = np.vstack([tail, np.column_stack([reading.numbers for reading in readings])])
        body, tail = block[:-n_from_end], block[-n_from_end:]
        sums, counts = sums + np.nansum(body, 0), counts + (~np.isnan(body)).sum(0)
    if not places:
        return False
    # The parts and the total may each have been rounded. A column may show its mean instead.
    steps = np.array(
        [10.0 ** -len("".join(re.findall(r"[.,](\d+)\D*$", str(cells[i])))) for i in places]
    )
    slack = np.minimum(steps * (0.5 + np.sqrt(counts) / 2), 0.02 * abs(sums)) + 1e-9 * abs(sums)
    is_sum = abs(tail[n_above] - sums) <= slack
    is_mean = abs(tail[n_above] - sums / counts.clip(1)) <= steps / 2 + 1e-9 * abs(sums)
    return bool((is_sum | is_mean).all() and (is_sum & (sums != 0)).sum() >= 2 - is_named - n_above)
