"""Training a detector of windows: their baseline, their size, and a judge of their summaries."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from fewfire.data import drift
from fewfire.data.baseline import Baseline, Calendar, effects_of, shifts
from fewfire.data.layout import Layout
from fewfire.data.schema import Dataset, Schema
from fewfire.data.windows import LONG, N_PARTS, Log, Windows
from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.matrices import Array, as_tensor
from fewfire.model.detector import Detector
from fewfire.model.monitor import Monitor
from fewfire.settings import unless_auto
from fewfire.training import detector
from fewfire.training.course import FEWEST_ROWS, Course, within_reach
from fewfire.training.voting import TRIMMED, threshold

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
#: A group of like windows needs so many that do not overlap, or one episode would be a group.
WINDOWS_PER_GROUP = 160
#: Of a long log, runs of two windows or so many rows are learnt. Fewer runs of long ones will do.
RUN, MOST_RUNS, FEWEST_RUNS = 120, 100, 12


def fit(course: Course) -> Monitor:
    s, line, schema, matrix = course.s, course.line, course.data.schema, course.data.matrix
    _require_log(course)
    rows = line.order[positions := course.between(0, 1, course.most // 2)]
    n = schema.scaling.n_numbers
    effects = effects_of(
        values := course.numbers(positions), matrix[rows, n:], schema.scaling.category_sizes
    )
    values, local = values - shifts(effects, matrix[rows, n:]), line.local_at(rows)
    log_until = partial(
        _log, course, effects, Calendar.infer(values, line.groups[rows], local, line.usual_step)
    )

    log, shares = log_until(1, SHORTEST)
    stretch = _stretch(log, course.most // 2)
    size = int(unless_auto(s.window, 0) or _size(stretch, shares))
    log = log if size == SHORTEST else log_until(1, size)[0]

    def summaries(log: Log, low: float, high: float) -> Array:
        return np.concatenate([log.summaries(*run) for run in _runs(course, low, high, size)])

    def later(low: float, high: float) -> Array:
        log, shares = log_until(low, size)
        judge = _judge(course, summaries(log, 0, low), shares, size)
        return judge.scores(summaries(log, low, high))

    judge = _judge(course, seen := summaries(log, 0, 1), shares, size)
    margin = MARGIN if drift.is_serial(stretch, has_times=True) else WHITE_MARGIN
    usual = threshold(judge.scores(_healthy(course, seen)), s.contamination)
    limit = within_reach(margin * course.later_limit(later), usual)
    schema = replace(schema, series=course.series(shares, log.windows))
    return Monitor(schema, judge.spec, judge.network, parts=[judge], threshold=limit)


def _require_log(course: Course) -> None:
    window, line, schema = course.s.window, course.line, course.data.schema
    if schema.layout.image_shape or not schema.scaling.n_numbers:
        raise FewfireError("window needs a table or a matrix, with a column of numbers.")
    if (n_rows := len(line.times)) < (needed := max(FEWEST_ROWS, 5 * unless_auto(window, 0))):
        raise FewfireError(f"window={window!r} needs {needed:,} rows, but there are {n_rows:,}.")
    if line.repeats > 0.25 and len(line.names) == 1:
        message = "Many rows share their times. If they are of several machines, give group=."
        warnings.warn(message, FewfireWarning, stacklevel=1)


def _log(
    course: Course, effects: list[Array], calendar: Calendar, until: float, size: int
) -> tuple[Log, Array]:
    """Return the log by what is usual up to a share of it, and the sensors' shares of drift."""
    line, matrix, scaling = course.line, course.data.matrix, course.data.schema.scaling
    rows, ones = line.order[positions := course.between(0, until)], np.ones(scaling.n_numbers)
    values = course.numbers(positions) - shifts(effects, matrix[rows, len(ones) :])
    baseline = Baseline.fit(calendar, line.names, values, line.groups[rows], line.local_at(rows))
    windows = Windows(size, max(size, SHORTEST) * line.usual_step, baseline, ones, ones, effects)
    values = (log := Log(windows, scaling, matrix, line)).departures(rows)
    windows.presence = (~np.isnan(values)).mean(0)
    windows.steps = _usual_steps(log, _runs(course, 0, until, SHORTEST))
    return log, course.shares(positions, values)


def _runs(course: Course, low: float, high: float, size: int) -> list[tuple[int, int]]:
    """Return runs of positions from all over a part of the log, with enough rows to learn from."""
    inside = np.flatnonzero(is_inside := (course.progress >= low) & (course.progress < high))
    starts, stops = np.flatnonzero(np.diff(is_inside, prepend=False, append=False)).reshape(-1, 2).T
    length = max(RUN, 2 * size)
    if len(inside) > (count := max(FEWEST_RUNS, MOST_RUNS * RUN // length)) * length:
        firsts = inside[np.linspace(0, len(inside) - length, count).astype(int)]
        ends = stops[np.searchsorted(starts, firsts, "right") - 1]
        starts, stops = firsts, np.minimum(firsts + length, ends)
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


def _usual_steps(log: Log, runs: list[tuple[int, int]]) -> Array:
    """Return the mean distance between a sensor's successive values, less the widest."""
    values = log.departures(np.concatenate([log.line.order[slice(*run)] for run in runs]))
    found = (np.abs(np.diff(column[~np.isnan(column)])) for column in values.T)
    means = [
        it.clip(max=np.quantile(it, 0.99)).mean() or it.mean() if len(it) else 0 for it in found
    ]
    return np.array([it or 1.0 for it in means])


def _stretch(log: Log, most: int) -> Array:
    """Return the first departures of the machine that has most rows."""
    counts = np.bincount(log.line.groups)
    start = int(counts[: counts.argmax()].sum())
    length = min(int(counts.max()), most)
    return log.departures(log.line.order[start : start + length])


def _size(stretch: Array, shares: Array) -> int:
    """Return the period of a third of the steady sensors, or else a sixteenth of their memory."""
    memories, periods = drift.time_scales(stretch[:, shares <= drift.DRIFTING])
    most = len(stretch) // (4 * LONG)
    periods = periods[(periods > 0) & (periods <= most)]
    scales = periods if 3 * len(periods) >= len(memories) else memories // 16
    wanted = int(np.quantile(scales, 0.5, method="lower")) if len(scales) else 0
    return max(SHORTEST, min(wanted, most))


def _judge(course: Course, summaries: Array, shares: Array, size: int) -> Detector:
    """Return the detector of windows like these.

    Its noise is other windows' variation, which blurs each part and keeps the sensors' relations.
    """
    schema, random, n = course.data.schema, course.random, len(shares)
    summaries = _healthy(course, summaries)
    count = max(200, min(max(len(summaries), 1500), detector.MOST_VALUES // summaries.shape[1]))
    rows = summaries[np.resize(random.permutation(len(summaries)), count)]
    for part, blur in enumerate(BLUR):
        cells = rows[:, part * n : (part + 1) * n]
        cells += blur * _variation(cells, course.s.novelty)[random.permutation(count)]
    rows[:, :n] += drift.ALLOWANCE * shares**2 * random.normal(size=(count, n))
    layout = Layout((rows.shape[1],))
    if categories := [it for it in schema.layout.columns if it.kind == "category"]:
        from fewfire.data.columns import Column

        numbers = [Column(place, "number") for place in range(N_PARTS * n)]
        layout = replace(
            schema.layout, shape=layout.shape, columns=numbers + categories, missing=[]
        )
    base = replace(course.base, scale="robust")
    data = Dataset(Schema.measured(layout, rows, base), rows)
    # A judge that never sees the fringe finds a long stay there odd, unless that is a rare state.
    has_rare_state = bool(_faulty(summaries[:, :n], np.inf).mean() > 0.01)
    s = replace(course.s, novelty=course.s.novelty and has_rare_state)
    return detector.fit(
        s,
        base,
        data,
        n_groups=min(len(summaries), detector.MOST_ROWS)
        // (WINDOWS_PER_GROUP * max(size, SHORTEST))
        or 1,
    )


def _healthy(course: Course, summaries: Array) -> Array:
    parts = summaries[:, : N_PARTS * course.data.schema.scaling.n_numbers]
    return summaries if course.s.novelty else summaries[~_faulty(parts, EPISODES)]


def _faulty(parts: Array, most_episodes: float) -> Array:
    """Mark the windows that are far out in some part. Together they could pass for usual."""
    cells = as_tensor(parts)
    distances = (cells - cells.nanmedian(0).values).abs()
    reaches = (distances / (distances.nanquantile(1 - TRIMMED, 0) + 1e-3)).nan_to_num(0).numpy()
    gaps = (np.diff(np.flatnonzero(it > FAR)) for it in reaches.T)
    is_habit = np.array([(it > LONG * SHORTEST).sum() >= most_episodes for it in gaps])
    farthest = reaches.max(1, where=~is_habit, initial=0)
    return farthest > max(FAR, np.quantile(farthest, 1 - TRIMMED))


def _variation(cells: Array, is_clean: bool) -> Array:
    """Return the cells' departures from their medians. A fault's must not become the noise."""
    departures = (known := as_tensor(cells)) - known.nanmedian(0).values
    most = 3 * departures.abs().nanquantile(0.75, 0)
    return (departures if is_clean else departures.clamp(-most, most)).nan_to_num(0).numpy()
