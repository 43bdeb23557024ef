"""Outliers and gaps: train or load a model, and write the table back."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from fewfire.data.layout import as_array
from fewfire.errors import FewfireError
from fewfire.files.arguments import Flags, open_model, read_options, require_distinct, take
from fewfire.files.content import Content, open_content, writes_table
from fewfire.io import writing
from fewfire.io.atomic import PathLike, require_writable
from fewfire.io.matrices import Array
from fewfire.log import aligned, briefly, say
from fewfire.model import file
from fewfire.model.detector import Detector
from fewfire.model.imputer import Imputer
from fewfire.model.model import Model
from fewfire.rules import COUNT
from fewfire.settings import AutoencoderSettings, DetectorSettings, ImputerSettings
from fewfire.training import detector, imputer
from fewfire.training.resolve import draw_seed


def outliers(
    data: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    save: PathLike | None = None,
    **flags: Any,
) -> None:
    """Score and flag each row, by the saved detector ``model`` or by one trained on ``data``."""
    found, content = _prepared(Detector, data, out, model, save, flags)
    counts = np.zeros(2, int)

    def judged(rows: Any) -> Any:
        matrix = as_array(found.schema.matrix(rows))
        blame = found.blame(matrix)
        flagged, scores = blame.sum(1) > -found.threshold, _rounded(blame.sum(1), found.threshold)
        counts[:] += flagged.sum(), len(flagged)
        if not writes_table(out):
            return np.column_stack([scores, flagged]).astype(float)
        reasons = np.full((2, len(scores)), "", dtype=object)
        if flagged.any():
            reasons[:, flagged] = _reasons(found, matrix[flagged], blame[flagged])
        return writing.named_columns(
            outlier_score=scores,
            outlier=flagged.astype(int),
            outlier_columns=reasons[0],
            outlier_expected=reasons[1],
        )

    (content.annotate if writes_table(out) else content.results)(found, out, judged)
    say(
        f"Flagged {counts[0]:,} of {counts[1]:,} rows, scoring over {-found.threshold:.3g}.",
        f"Wrote {out}.",
    )


def _rounded(scores: Array, threshold: float) -> Array:
    """Keep five digits, which the threshold leaves room for; the rest would be rounding's noise."""
    scale = 10.0 ** (4 - np.floor(np.log10(np.maximum(scores, 1e-9 * abs(threshold)), dtype=float)))
    return np.rint(scores * scale) / scale


def _reasons(found: Detector, matrix: Array, blame: Array) -> list[list[str]]:
    """Return, for outliers, the names of the columns to blame, and the values expected in them."""
    layout, places = found.schema.layout, found.culprits(matrix, blame)
    names = layout.labels
    expected = found.expected(matrix, places)[0] if found.can_expect else None
    blamed = [row[row >= 0].tolist() for row in places]
    return [
        [", ".join(str(names[i]) for i in row) for row in blamed],
        [
            "" if expected is None else "; ".join(layout.said(expected[n], i) for i in row)
            for n, row in enumerate(blamed)
        ],
    ]


def impute(
    data: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    save: PathLike | None = None,
    draws: int | None = None,
    **flags: Any,
) -> None:
    """Fill the gaps, by the saved imputer ``model`` or by one trained on ``data``.

    With ``draws``, write that many copies one after another, with their gaps drawn at random.
    """
    if not (draws is None or COUNT.accepts(draws)):
        raise FewfireError(f"draws must be {COUNT.text}, not {draws!r}.")
    seed = flags.pop("random_state", None) if model and draws else flags.get("random_state")
    found, content = _prepared(Imputer, data, out, model, save, flags)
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


#: For each kind of model: what it is for, its settings, its training, and the columns it adds.
_KINDS: dict[type[Model], tuple[str, Any, Callable[[Any, Any], Model], int | None]] = {
    Detector: ("find outliers", DetectorSettings, detector.fit, 4),
    Imputer: ("fill gaps", ImputerSettings, imputer.fit, None),
}


def _prepared(
    kind: type[Model],
    data: PathLike,
    out: PathLike,
    saved: PathLike | None,
    save: PathLike | None,
    flags: Flags,
) -> tuple[Any, Content]:
    """Return the saved or newly trained model, and the data."""
    (purpose, settings_type, fit, n_added), options = _KINDS[kind], read_options(flags)
    writing.require_format(out)
    require_distinct(out, data, saved)
    if saved:
        model = open_model(saved, kind, purpose, flags | ({"save": save} if save else {}))
        return model, open_content(data, options, model)
    if save:
        require_writable(save)
        require_distinct(save, data)
        if os.path.realpath(save) == os.path.realpath(out):
            raise FewfireError("--save and -o name the same file.")
    settings = settings_type(**take(flags, settings_type))
    settings.autoencoder = AutoencoderSettings(**flags, random_state=settings.random_state)
    content = open_content(data, options)
    content.require_holds(out, n_added)
    model = fit(settings, content.sample()[0])
    if save:
        file.save(model, save)
        say(f"Wrote {save}.")
    return model, content
