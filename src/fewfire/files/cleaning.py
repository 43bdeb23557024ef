"""Outliers and gaps: train or load a model, and write the table back."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from fewfire.data.layout import as_array
from fewfire.errors import FewfireError
from fewfire.files.arguments import Cleaning
from fewfire.files.content import Content, open_content, open_model, writes_table
from fewfire.io import writing
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.log import aligned, briefly, say
from fewfire.model import file
from fewfire.model.detector import Detector
from fewfire.model.imputer import Imputer
from fewfire.model.inspector import Inspector
from fewfire.model.model import Model
from fewfire.training import imputer, inspector
from fewfire.training.resolve import draw_seed

#: From a batch of rows to their scores, and to what more can be said of those that are flagged.
Judge = Callable[[Any], tuple[Array, Callable[[Array], dict[str, Array]]]]


def outliers(job: Cleaning, heat_maps: PathLike | None) -> None:
    (found, content), out = _prepared(Detector, job), job.out
    counts, limit = np.zeros(2, int), -found.threshold
    if isinstance(found, Inspector):
        from fewfire.files.pictures import scorer

        score = scorer(found, content, job.data, heat_maps)
        judge: Judge = lambda rows: (score(rows), lambda _: {})  # noqa: E731
    elif heat_maps:
        raise FewfireError(
            "--heat-maps is for pictures that are judged by patches: give --patch 8."
        )
    else:
        judge = partial(_blamed, found)

    def judged(rows: Any) -> Any:
        totals, reasons = judge(rows)
        flagged, scores = totals > limit, _rounded(totals, limit)
        counts[:] += flagged.sum(), len(flagged)
        if not writes_table(out):
            return np.column_stack([scores, flagged]).astype(float)
        return writing.named_columns(
            outlier_score=scores, outlier=flagged.astype(int), **reasons(flagged)
        )

    (content.annotate if writes_table(out) else content.results)(found, out, judged)
    unit = "pictures" if found.takes_any_size else "rows"
    say(f"Flagged {counts[0]:,} of {counts[1]:,} {unit}, scoring over {limit:.3g}.")
    say(f"Wrote {out}{f' and {heat_maps}' * bool(heat_maps)}.")


def _blamed(found: Detector, rows: Any) -> tuple[Array, Callable[[Array], dict[str, Array]]]:
    blame = found.blame(matrix := as_array(found.schema.matrix(rows)))

    def reasons(flagged: Array) -> dict[str, Array]:
        cells = np.full((2, len(matrix)), "", dtype=object)
        if flagged.any():
            cells[:, flagged] = _reasons(found, matrix[flagged], blame[flagged])
        return {"outlier_columns": cells[0], "outlier_expected": cells[1]}

    return blame.sum(1), reasons


def _rounded(scores: Array, threshold: float) -> Array:
    """Keep five digits, which the threshold leaves room for; the rest would be rounding's noise."""
    scale = 10.0 ** (4 - np.floor(np.log10(np.maximum(scores, 1e-9 * abs(threshold)), dtype=float)))
    return np.rint(scores * scale) / scale


def _reasons(found: Detector, matrix: Array, blame: Array) -> list[list[str]]:
    """Return, for outliers, the names of the columns to blame, and the values expected in them."""
    layout, places = found.schema.layout, found.culprits(matrix, blame)
    expected = found.expected(matrix, places)[0] if found.can_expect else None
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
    counts, random = (
        np.zeros(found.schema.layout.n_features),
        np.random.default_rng(draw_seed(seed)),
    )

    def filled(rows: Any) -> Any:
        counts[:] += found.gaps(rows).sum(0) / (draws or 1)
        return next(found.draws(rows, 1, random)) if draws else found.fill(rows)

    content.rewrite(found, out, filled, draws)
    say(*_error_table(found, counts.round()))
    say(f"Filled {counts.sum():,.0f} cells{f', {draws} times' if draws else ''}.", f"Wrote {out}.")


def _error_table(found: Imputer, counts: Array) -> list[str]:
    layout, errors = found.schema.layout, found.errors_by_column()
    categories = {column.name for column in layout.columns if column.kind == "category"}
    rows = {"Column": f"{'Gaps':>9}{'Error':>13}{'By median':>13}"}
    for name, count in zip(layout.labels, counts, strict=True):
        if name in errors:
            shown = [
                f"{it:.0%} wrong" if name in categories else briefly(it) for it in errors[name][1:]
            ]
            rows[f"{name} "] = f"{count:>9,.0f}{shown[0]:>13}{shown[1]:>13}"
    return ["Mean errors on known cells that were hidden:", *aligned(rows)] if errors else []


#: For each kind of model: what it is for, its training, and the columns that it adds.
_KINDS: dict[type[Model], tuple[str, Callable[[Any, Any], Model], int | None]] = {
    Detector: ("find outliers", inspector.fit, 4),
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
    model = fit(job.settings, content.sample()[0])
    if job.save:
        file.save(model, job.save)
        say(f"Wrote {job.save}.")
    return model, content
