"""What only the user can settle about a table, as notes that say how."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from fewfire.data.columns import Columns
from fewfire.io.matrices import Array
from fewfire.io.tables.table import Table
from fewfire.log import listing

SAMPLE_ROWS = 50_000


def doubts(layout: Columns, table: Table) -> Iterator[str]:
    markers, notes = defaultdict(list), []
    for place in layout.of_kind("number")[:500]:
        values = layout.numbers(table, place)[:: len(table) // SAMPLE_ROWS + 1]
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        name = str(layout.columns[place].name)
        whole = bool(len(distinct)) and (distinct % 1 == 0).all()
        if (marker := _suspected_marker(distinct.astype(float), counts)) is not None:
            markers[marker].append(name)
        elif whole and 1 < len(distinct) <= 10 and place == 0:
            notes.append(
                f"{name} has only {len(distinct)} values: if a class, give "
                f"--ignore={shlex.quote(name)}."
            )
        elif whole and distinct[0] > 1e4 and len(distinct) > max(20, 0.98 * counts.sum()):
            notes.append(
                f"{name} is nearly all different: if an id, give --ignore={shlex.quote(name)}."
            )
    for marker, names in markers.items():
        advice = f"if it marks a gap, give --missing={marker}."
        yield f"Note: {marker} stands apart in {listing(names, 4)}: {advice}"
    if names := [column.name for column in layout.columns if "NA" in column.levels]:
        yield f"Note: NA is a level of {listing(names, 4)}: if it marks a gap, give --missing=NA."
    yield from (f"Note: column {note}" for note in notes[:5])


def unseen_levels(layout: Columns, table: Table) -> Iterator[str]:
    """Point out categories whose cells in a later file are mostly not the levels of training."""
    for place in layout.of_kind("category"):
        column = layout.columns[place]
        unseen = np.flatnonzero(layout.codes(table, place) == len(column.levels))
        if len(unseen) > max(5, (column.shares[-1] + 0.25) * len(table)):
            example = table.columns[place][unseen[:1]].objects()[0]
            share = f"{len(unseen) / len(table):.0%} of {column.name}"
            yield f"Note: {share} is unknown to the model, such as {example!r}."


def _suspected_marker(values: Array, counts: Array) -> int | None:
    """Return an extreme, repeated, round value that looks like a stand-in for "missing"."""
    for end, neighbour, far in ((0, 1, -1), (-1, -2, 0)) if len(values) >= 10 else ():
        gap, rest = abs(values[end] - values[neighbour]), abs(values[far] - values[neighbour])
        alone_below_zero = values[end] < 0 <= values[neighbour]
        if values[end] % 1 == 0 and counts[end] >= 3 and (gap > rest or alone_below_zero):
            return int(values[end])
    return None
