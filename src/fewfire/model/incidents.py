"""Flagged rows that lie close together in time, as incidents."""

from typing import Any, NamedTuple

import numpy as np

from fewfire.io.matrices import Array
from fewfire.model.detector import Findings, suspects

#: Without a window, so many quiet rows end an incident.
QUIET_ROWS = 12


class Incident(NamedTuple):
    #: Its rows in time order, from the first that was flagged to the last.
    rows: Array
    peak: int
    #: The columns that have most of the blame, the greatest first.
    places: list[int]


def incidents(found: Findings) -> list[Incident]:
    """An incident ends with its machine's rows, at a pause, or after a window without an alarm."""
    line, series = found.line, found.model.schema.series
    windows = series.windows if series else None
    quiet, pause = (windows.size, windows.pause) if windows else (QUIET_ROWS, 1e300)
    stretches, positions = np.cumsum(line.steps > pause), np.flatnonzero(found.flagged[line.order])
    ends = np.flatnonzero((np.diff(positions) > quiet) | (np.diff(stretches[positions]) > 0)) + 1
    listed = []
    for run in np.split(positions, ends) if len(positions) else ():
        rows, blame = line.order[run[0] : run[-1] + 1], found.blame[line.order[run]].sum(0)
        places = [int(it) for it in suspects(blame[None])[0] if it >= 0]
        listed.append(Incident(rows, int(rows[found.scores[rows].argmax()]), places))
    return sorted(listed, key=lambda it: line.times[it.rows[0]])


def columns_of(found: Findings, listed: list[Incident]) -> dict[str, Any]:
    """Return the columns of a table of incidents."""
    line, labels = found.line, found.model.schema.layout.labels
    firsts, lasts, peaks = (
        np.array([[*it.rows[[0, -1]], it.peak] for it in listed], int).reshape(-1, 3).T
    )
    machines = {"group": np.array(line.names, str)[line.groups[firsts]]}
    return (machines if line.names != [None] else {}) | {
        "start": line.moments(firsts),
        "end": line.moments(lasts),
        "n_rows": np.array([len(it.rows) for it in listed], int),
        "peak_score": found.scores[peaks].astype(float),
        "sensors": np.array([", ".join(str(labels[i]) for i in it.places) for it in listed], str),
    }


def in_words(value: Any) -> str:
    """Return a cell of that table, briefly."""
    if isinstance(value, np.datetime64):
        return str(value.astype("M8[s]")).replace("T", " ")
    return f"{value:.10g}" if isinstance(value, float) else str(value)
