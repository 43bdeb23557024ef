"""Which columns say when each row was, and of which machine."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fewfire.data import calendar
from fewfire.data.layout import Data, Layout
from fewfire.data.timeline import DAY, ORDERED, Timeline
from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.matrices import Array, Tabular
from fewfire.log import listing
from fewfire.settings import DetectorSettings

#: In place of a column's position: the index of a DataFrame or of its Parquet file.
INDEX = -1
#: The formats of times that are numbers: since 1970 in so many to a second, or of no known unit.
EPOCHS, PLAIN = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}, "number"
#: Or a spreadsheet's days, of which 1970 began with this one.
SERIAL, SERIAL_1970 = "serial", 25_569
_TIME_NAME = re.compile(
    r"(?i)(t|ts|(unix_?|date_?)?time(_?stamp)?|date|epoch|sec(ond)?s)(\W.*|_.?s)?"
)


@dataclass
class Clock:
    #: The column of times, or those that add up to them; and their formats, or their parts.
    places: list[int] = field(default_factory=list)
    forms: list[str] = field(default_factory=list)
    #: The column that tells machines apart.
    group: int | None = None

    @classmethod
    def infer(cls, layout: Layout, X: Data, s: DetectorSettings) -> Self:
        clock = cls()
        if not (isinstance(X, Tabular) or {s.time, s.group} - {"auto", None}):
            return clock
        from fewfire.data.columns import as_table, positions

        table, layout = as_table(X), layout.tabular
        if s.time == "auto":
            clock.places, clock.forms = _found(layout, table)
            if s.window:
                clock._add_parts(layout, table)
            dates = [i for i, it in enumerate(layout.columns) if it.kind == "date"]
            for place in dates[:1] if s.window and not clock.places else ():
                raise FewfireError(
                    f"The times in column {table.labels[place]!r} cannot be read. Write them as "
                    "2026-03-02 09:15:00, or give --time=none to take the rows in their order."
                )
        elif s.time is not None:
            clock.places = positions(table, [s.time], "time")
            if not (form := _form(layout, table, *clock.places)):
                raise FewfireError(f"time names the column {s.time!r}, which holds no times.")
            clock.forms = [form]
        if s.group not in ("auto", None):
            (clock.group,) = positions(table, [s.group], "group")
        elif s.group and clock.places:
            clock.group = _separating(layout, table, clock)
        return clock

    def _add_parts(self, layout: Any, table: Any) -> None:
        """Take a date from year, month and day, and give a bare date any hour and minute."""
        places = {part: it for it, part in calendar.numbered_parts(layout, table).items()}
        if not self.places and {"year", "month", "day"} <= places.keys():
            wanted = ["year", "month", "day"]
        elif len(self.places) == 1 and "hour" in places and _are_days(layout, table, self):
            wanted = []
        else:
            return
        wanted += [it for it in ("hour", "minute") if it in places and "hour" in places]
        self.places, self.forms = self.places + [places[it] for it in wanted], self.forms + wanted

    def facts(self, layout: Layout) -> dict[str, str]:
        names = [
            "the index" if it == INDEX else str(layout.labels[it]) or f"column {it}"
            for it in self.places
        ]
        names = [
            f"{it} ({form})" if "%" in form else it
            for it, form in zip(names, self.forms, strict=True)
        ]
        found = {"Time": " and ".join(names) or "the order of the rows"}
        parts = dict(calendar.named_as_parts(layout, "date"))
        if others := [layout.labels[it] for it in parts if it not in self.places]:
            found["Calendar"] = f"{listing(others)}, not learnt from"
        if self.group is not None:
            found["Machines"] = f"by {layout.labels[self.group]}"
        return found

    def read(self, layout: Layout, X: Data, is_strict: bool = True) -> Timeline:
        """If the rows have no times at all, their order is taken for their order in time.

        Unless it ``is_strict``, a time that cannot be read is a gap, and gaps pass in silence.
        """
        line = Timeline.counted(X.shape[0])
        if not self.places and self.group is None:
            return line
        from fewfire.data.columns import as_table, key_of

        table, layout = as_table(X), layout.tabular
        if self.group is not None:
            values, places = table.columns[self.group].distinct()
            keys = ["" if it is None or it != it else key_of(it) for it in [*values, None]]
            names, numbers = np.unique(keys, return_inverse=True)
            used, groups = np.unique(numbers[places], return_inverse=True)
            line.groups, line.names = groups.astype(np.int32), names[used].tolist()
        if not self.places:
            return line
        times, local = _times(layout, table, self, is_strict)
        if (is_gap := np.isnan(times)).all():
            return line
        if n_missing := int(is_gap.sum()):
            message = f"{n_missing:,} of the rows have no time, the first being row "
            message += f"{is_gap.argmax() + 1}. Each is kept after the row before it."
            if is_strict:
                warnings.warn(message, FewfireWarning, stacklevel=1)
            sources = _last_known(is_gap, line.groups)
            times, local = times[sources], None if local is None else local[sources]
        return Timeline(times, local, line.groups, line.names, n_missing)


def _last_known(is_gap: Array, groups: Array) -> Array:
    """Return, for each row, the latest of its machine that has a time; else the next that has."""
    order = np.argsort(groups, kind="stable")
    known = np.flatnonzero(~is_gap[order])
    before = (np.searchsorted(known, np.arange(len(order)), "right") - 1).clip(0)
    before += groups[order[known[before]]] != groups[order]
    sources = np.empty_like(order)
    sources[order] = order[known[before.clip(max=len(known) - 1)]]
    return sources


def _cells(table: Any, place: int) -> Any:
    return table.index if place == INDEX else table.columns[place]


def _form(layout: Any, table: Any, place: int) -> str | None:
    from fewfire.io.tables.times import form_of, seconds_of

    cells = _cells(table, place)
    if seconds_of(cells) is not None:
        return PLAIN
    if place == INDEX or not (cells.form == "number" or table.holds_numbers(place, layout.gaps)):
        return None if cells.form in ("list", "other") else form_of(cells, layout.gaps)
    least, middle, most = np.nanquantile(_numbers(layout, table, place), [0, 0.5, 1])
    if 36_526 <= least <= most < 55_000:  # From 2000 to 2050.
        return SERIAL
    return next((name for name, unit in EPOCHS.items() if 5e8 < middle / unit < 4e9), PLAIN)


def _numbers(layout: Any, table: Any, place: int) -> Array:
    from fewfire.io.tables.times import seconds_of

    if (seconds := seconds_of(_cells(table, place))) is not None:
        return seconds
    return np.asarray(table.numbers(place, table.spelling(place), layout.gaps)[0], float)


def _found(layout: Any, table: Any) -> tuple[list[int], list[str]]:
    """Return the column of dates that tells most rows apart, with any that has the time of day."""
    from fewfire.io.tables.times import instants, is_time_of_day

    places = [INDEX] * (table.index is not None) + layout.of_kind("date")
    forms = {place: form for place in places if (form := _form(layout, table, place))}
    hours = [place for place, form in forms.items() if is_time_of_day(form) or form == PLAIN][:1]
    heads = {
        place: instants(_cells(table, place)[:2000], form, layout.gaps).local
        for place, form in forms.items()
        if not is_time_of_day(form) and form != PLAIN
    }
    if heads:
        best = max(heads, key=lambda place: (np.diff(heads[place]) > 0).sum())
        is_days = not np.nansum(heads[best] % DAY)
        hours = [best] + [place for place in hours if is_days and forms[place] != PLAIN]
    if hours:
        return hours, [forms[place] for place in hours]
    for place in layout.of_kind("number", "id"):
        if _TIME_NAME.fullmatch(str(table.labels[place])) and (form := _form(layout, table, place)):
            steps = np.diff(_numbers(layout, table, place)) if form == PLAIN else np.ones(1)
            # A table may be sorted by some duration, but then it has the same one many times.
            if (steps > 0).sum() > max(ORDERED * (steps != 0).sum(), min(len(steps) / 2, 100)):
                return [place], [form]
    return [], []


def _times(layout: Any, table: Any, clock: Clock, is_strict: bool) -> tuple[Array, Array | None]:
    from fewfire.io.tables.times import form_of, instants, is_time_of_day

    columns = list(zip(clock.places, clock.forms, strict=True))
    parts = {it: _numbers(layout, table, place) for place, it in columns if it in calendar.PARTS}
    sums = np.zeros((2, len(table))) + calendar.seconds_in(parts)
    for place, form in columns[: len(columns) - len(parts)]:
        if (cells := _cells(table, place)) is None or not cells.is_filled().any():
            return sums[0] + np.nan, None
        if form == SERIAL:
            times = ((_numbers(layout, table, place) - SERIAL_1970) * DAY).round() + sums[0]
            return times, times
        if form == PLAIN or form in EPOCHS:
            times = _numbers(layout, table, place) / EPOCHS.get(form, 1) + sums[0]
            return times, None if form == PLAIN else times
        found = instants(cells, form, layout.gaps)
        if len(found.strays):  # As when a spreadsheet has saved the file again.
            found = instants(cells, form_of(cells, layout.gaps) or form, layout.gaps)
        for row in found.strays[:1] if is_strict else ():
            raise FewfireError(
                f"Column {table.labels[place]!r} holds times, but row {row + 1} has "
                f"{str(cells[row : row + 1].objects()[0])[:80]!r}. Correct it, or give --time=none."
            )
        sums += found[:2]
    # With no dates, a time far before the last is the next day's.
    if is_time_of_day(clock.forms[0]):
        known = ~np.isnan(sums[0])
        sums[:, known] = np.unwrap(sums[0, known], period=DAY)
        return sums[0], None
    return sums[0], sums[1]


def _are_days(layout: Any, table: Any, clock: Clock) -> bool:
    local = _times(layout, table[:2000], clock, False)[1]
    return local is not None and not np.nansum(local % DAY)


def _separating(layout: Any, table: Any, clock: Clock) -> int | None:
    """Return a column for each of whose values the rows come more slowly, and at a steady pace.

    If times come up again and again, it is enough that each value has them only once.
    """
    times = np.nan_to_num(_times(layout, table, clock, False)[0], nan=-1)
    distinct, counts = np.unique(times, return_counts=True)
    is_repeated = len(distinct) <= 0.75 * len(times)
    usual = np.median(np.diff(distinct)) if len(distinct) > 1 else np.inf
    most = min(len(times) / 20, 4 * int(counts.max()) if is_repeated else 200)
    for place in layout.of_kind("category", *("id", "number", "ignored") * is_repeated):
        if place in clock.places or table.columns[place].form in ("list", "other"):
            continue
        values, groups = table.columns[place].distinct()
        if not 1 < len(values) <= most:
            continue
        line = Timeline(times, None, groups + 1, values)
        is_steady = np.mean(np.abs(line.steps / line.usual_step - 1) < 0.1) > 0.8
        if line.repeats < 0.02 and (is_repeated or (is_steady and line.usual_step > 1.5 * usual)):
            return int(place)
    return None
