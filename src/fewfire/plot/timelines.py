"""A detector's scores over time, with its incidents."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import LogLocator

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.model.detector import Detector, Findings
from fewfire.model.incidents import Incident, incidents
from fewfire.model.model import Fitted
from fewfire.plot.canvas import axes

ALARM = "#c8372d"
#: The most points on a line, incidents that are named, and machines in a legend.
MOST_POINTS, MOST_NAMED, MOST_MACHINES = 4000, 6, 8


def timeline(model: Fitted, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a detector's scores of the rows ``X`` in time, its threshold, and the incidents."""
    if not isinstance(own := model.as_model(), Detector):
        raise FewfireError(f"timeline draws a detector's scores, not those of {own!r}.")
    found = own.findings(X)
    return scores_in_time(found, incidents(found), axes(ax, 9, 3.2))


def scores_in_time(found: Findings, listed: list[Incident], ax: Axes) -> Axes:
    line, labels, limit = found.line, found.model.schema.layout.labels, -found.model.threshold
    machines = np.split(line.order, np.flatnonzero(np.isinf(line.steps))[1:])
    drawn = [ax.plot(*_peaks(found, rows), linewidth=0.7)[0] for rows in machines]
    ax.axhline(limit, color=ALARM, linestyle="--", linewidth=0.9)
    for incident in listed[:1000]:
        span = line.moments(incident.rows[[0, -1]])
        ax.axvspan(*span, color=ALARM, alpha=0.18, linewidth=0.8, zorder=0)
    ax.set(yscale="log", ylabel="score")
    ax.set_ylim(None, 1.8 * max(limit, float(found.scores.max())))
    if np.divide(*ax.get_ylim()) > 0.01:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
    ax.margins(x=0.01)
    dated(ax, line.local is not None)
    taken, span = list[float](), np.ptp(line.times)
    for incident in sorted(listed, key=lambda it: -found.scores[it.peak]):
        time = line.times[incident.peak]
        if len(taken) < MOST_NAMED * (found.matrix.shape[1] > 1) and all(
            abs(time - it) > span / 7 for it in taken
        ):
            taken.append(time)
            share = (time - line.times.min()) / (span or 1)
            ax.annotate(
                str(labels[incident.places[0]])[:24],
                (line.moments(np.array([incident.peak]))[0], found.scores[incident.peak]),
                (0, 3),
                textcoords="offset points",
                ha="left" if share < 0.1 else "right" if share > 0.9 else "center",
                fontsize="small",
                parse_math=False,
            )
    if 1 < len(drawn) <= MOST_MACHINES:
        legend = ax.legend(
            drawn, line.names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def dated(ax: Axes, has_dates: bool) -> None:
    if has_dates:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _peaks(found: Findings, rows: Array) -> tuple[Array, Array]:
    """Thin a long line to its highest points, so that no alarm is lost. It breaks at a pause."""
    starts = np.arange(0, len(rows), stride := -(-len(rows) // MOST_POINTS))
    scores, rows = np.maximum.reduceat(found.scores[rows], starts), rows[starts]
    scores = np.where(scores > 0, scores, np.nan)  # Nothing could be said of these rows.
    steps = np.diff(found.line.times[rows])
    breaks = np.flatnonzero(steps > 20 * found.line.usual_step * stride) + 1
    moments = found.line.moments(rows)
    return np.insert(moments, breaks, moments[breaks]), np.insert(scores, breaks, np.nan)
