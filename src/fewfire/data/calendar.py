"""Columns that each hold one part of a date or of a time of day."""

import re
from typing import Any

import numpy as np

from fewfire.data.layout import Layout
from fewfire.data.timeline import DAY
from fewfire.io.matrices import Array

#: Each part's usual names, and its least and greatest values.
PARTS = {
    "year": ("year|yr", 1800, 2200),
    "month": ("month|mnth", 1, 12),
    "day": ("day|day[ _]?of[ _]?month", 1, 31),
    "hour": ("hour|hr", 0, 24),
    "minute": ("minute", 0, 59),
    "other": ("year|yr|quarter|week|(week_?)?day|(day|week)[ _]?of[ _]?(week|year)", 0, 366),
}
_SECONDS = {"day": DAY, "hour": 3600, "minute": 60}


def named_as_parts(layout: Layout, *kinds: str) -> list[tuple[int, str]]:
    """Return the columns of these kinds that are named as a part, each with that part."""
    return [
        (place, part)
        for place, column in enumerate(layout.columns)
        for part, (names, *_) in PARTS.items()
        if column.kind in kinds and re.fullmatch(names, str(column.name), re.IGNORECASE)
    ]


def numbered_parts(layout: Any, table: Any) -> dict[int, str]:
    """Return those that also hold what the part can be: HR may be a heart rate."""
    found: dict[int, str] = {}
    for place, part in named_as_parts(layout, "number"):
        values, (_, least, most) = layout.numbers(table, place), PARTS[part]
        if ((values % 1 == 0) & (values >= least) & (values <= most) | np.isnan(values)).all():
            found.setdefault(place, part)
    return found


def seconds_in(parts: dict[str, Array]) -> Array:
    """Return the seconds since 1970, or without a year since midnight."""
    seconds: Any = sum(parts[it] * unit for it, unit in _SECONDS.items() if it in parts)
    if "year" not in parts:
        return seconds
    months = (parts["year"] - 1970) * 12 + parts["month"] - 1
    starts = np.nan_to_num(months).astype(int).astype("M8[M]").astype("M8[s]").astype(float)
    return np.where(np.isnan(months), np.nan, starts - DAY + seconds)
