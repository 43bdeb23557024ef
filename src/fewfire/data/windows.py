"""Rows in time order as windows. Each window is summed up when it is asked for, and never copied.

With r a sensor's departure from its `Baseline`, a window of w rows gives four numbers for it:

    level      the mean of r over the window
    jump       the last row's r, less the level
    turn       the level, less the mean of r over the last 4 w rows
    roughness  the logarithm of the mean of |r − the r before| over the window
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewfire.data.baseline import Baseline, shifts
from fewfire.data.clock import Clock
from fewfire.data.layout import Layout
from fewfire.data.scaling import Scaling
from fewfire.data.timeline import Timeline
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.log import listing

N_PARTS, LONG = 4, 4
#: A lone cell counts in the means as if it were at most this many usual steps from its neighbours.
SPIKE = 6
#: A stuck sensor's roughness counts as this share of the usual.
CALMEST = 0.003
#: So many deviations from the baseline are odd even in a single row.
GROSS = 4
BLOCK_VALUES = 2**16


@dataclass
class Windows:
    size: int
    #: After a longer time than this without a row, the rows before count for nothing.
    pause: float
    baseline: Baseline
    #: For each sensor: its usual step from row to row, and the share of the rows that have it.
    steps: Array
    presence: Array
    #: For each category, levels × sensors: what a machine's state adds to the baseline.
    effects: list[Array]


@dataclass
class Series:
    """What is known of training rows that followed each other in time."""

    clock: Clock
    #: The drifting sensors' places among the numbers.
    drifting: list[int]
    remarks: list[str] = field(default_factory=list)
    windows: Windows | None = None

    def facts(self, layout: Layout) -> dict[str, str]:
        found = self.clock.facts(layout)
        found["Time"] = "; ".join([found["Time"], *self.remarks])
        if self.windows:
            found["Window"] = f"{self.windows.size:,} rows"
            if (calendar := self.windows.baseline.calendar).size > 1:
                names = _names(layout, np.flatnonzero(calendar.follows).tolist())
                found["Cycles"] = f"{listing(names)}, by {calendar}"
        if self.drifting:
            found["Drifting"] = listing(self.drifting_names(layout))
        return found

    def drifting_names(self, layout: Layout) -> list[str | int]:
        return _names(layout, self.drifting)


def _names(layout: Layout, numbers: list[int]) -> list[str | int]:
    learnt, labels = layout.learnt, layout.labels
    return list(dict.fromkeys(labels[learnt[number]] for number in numbers))


def scaled_numbers(scaling: Scaling, rows: Array) -> Array:
    if np.isinf(rows).any():
        raise FewfireError(
            "The data contains infinity. Replace it, or mark it as missing with NaN."
        )
    scaled = scaling.encoder(torch.empty(0, dtype=torch.float64, device="cpu"))(as_tensor(rows))
    return scaled[:, : scaling.n_numbers].numpy()


@dataclass
class Log:
    """A matrix as windows. A position counts rows in the order of ``line``."""

    windows: Windows
    scaling: Scaling
    matrix: Array
    line: Timeline

    def __post_init__(self) -> None:
        if self.windows.baseline.calendar.size > 1 and self.line.local is None:
            raise FewfireError("The model follows the calendar, so the rows need their times.")

    def __len__(self) -> int:
        return len(self.matrix)

    @cached_property
    def ages(self) -> Array:
        """For each position, the rows since its machine's first, or since a pause."""
        places = np.arange(len(self))
        return places - np.maximum.accumulate(places * (self.line.steps > self.windows.pause))

    def usual(self, rows: Array) -> tuple[Array, Array]:
        """Return the baseline's centres and spreads for these rows."""
        baseline, line = self.windows.baseline, self.line
        machines = baseline.places(line.names)[line.groups[rows]]
        slots = baseline.calendar.slots(line.local_at(rows))
        states = shifts(self.windows.effects, self.matrix[rows, self.scaling.n_numbers :])
        return baseline.centres[machines, slots] + states, baseline.spreads[machines]

    def departures(self, rows: Array) -> Array:
        centres, spreads = self.usual(rows)
        # Running sums must not lose later rows in the rounding of a huge one.
        return ((scaled_numbers(self.scaling, self.matrix[rows]) - centres) / spreads).clip(
            -1e6, 1e6
        )

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yield the rows' numbers, and their `summaries`."""
        size = max(BLOCK_VALUES // self.matrix.shape[1], 4 * LONG * self.windows.size)
        for start in range(0, len(self), size):
            yield self.line.order[start : start + size], self.summaries(start, start + size)

    def summaries(self, start: int, stop: int) -> Array:
        """Return, for these positions, each part for all sensors, and then any categories."""
        windows, size = self.windows, self.windows.size
        first = max(0, start - (LONG + 2) * size)
        rows, ages = self.line.order[first:stop], as_tensor(self.ages[first:stop])[:, None]
        values, usual = as_tensor(self.departures(rows)), as_tensor(windows.steps)
        last, second = _earlier(values, ages.clamp(max=size))
        middle = _at(values, last).where(last >= 0, values)
        before = _at(values, second).where(second >= 0, middle)
        median = values.clamp(middle.minimum(before), middle.maximum(before))
        tame = values.clamp(median - SPIKE * usual, median + SPIKE * usual)
        counts = ages + 1
        level, presence = _means(tame, counts.clamp(max=size))
        # Only whole windows, for a part of a period has another mean.
        long, _ = _means(tame, ((counts // size).clamp(1, LONG) * size).minimum(counts))
        roughness, _ = _means((tame - _at(tame, last)).abs(), counts.clamp(max=size))
        parts = [level, values - level, level - long, (roughness / usual + CALMEST).log()]
        # A window that is not yet full tells only of what is gross, and one of gaps tells nothing.
        is_thin, is_young = presence < as_tensor(windows.presence) / 2, counts < size
        unknown = [*(is_young & (it.abs() < GROSS) for it in parts[:2]), is_young, is_young]
        parts = [
            it.masked_fill(is_thin | mask, torch.nan)
            for it, mask in zip(parts, unknown, strict=True)
        ]
        levels = as_tensor(self.matrix[rows, self.scaling.n_numbers :]).double()
        return torch.cat([*parts, levels], 1)[start - first :].float().numpy()


def _earlier(values: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """Return the positions of the two known cells before each, or −1 if beyond its ``reach``."""
    places = torch.arange(len(values), device="cpu")[:, None]
    known = torch.where(values.isnan(), -1, places)
    known = as_tensor(np.maximum.accumulate(known.numpy(), 0))
    last = torch.cat([known.new_full((1, known.shape[1]), -1), known[:-1]])
    second = last.gather(0, last.clamp(min=0))
    return last.where(last >= places - reach, -1), second.where(second >= places - reach, -1)


def _at(values: Tensor, places: Tensor) -> Tensor:
    return values.gather(0, places.clamp(min=0)).where(places >= 0, torch.nan)


def _means(values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of the known cells in the last so many rows, and the share that is known."""
    stops = torch.arange(1, len(values) + 1, device="cpu")
    starts = (stops - lengths[:, 0]).clamp(min=0)
    sums = []
    for cells in values.nan_to_num(0), values.isnan().logical_not_().double():
        running = torch.cat([cells.new_zeros(1, cells.shape[1]), cells]).cumsum_(0)
        sums.append(running[1:] - running[starts])
    return sums[0] / sums[1], sums[1] / (stops - starts)[:, None]
