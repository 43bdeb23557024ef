"""Outliers and gaps: train or load a model, and write the table back."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fewfire.errors import FewfireError
from fewfire.files.arguments import Cleaning
from fewfire.files.content import Content, open_content, open_model, write, writes_table
from fewfire.io import writing
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.log import aligned, say
from fewfire.model import file
from fewfire.model.detector import Detector, Findings
from fewfire.model.imputer import Imputer
from fewfire.model.incidents import columns_of, in_words, incidents
from fewfire.model.inspector import Inspector
from fewfire.model.model import Model
from fewfire.model.monitor import Monitor
from fewfire.training import imputer, inspector
from fewfire.training.outliers import fit as fit_detector
from fewfire.training.resolve import draw_seed

#: From a batch of rows to their scores, and to a function that says why those flagged are odd.
Judge = Callable[[Any], tuple[Array, Callable[[], dict[str, Array]]]]
MOST_PRINTED = 10


def outliers(job: Cleaning, heat_maps: PathLike | None, intervals: PathLike | None) -> None:
    (model, content), out = _prepared(Detector, job), job.out
    counts, limit = np.zeros(2, int), -model.threshold
    if heat_maps and not isinstance(model, Inspector):
        raise FewfireError(
            "--heat-maps is for pictures that are judged by patches: give --patch 8."
        )
    whole = None
    if isinstance(model, Monitor):  # A window's rows may be anywhere in the file.
        log = model.log(content.whole(model)[1])
        content.let_go()
        whole = model.findings_in(log)
    elif intervals:
        whole = model.findings(content.whole(model)[1])
    if isinstance(model, Inspector):
        from fewfire.files.pictures import scorer

        score = scorer(model, content, job.data, heat_maps)
        judge: Judge = lambda rows: (score(rows), dict)  # noqa: E731
    else:

        def judge(rows: Any) -> tuple[Array, Callable[[], dict[str, Array]]]:
            found, start = (whole, counts[1]) if whole else (model.findings(rows), 0)
            span = slice(start, start + rows.shape[0])
            return found.scores[span], partial(_reasons, found, span)

    def judged(rows: Any) -> Any:
        totals, reasons = judge(rows)
        flagged, scores = totals > limit, _rounded(totals, limit)
        counts[:] += flagged.sum(), len(flagged)
        if not writes_table(out):
            return np.column_stack([scores, flagged]).astype(float)
        return writing.named_columns(outlier_score=scores, outlier=flagged.astype(int), **reasons())

    (content.annotate if writes_table(out) else content.results)(model, out, judged)
    unit = "pictures" if model.takes_any_size else "rows"
    say(f"Flagged {counts[0]:,} of {counts[1]:,} {unit}, scoring over {limit:.3g}.")
    if whole:
        _list_incidents(whole, intervals)
    say(f"Wrote {' and '.join(str(it) for it in (out, heat_maps, intervals) if it)}.")


def _list_incidents(found: Findings, path: PathLike | None) -> None:
    from fewfire.io.tables.table import Dialect, Table

    columns = columns_of(found, listed := incidents(found))
    columns["peak_score"] = _rounded(columns["peak_score"], found.model.threshold)
    if path:
        write(path, [Table([], [], [], Dialect()).beside(writing.named_columns(**columns))])
    worst = np.sort(np.argsort(-columns["peak_score"])[:MOST_PRINTED])
    more = f"; the worst {len(worst)} (--intervals writes all)" * (len(listed) > len(worst))
    say(f"{len(listed):,} incident{'s' * (len(listed) != 1)}{more}{':' if listed else '.'}")
    texts = [[name, *map(in_words, values[worst])] for name, values in columns.items()]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in texts]
    say(*(("  " + "  ".join(row)).rstrip() for row in zip(*padded, strict=True) if listed))


def _rounded(scores: Array, threshold: float) -> Array:
    """Keep five digits, which the threshold leaves room for; the rest would be rounding's noise."""
    scale = 10.0 ** (4 - np.floor(np.log10(np.maximum(scores, 1e-9 * abs(threshold)), dtype=float)))
    return np.rint(scores * scale) / scale


def _reasons(found: Findings, span: slice) -> dict[str, Array]:
    cells = np.full((2, len(flagged := found.flagged[span])), "", dtype=object)
    if flagged.any():
        cells[:, flagged] = _culprits(found, np.flatnonzero(flagged) + span.start)
    return {"outlier_columns": cells[0], "outlier_expected": cells[1]}


def _culprits(found: Findings, rows: Array) -> list[list[str]]:
    """Return, for outliers, the names of the columns to blame, and the values expected in them."""
    layout, places, matrix = found.model.schema.layout, found.culprits(rows), found.matrix[rows]
    expected = found.expected(rows, places) if found.model.can_expect else None
    names, values = np.full((2, *places.shape), "", object)
    is_blamed, differs, labels = places >= 0, np.zeros(places.shape, bool), layout.labels
    for place in np.unique(places[is_blamed]).tolist():
        names[cells := (places == place).nonzero()] = str(labels[place])
        if expected is not None:
            values[cells] = layout.said(expected[cells[0]], place)
            differs[cells] = values[cells] != np.array(layout.said(matrix[cells[0]], place), object)
    # A column may have had to go only because it gave another away.
    marks: Any = np.where(differs.any(1, keepdims=True), differs, is_blamed).tolist()
    return [
        [joint.join(filter(None, compress(*row))) for row in zip(it.tolist(), marks, strict=True)]
        for joint, it in ((", ", names), ("; ", values))
    ]


def impute(job: Cleaning, draws: int | None, seed: Any) -> None:
    (found, content), out = _prepared(Imputer, job), job.out
    counts = np.zeros(found.schema.layout.n_features)
    random = np.random.default_rng(draw_seed(seed))

    def filled(rows: Any) -> Any:
        counts[:] += found.gaps(rows).sum(0) / (draws or 1)
        return next(found.draws(rows, 1, random)) if draws else found.fill(rows)

    content.rewrite(found, out, filled, draws)
    say(*_error_table(found, counts.round()))
    say(f"Filled {counts.sum():,.0f} cells{f', {draws} times' if draws else ''}.", f"Wrote {out}.")


def _error_table(found: Imputer, counts: Array) -> list[str]:
    layout, errors = found.schema.layout, found.errors_in_words()
    rows = {"Column": f"{'Gaps':>9}{'Error':>13}{'By median':>13}"}
    for name, count in zip(layout.labels, counts, strict=True):
        if name in errors:
            rows[f"{name} "] = f"{count:>9,.0f}{errors[name][0]:>13}{errors[name][1]:>13}"
    return ["Mean errors on known cells that were hidden:", *aligned(rows)] if errors else []


#: For each kind of model: what it is for, its training, and the columns that it adds.
_KINDS: dict[type[Model], tuple[str, Callable[[Any, Any], Model], int | None]] = {
    Detector: ("find outliers", fit_detector, 4),
    Imputer: ("fill gaps", imputer.fit, None),
}


def _prepared(kind: type[Model], job: Cleaning) -> tuple[Any, Content]:
    """Return the saved or newly trained model, and the data."""
    purpose, fit, n_added = _KINDS[kind]
    if job.model:
        model = open_model(job.model, kind, purpose, job.flags)
        return model, open_content(job.data, job.options, model)
    any_size = partial(inspector.wants_patches, job.settings) if kind is Detector else None
    content = open_content(job.data, job.options, any_size=any_size)
    content.require_holds(job.out, n_added)
    rows, _, n_rows = content.sample()
    if kind is Detector and job.settings.window and rows.shape[0] < n_rows:
        raise FewfireError("--window needs the whole log in memory. Give a part of it at a time.")
    model = fit(job.settings, rows)
    if job.save:
        file.save(model, job.save)
        say(f"Wrote {job.save}.")
    return model, content
