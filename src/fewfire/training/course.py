"""Training a detector on rows that follow each other in time.

Tomorrow is less like the training rows than they are like each other. So a drifting sensor is
learnt with noise on its level, and the threshold comes from stretches later than what was learnt.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from fewfire.data import drift
from fewfire.data.clock import Clock
from fewfire.data.layout import as_array
from fewfire.data.schema import Dataset, Schema
from fewfire.data.timeline import Timeline
from fewfire.data.windows import Series, Windows, scaled_numbers
from fewfire.io.matrices import Array, is_on_disk, is_sparse
from fewfire.model.detector import Detector
from fewfire.settings import AutoencoderSettings, DetectorSettings
from fewfire.training import detector
from fewfire.training.resolve import MOST_SKEW, draw_seed
from fewfire.training.voting import threshold

#: Each stretch between these shares of the log is judged by a detector of all before it.
CUTS = (0.4, 0.6, 0.8, 1.0)
#: The fewest rows that show an order in time, and the most values that are looked at for it.
FEWEST_ROWS, MOST_VALUES = 60, 1_000_000
#: Without a window, wider rows than this are not a machine's sensors.
MOST_SENSORS = 1000
#: Stretches that each bring a new state could raise the threshold until no fault reached it.
REACH = 10


def within_reach(later: float, own: float) -> float:
    """Keep the later stretches' threshold from 1 to REACH times the training rows' own."""
    return min(max(later, REACH * own), own)


@dataclass
class Course:
    """The training rows in time. A position counts them in the order of ``line``."""

    s: DetectorSettings
    base: AutoencoderSettings
    data: Dataset
    clock: Clock
    line: Timeline

    def __post_init__(self) -> None:
        self.random = np.random.default_rng(draw_seed(self.base.random_state))
        counts = np.bincount(self.line.groups)
        #: How far through its machine's rows each position is.
        self.progress = np.concatenate([np.arange(count) / count for count in counts])
        #: The most rows to take a statistic from.
        self.most = max(2000, MOST_VALUES // self.data.matrix.shape[1])

    @classmethod
    def if_serial(
        cls, s: DetectorSettings, base: AutoencoderSettings, data: Dataset, clock: Clock, X: Any
    ) -> Self | None:
        """Return the rows in time, if they are in order and the order matters."""
        n_rows, width = data.matrix.shape
        layout = data.schema.layout
        has_times = bool(clock.places)
        if (
            s.time is None
            or layout.image_shape
            or is_sparse(data.matrix)
            or is_on_disk(data.matrix)
        ):
            return None
        if n_rows < FEWEST_ROWS or width > MOST_SENSORS or not data.schema.scaling.n_numbers:
            return None
        if not has_times:
            if any(it.kind not in ("number", "ignored") for it in layout.columns):
                return None
            head = as_array(data.matrix[: max(200, MOST_VALUES // width // 10)]).astype(float)
            if not drift.is_serial(head, has_times=False):
                return None
        line = clock.read(layout, X, is_strict=s.time != "auto")
        if s.time == "auto" and not line.is_ordered:
            return None
        course = cls(s, base, data, clock, line)
        # A short memory shows in the first rows, and a slow drift in rows from all over.
        samples = np.arange(min(n_rows, course.most // 10)), course.between(0, 1, course.most // 10)
        is_serial = any(drift.is_serial(course.numbers(it), has_times=True) for it in samples)
        return course if is_serial else None

    def between(self, low: float, high: float, most: int | None = None) -> Array:
        """Return positions from all over a part of the log."""
        found = np.flatnonzero((self.progress >= low) & (self.progress < high))
        count = min(len(found), most or self.most)
        return found[np.sort(self.random.choice(len(found), count, replace=False))]

    def numbers(self, positions: Array) -> Array:
        rows = as_array(self.data.matrix[self.line.order[positions]])
        return scaled_numbers(self.data.schema.scaling, rows)

    def shares(self, positions: Array, values: Array) -> Array:
        """Return the sensors' shares of drift, from their values at these positions."""
        progress = self.progress[positions]
        return drift.drift_shares(values, progress / (progress.max() + 1e-9), self.s.novelty)

    def later_limit(self, scores: Callable[[float, float], Array]) -> float:
        """Return the threshold from later stretches. Unless they are clean, the calmest counts."""
        limits = [threshold(scores(*it), self.s.contamination) for it in pairwise(CUTS)]
        return float(np.median(limits) if self.s.novelty else max(limits))

    def series(self, shares: Array, windows: Windows | None = None) -> Series:
        drifting = np.flatnonzero(shares > drift.DRIFTING).tolist()
        remarks = self.line.remarks(windows.pause if windows else np.inf)
        return Series(self.clock, drifting, remarks, windows)

    def detector_of_rows(self) -> Detector:
        def scores(model: Detector, low: float, high: float) -> Array:
            positions = self.between(low, high, detector.MOST_ROWS)
            return model.scores(self.data.matrix[self.line.order[positions]])

        model, shares = self._trained(1)
        later = self.later_limit(lambda low, high: scores(self._trained(low)[0], low, high))
        model.threshold = within_reach(later, threshold(scores(model, 0, 1), self.s.contamination))
        model.schema.series = self.series(shares)
        return model

    def _trained(self, until: float) -> tuple[Detector, Array]:
        positions, schema = self.between(0, until, detector.MOST_ROWS), self.data.schema
        rows = as_array(self.data.matrix[self.line.order[positions]]).astype(float)
        shares = self.shares(positions, values := self.numbers(positions))
        reach = drift.BARE_ALLOWANCE * shares**2 * (shares > drift.DRIFTING / 3)
        rows[:, : len(shares)] += self.random.normal(0, reach * schema.scaling.spread, values.shape)
        own = Schema.measured(schema.layout, rows, self.base, MOST_SKEW)
        own.scaling = replace(own.scaling, whole=schema.scaling.whole, floor=schema.scaling.floor)
        return detector.fit(self.s, self.base, Dataset(own, rows)), shares
