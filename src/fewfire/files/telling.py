"""Telling the user what was made of their data."""

import logging
from typing import Any

from fewfire.data.layout import Layout
from fewfire.machine.ranks import Ranks
from fewfire.model.describing import column_facts, listing


def say(line: str) -> None:
    """Only the leading process speaks."""
    if Ranks.join().leads:
        logging.getLogger("fewfire").info("%s", line)


def say_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts), default=0)
    for title, fact in facts.items():
        say(f"{title:<{width}}  {fact}")


def describe_columns(layout: Layout, rows: Any) -> None:
    """Say how a table's columns are used, and point out what only the user can settle."""
    from fewfire.data.columns import without_markers
    from fewfire.data.kinds import suspected_marker

    say_facts(column_facts(layout.columns))
    places = [index for index, column in enumerate(layout.columns) if column.kind == "number"]
    numbers = rows.iloc[:: len(rows) // 50_000 + 1, places[:500]]  # A sample shows as much.
    markers: dict[float, list[Any]] = {}
    doubts = []
    for name, cells in without_markers(numbers, layout.missing).items():
        values = cells.dropna().astype(float)
        n_values, whole = values.nunique(), (values % 1 == 0).all()
        if (marker := suspected_marker(values)) is not None:
            markers.setdefault(marker, []).append(name)
        elif whole and 1 < n_values <= 10 and name == rows.columns[0]:
            doubts.append(f"{name} has only {n_values} values: if a class, give --ignore={name}.")
        elif whole and values.min() > 1e4 and n_values > max(20, 0.9 * len(values)):
            doubts.append(f"{name} is nearly all different: if an id, give --ignore={name}.")
    for marker, names in markers.items():
        advice = f"if it marks a gap, give --missing={marker:g}."
        say(f"Note: {marker:g} stands apart in {listing(names, 4)}: {advice}")
    for doubt in doubts[:5]:
        say(f"Note: column {doubt}")
