"""A detector's page: its scores, and what was odd about each incident, row or picture."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import imsave

from fewfire.data.heat import tinted
from fewfire.data.windows import scaled_numbers
from fewfire.io.matrices import Array
from fewfire.model.detector import Detector, Findings
from fewfire.model.incidents import Incident, in_words, incidents
from fewfire.model.inspector import Inspector, spread
from fewfire.plot.grids import as_tiles
from fewfire.plot.timelines import ALARM, dated, scores_in_time
from fewfire.report.addresses import address, chart

#: The most incidents or rows that are listed, and the most that are drawn.
MOST_LISTED, MOST_DRAWN = 100, 12


def content(model: Detector, X: Any, cells: bool) -> dict[str, Any]:
    found = None if isinstance(model, Inspector) else model.findings(X)
    scores = found.scores if found else -model.score_samples(X)
    limit, is_pictures = -model.threshold, not found or bool(model.schema.layout.image_shape)
    odd = np.argsort(-scores)[: (scores > limit).sum()]
    unit = "pictures" if is_pictures else "rows"
    page: dict[str, Any] = {
        "measured": f"{len(scores):,} {unit}",
        "quality": {
            f"Flagged {unit}": f"{len(odd):,} ({len(odd) / len(scores):.1%})",
            "Threshold": f"{limit:.3g}",
            "Highest score": f"{scores.max():.3g}",
        },
    }
    if not found or is_pictures:
        page["maps"] = [(row, scores[row], _heat_map(model, X, found, row)) for row in odd[:24]]
    elif model.schema.series:
        listed = incidents(found)
        worst = sorted(listed, key=lambda it: -scores[it.peak])[:MOST_LISTED]
        page["quality"]["Incidents"] = f"{len(listed):,}"
        page["course"] = chart(partial(scores_in_time, found, listed), 11, 3)
        page["incidents"] = [
            _incident(found, it, cells, i < MOST_DRAWN) for i, it in enumerate(worst)
        ]
        return page
    elif len(rows := odd[:MOST_LISTED]):
        compared = _compared(found, rows, found.culprits(rows), cells)
        page["rows"] = list(zip(rows.tolist(), scores[rows], compared, strict=True))
    return page | {"charts": {"Scores": chart(partial(_histogram, scores, limit))}}


def _histogram(scores: Array, limit: float, ax: Axes) -> None:
    low, high = max(min(scores.min(), limit), limit / 1000), max(scores.max(), limit)
    ax.hist(scores.clip(low), np.geomspace(low / 1.1, high * 1.1, 60).tolist(), log=True)
    ax.axvline(limit, color=ALARM, linestyle="--", label="threshold")
    ax.set(xscale="log", xlabel="score", ylabel="count")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    ax.legend(frameon=False)


def _compared(found: Findings, rows: Array, places: Array, cells: bool) -> list[list[list[str]]]:
    """Return, for each row, each blamed column's name, what it held and what was expected."""
    schema = found.model.schema
    layout, learnt, seen = schema.layout, schema.layout.learnt, found.matrix[rows]
    both = [seen, found.expected(rows, places)] if found.model.can_expect else [seen]

    def said(row: Array, place: int, is_expected: bool) -> str:
        if np.isnan(row[0, number := learnt.index(place)]):
            return "a gap"
        if cells:
            return layout.said(row, place)[0]
        if number >= schema.scaling.n_numbers:
            return "a usual level" if is_expected else "an unusual level"
        return f"{scaled_numbers(schema.scaling, row)[0, number]:+.1f} σ"

    def compared(index: int, place: int) -> list[str]:
        values = [said(it[index : index + 1], place, it is not seen) for it in both]
        return [str(layout.labels[place]), *dict.fromkeys(values)]

    return [[compared(i, it) for it in own if it >= 0] for i, own in enumerate(places.tolist())]


def _incident(found: Findings, incident: Incident, cells: bool, is_drawn: bool) -> dict[str, Any]:
    line, schema, peak = found.line, found.model.schema, np.array([incident.peak])
    start, end = map(in_words, line.moments(incident.rows[[0, -1]]))
    day = start.partition(" ")[0] + " "
    # Of two sensors that are out of step, only their courses show which is at fault.
    sensors = schema.layout.learnt[: schema.scaling.n_numbers]
    drawn = [it for it in incident.places[:2] if is_drawn and it in sensors]
    return {
        "span": start if start == end else f"{start} to {end.removeprefix(day)}",
        "machine": line.names[line.groups[incident.peak]],
        "n_rows": len(incident.rows),
        "peak": incident.peak,
        "score": found.scores[incident.peak],
        "compared": _compared(found, peak, np.array([incident.places]), cells)[0],
        "charts": [chart(partial(_course, found, incident, it, cells), 4.6, 2.2) for it in drawn],
    }


def _course(found: Findings, incident: Incident, place: int, cells: bool, ax: Axes) -> None:
    """Draw a sensor that is to blame, from some time before the incident to some after."""
    line, schema = found.line, found.model.schema
    rows = line.order[line.groups[line.order] == line.groups[incident.peak]]
    start, margin = int(np.argmax(rows == incident.rows[0])), max(len(incident.rows), 40)
    rows = rows[max(start - margin, 0) : start + len(incident.rows) + margin]
    rows = rows[:: len(rows) // 1500 + 1]
    expected = found.expected(rows, np.tile(incident.places, (len(rows), 1)))
    for label, matrix in ("observed", found.matrix[rows]), ("expected", expected):
        values = matrix if cells else scaled_numbers(schema.scaling, matrix)
        ax.plot(
            line.moments(rows), values[:, schema.layout.learnt.index(place)], label=label, lw=0.9
        )
    ax.axvspan(*line.moments(incident.rows[[0, -1]]), color=ALARM, alpha=0.15, zorder=0)
    name = str(schema.layout.labels[place])[:22]
    ax.set_ylabel(name if cells else f"{name}, σ", parse_math=False, fontsize="small")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)
    ax.tick_params(labelsize="small")
    dated(ax, line.local is not None)


def _heat_map(model: Detector, X: Any, found: Findings | None, row: int) -> str:
    if found:
        picture, heat = (
            np.atleast_3d(as_tiles(it[row : row + 1], model.schema.layout.shape)[0])
            for it in (found.matrix, found.blame)
        )
        excess = 3 * np.sqrt(heat.sum(2) / heat.sum(2).max())
    else:
        assert isinstance(model, Inspector)
        picture = model.pictures_in(X)[row]
        excess = spread(model.oddness(picture), picture.shape) / -model.threshold
    step = max(picture.shape[:2]) // 512 + 1
    return address(partial(imsave, arr=tinted(picture, excess)[::step, ::step]))
