"""Training a detector on rows that follow each other in time, with or without windows.

Tomorrow is less like the training rows than they are like each other. So a drifting sensor is
learnt with noise on its level, and the threshold comes from stretches later than what was learnt.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from fewfire.conflicts import check
from fewfire.data import drift
from fewfire.data.baseline import Baseline, Calendar, effects_of, shifts
from fewfire.data.clock import INDEX, Clock, Timeline
from fewfire.data.layout import Layout, as_array, is_frame
from fewfire.data.schema import Dataset, Schema, infer_layout
from fewfire.data.windows import LONG, N_PARTS, Log, Series, Windows, scaled_numbers
from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.matrices import Array, as_tensor, is_on_disk, is_sparse
from fewfire.log import aligned, say
from fewfire.model.detector import Detector
from fewfire.model.monitor import Monitor
from fewfire.settings import AutoencoderSettings, DetectorSettings, chosen, unless_auto
from fewfire.training import detector
from fewfire.training.resolve import MOST_SKEW, draw_seed, template
from fewfire.training.voting import TRIMMED, threshold

#: Each stretch between these shares of the log is judged by a detector of all before it.
CUTS = (0.4, 0.6, 0.8, 1.0)
#: Windows overlap, so a stretch holds few that are independent, and their tail needs this margin.
#: Where only white noise is left, each alarm in that tail would be chance, and the second is taken.
MARGIN, WHITE_MARGIN = 1.25, 4.5
#: The shortest automatic window. A shorter one finds a fault sooner, and misses a fainter one.
SHORTEST = 12
#: Each part of a window is learnt with this multiple of its usual variation as noise.
#: The less it has, the more that part counts.
BLUR = (0.5, 2.0, 3.0, 2.0)
#: Unless the log is clean, a part this many times as far out as its 80th percentile is not learnt.
#: What is so in more than so many separate episodes is a habit of the machine.
FAR, EPISODES = 3, 8
#: Windows overlap, so a group of them needs this many. With fewer, one episode would be a group.
ROWS_PER_GROUP = 2000
#: The fewest rows that show an order in time, and the most values that are looked at for it.
FEWEST_ROWS, MOST_VALUES = 60, 1_000_000
#: Without a window, wider rows than this are not a machine's sensors.
MOST_SENSORS = 1000


@dataclass
class Course:
    """The training rows in time. A position counts them in the order of ``line``."""

    s: DetectorSettings
    base: AutoencoderSettings
    data: Dataset
    line: Timeline

    def __post_init__(self) -> None:
        self.random = np.random.default_rng(draw_seed(self.base.random_state))
        groups = self.line.groups[self.line.order]
        counts = np.bincount(groups)
        #: How far through its machine's rows each position is.
        self.progress = (np.arange(len(groups)) - (counts.cumsum() - counts)[groups]) / counts[
            groups
        ]
        self.most = max(2000, MOST_VALUES // self.data.matrix.shape[1])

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


def fit(s: DetectorSettings, X: Any) -> Detector:
    check(base := template(s))
    if s.window:
        base = chosen(base, scale="robust")
    if s.window and is_frame(X) and X.index.nlevels > 1:
        raise FewfireError(
            "The times and machines must be columns, not levels: call reset_index()."
        )
    layout = infer_layout(X, base)
    X = layout.intake(X)
    clock = Clock.infer(layout, X, s)
    if s.window or s.time not in ("auto", None):
        layout = _without(layout, clock, bool(s.window))
    matrix = layout.matrix(X)
    schema = Schema.measured(layout, matrix, base, 2.0 if s.window else MOST_SKEW)
    data = Dataset(schema, as_array(matrix) if s.window else matrix)
    model: Detector
    if s.window:
        model = _windowed(Course(s, base, data, clock.read(layout, X)), clock)
    elif course := _course(s, base, data, clock, X):
        model = _unwindowed(course, clock)
    else:
        return detector.fit(s, base, data)
    assert model.schema.series
    say(*aligned(model.schema.series.facts(layout)))
    return model


def _without(layout: Layout, clock: Clock, has_window: bool) -> Layout:
    """Return the layout that does not learn from the clock's columns."""
    kinds = {place: "date" for place in clock.places if place != INDEX}
    kinds |= {clock.group: "id"} if has_window and clock.group is not None else {}
    if not kinds:
        return layout
    columns = [
        replace(column, kind=kinds[place], levels=[], shares=[]) if place in kinds else column
        for place, column in enumerate(layout.tabular.columns)
    ]
    layout = replace(layout.tabular, columns=columns)
    if not layout.learnt:
        raise FewfireError("The table has no column besides its times and machines.")
    return layout


def _course(
    s: DetectorSettings, base: AutoencoderSettings, data: Dataset, clock: Clock, X: Any
) -> Course | None:
    """Return the rows in time, if they are in order and the order matters."""
    (n_rows, width), layout, matrix = data.matrix.shape, data.schema.layout, data.matrix
    is_log = not (layout.image_shape or is_sparse(matrix) or is_on_disk(matrix) or s.time is None)
    if not (
        is_log
        and n_rows >= FEWEST_ROWS
        and data.schema.scaling.n_numbers > 0
        and width <= MOST_SENSORS
    ):
        return None
    if (
        not (line := clock.read(layout, X, is_strict=s.time != "auto")).is_ordered
        and s.time == "auto"
    ):
        return None
    if not clock.places and any(it.kind not in ("number", "ignored") for it in layout.columns):
        return None
    course = Course(s, base, data, line)
    head = course.numbers(np.arange(min(n_rows, course.most // 10)))
    spread = course.numbers(course.between(0, 1, course.most // 10))
    has_times = bool(clock.places)
    is_serial = drift.is_serial(head, has_times) or (has_times and drift.is_serial(spread, True))
    return course if is_serial else None


def _unwindowed(course: Course, clock: Clock) -> Detector:
    s, data, order = course.s, course.data, course.line.order
    schema, n = data.schema, data.schema.scaling.n_numbers

    def trained(until: float) -> tuple[Detector, Array]:
        positions = course.between(0, until, detector.MOST_ROWS)
        rows, values = (
            as_array(data.matrix[order[positions]]).astype(float),
            course.numbers(positions),
        )
        shares = course.shares(positions, values)
        reach = drift.BARE_ALLOWANCE * shares**2 * schema.scaling.spread
        rows[:, :n] += (
            reach * (shares > drift.DRIFTING / 3) * course.random.normal(size=values.shape)
        )
        own = Schema.measured(schema.layout, rows, course.base, MOST_SKEW)
        own.scaling = replace(own.scaling, whole=schema.scaling.whole, floor=schema.scaling.floor)
        return detector.fit(s, course.base, Dataset(own, rows)), shares

    def scores(model: Detector, low: float, high: float) -> Array:
        return model.scores(data.matrix[order[course.between(low, high, detector.MOST_ROWS)]])

    model, shares = trained(1)
    later = course.later_limit(lambda low, high: scores(trained(low)[0], low, high))
    model.threshold = min(later, threshold(scores(model, 0, 1), s.contamination))
    drifting = np.flatnonzero(shares > drift.DRIFTING).tolist()
    model.schema.series = Series(clock, drifting, course.line.remarks(np.inf))
    return model


def _windowed(course: Course, clock: Clock) -> Monitor:
    s, line, schema = course.s, course.line, course.data.schema
    n_rows = len(line.times)
    if line.repeats > 0.25 and len(line.names) == 1:
        message = "Many rows share their times. If they are of several machines, give group=."
        warnings.warn(message, FewfireWarning, stacklevel=1)
    if schema.layout.image_shape or not schema.scaling.n_numbers:
        raise FewfireError("window needs a table or a matrix, with a column of numbers.")
    if n_rows < (needed := max(FEWEST_ROWS, 5 * unless_auto(s.window, 0))):
        raise FewfireError(f"window={s.window!r} needs {needed:,} rows, but there are {n_rows:,}.")
    rows = line.order[positions := course.between(0, 1, course.most // 2)]
    n, local = schema.scaling.n_numbers, None if line.local is None else line.local[rows]
    matrix, sizes = course.data.matrix, schema.scaling.category_sizes
    effects = effects_of(course.numbers(positions), matrix[rows, n:], sizes)

    def stateless(positions: Array) -> Array:
        return course.numbers(positions) - shifts(effects, matrix[line.order[positions], n:])

    calendar = Calendar.infer(stateless(positions), line.groups[rows], local, line.usual_step)

    def log_until(until: float, size: int) -> tuple[Log, Array]:
        rows = line.order[positions := course.between(0, until)]
        slots = rows * 0 if line.local is None else calendar.slots(line.local[rows])
        baseline = Baseline.fit(
            calendar, line.names, stateless(positions), line.groups[rows], slots
        )
        pause = max(size, SHORTEST) * line.usual_step
        windows = Windows(size, pause, baseline, np.ones(n), np.ones(n), effects)
        log = Log(windows, schema.scaling, course.data.matrix, line)
        values = log.departures(rows)
        windows.presence = (~np.isnan(values)).mean(0)
        windows.steps = _usual_steps(log, _runs(course, 0, until))
        return log, course.shares(positions, values)

    log, shares = log_until(1, SHORTEST)
    stretch = _stretch(log)
    margin = MARGIN if drift.is_serial(stretch, has_times=True) else WHITE_MARGIN
    size = int(unless_auto(s.window, 0) or _size(stretch, shares))
    log.windows = replace(log.windows, size=size, pause=max(size, SHORTEST) * line.usual_step)
    log = replace(log)

    def summaries(log: Log, low: float, high: float) -> Array:
        return np.concatenate([log.summaries(*run) for run in _runs(course, low, high)])

    def later(low: float, high: float) -> Array:
        log, shares = log_until(low, size)
        judge = _judge(course, summaries(log, 0, low), shares)
        return judge.scores(summaries(log, low, high))

    judge = _judge(course, seen := summaries(log, 0, 1), shares)
    limit = min(margin * course.later_limit(later), threshold(judge.scores(seen), s.contamination))
    drifting = np.flatnonzero(shares > drift.DRIFTING).tolist()
    series = Series(clock, drifting, line.remarks(log.windows.pause), log.windows)
    return Monitor(
        replace(schema, series=series), judge.spec, judge.network, parts=[judge], threshold=limit
    )


def _runs(course: Course, low: float, high: float) -> list[tuple[int, int]]:
    """Return runs of positions from all over a part of the log, with enough rows to learn from."""
    is_inside = (course.progress >= low) & (course.progress < high)
    edges = np.flatnonzero(np.diff(is_inside, prepend=False, append=False)).reshape(-1, 2).tolist()
    if is_inside.sum() <= detector.MOST_ROWS:
        return [(start, stop) for start, stop in edges]
    length = detector.MOST_ROWS // 100
    starts = np.flatnonzero(is_inside)[np.linspace(0, is_inside.sum() - length, 100).astype(int)]
    stops = np.array(edges)[np.searchsorted([it[0] for it in edges], starts, "right") - 1, 1]
    return list(zip(starts.tolist(), np.minimum(starts + length, stops).tolist(), strict=True))


def _usual_steps(log: Log, runs: list[tuple[int, int]]) -> Array:
    """Return the mean distance between a sensor's successive values, less the widest."""
    values = log.departures(np.concatenate([log.line.order[slice(*run)] for run in runs]))
    found = (np.abs(np.diff(column[~np.isnan(column)])) for column in values.T)
    means = [
        it.clip(max=np.quantile(it, 0.99)).mean() or it.mean() if len(it) else 0 for it in found
    ]
    return np.array([it or 1.0 for it in means])


def _stretch(log: Log) -> Array:
    """Return the first departures of the machine that has most rows."""
    counts = np.bincount(log.line.groups)
    start = int(counts[: counts.argmax()].sum())
    length = min(int(counts.max()), max(2000, MOST_VALUES // log.matrix.shape[1] // 2))
    return log.departures(log.line.order[start : start + length])


def _size(stretch: Array, shares: Array) -> int:
    """Return the period of a third of the steady sensors, or else a sixteenth of their memory."""
    memories, periods = drift.time_scales(stretch[:, shares <= drift.DRIFTING])
    most = len(stretch) // (4 * LONG)
    periods = periods[(periods > 0) & (periods <= most)]
    scales = periods if 3 * len(periods) >= len(memories) else memories // 16
    wanted = int(np.quantile(scales, 0.5, method="lower")) if len(scales) else 0
    return max(SHORTEST, min(wanted, most))


def _judge(course: Course, summaries: Array, shares: Array) -> Detector:
    """Return the detector of windows like these.

    Its noise is other windows' variation, which blurs each part and keeps the sensors' relations.
    """
    schema, random, n = course.data.schema, course.random, len(shares)
    if not course.s.novelty:
        summaries = summaries[
            ~_faulty(summaries[:, : N_PARTS * n], course.s.contamination, EPISODES)
        ]
    count = max(200, min(max(len(summaries), 1500), detector.MOST_VALUES // summaries.shape[1]))
    rows = summaries[np.resize(random.permutation(len(summaries)), count)]
    for part, blur in enumerate(BLUR):
        cells = rows[:, part * n : (part + 1) * n]
        cells += blur * _variation(cells, course.s.novelty)[random.permutation(count)]
    rows[:, :n] += drift.ALLOWANCE * shares**2 * random.normal(size=(count, n))
    layout = Layout((rows.shape[1],))
    if categories := [it for it in schema.layout.columns if it.kind == "category"]:
        numbers = [type(categories[0])(place, "number") for place in range(N_PARTS * n)]
        layout = replace(
            schema.layout, shape=layout.shape, columns=numbers + categories, missing=[]
        )
    base = replace(course.base, scale="robust")
    data = Dataset(Schema.measured(layout, rows, base), rows)
    # A judge that never sees the fringe finds a long stay there odd, unless that is a rare state.
    has_rare_state = _faulty(summaries[:, :n], TRIMMED, np.inf).mean() > 0.01
    s = replace(course.s, novelty=course.s.novelty and has_rare_state)
    return detector.fit(s, base, data, n_groups=len(summaries) // ROWS_PER_GROUP or 1)


def _faulty(parts: Array, contamination: float, most_episodes: float) -> Array:
    """Mark the windows that are far out in some part. Together they could pass for usual."""
    cells = as_tensor(parts)
    distances = (cells - cells.nanmedian(0).values).abs()
    reaches = (distances / (distances.nanquantile(1 - TRIMMED, 0) + 1e-3)).nan_to_num(0).numpy()
    gaps = (np.diff(np.flatnonzero(it > FAR)) for it in reaches.T)
    is_habit = np.array([(it > LONG * SHORTEST).sum() >= most_episodes for it in gaps])
    farthest = reaches.max(1, where=~is_habit, initial=0)
    share = min(TRIMMED, LONG * contamination)  # A fault shows in the windows after it too.
    return farthest > max(FAR, np.quantile(farthest, 1 - share))


def _variation(cells: Array, is_clean: bool) -> Array:
    """Return the cells' departures from their medians. A fault's must not become the noise."""
    departures = (known := as_tensor(cells)) - known.nanmedian(0).values
    most = 3 * departures.abs().nanquantile(0.75, 0)
    return (departures if is_clean else departures.clamp(-most, most)).nan_to_num(0).numpy()
