"""Outliers and gaps: train or load a model, and write the table back."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from fewfire.data.layout import is_frame, taken
from fewfire.errors import FewfireError
from fewfire.files import content as files
from fewfire.files.content import Flags, take, write
from fewfire.files.telling import say
from fewfire.io import reading, writing
from fewfire.io.atomic import PathLike, require_writable
from fewfire.model import file
from fewfire.model.detector import Detector
from fewfire.model.imputer import Imputer
from fewfire.model.model import Model
from fewfire.settings import AutoencoderSettings, DetectorSettings, ImputerSettings, ReadOptions
from fewfire.training import detector, imputer


def outliers(
    data: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    save: PathLike | None = None,
    **flags: Any,
) -> None:
    """Score and flag each row, by the saved detector ``model`` or by one trained on ``data``."""
    _require_room(data, out, model, save)
    if model:
        found, content, rows = _saved(model, Detector, "find outliers", data, save, flags)
    else:
        settings = DetectorSettings(**take(flags, DetectorSettings))
        found, content, rows = _trained(detector.fit, settings, data, save, flags)
    scores, limit = -found.scores(found.schema.matrix(rows)), -found.threshold
    flagged = scores > limit
    say(f"Flagged {flagged.sum():,} of {len(scores):,} rows, scoring over {limit:.3g}.")
    if not files.writes_table(out):
        write(out, [np.column_stack([scores, flagged]).astype(float)])
        return
    reasons = np.full(len(scores), "", dtype=object)
    if flagged.any():
        blame = found.explain(taken(rows, np.flatnonzero(flagged)))
        names = [str(name) for name in (rows.columns if is_frame(rows) else range(blame.shape[1]))]
        reasons[flagged] = [
            ", ".join(names[i] for i in columns if parts[i] >= parts[columns[0]] / 4)
            for parts, columns in zip(blame, np.argsort(-blame, axis=1)[:, :3], strict=True)
        ]
    added = {"outlier_score": scores, "outlier": flagged.astype(int), "outlier_columns": reasons}
    write(out, [files.with_results(data, content, added)])


def impute(
    data: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    save: PathLike | None = None,
    **flags: Any,
) -> None:
    """Fill the gaps, by the saved imputer ``model`` or by one trained on ``data``."""
    _require_room(data, out, model, save)
    if model:
        found, content, rows = _saved(model, Imputer, "fill gaps", data, save, flags)
    else:
        settings = ImputerSettings(**take(flags, ImputerSettings))
        found, content, rows = _trained(imputer.fit, settings, data, save, flags)
    filled, gaps = found.fill(rows), found.gaps(rows)
    say(f"Filled {gaps.sum():,} cells.")
    if not reading.is_table(content):
        write(out, [np.asarray(filled)])
        return
    changed = {name: gaps[:, i] for i, name in enumerate(filled.columns) if gaps[:, i].any()}
    write(out, [content.with_cells(filled, changed)])


def _require_room(
    data: PathLike, out: PathLike, model: PathLike | None, save: PathLike | None
) -> None:
    writing.require_format(out)
    files.require_distinct(out, data, model)
    if save:
        require_writable(save)
        files.require_distinct(save, data, model)
        if os.path.realpath(save) == os.path.realpath(out):
            raise FewfireError("--save and -o name the same file.")


def _saved(
    path: PathLike, kind: type[Model], purpose: str, data: PathLike, save: Any, flags: Flags
) -> tuple[Any, Any, Any]:
    options = take(flags, ReadOptions)
    for name in [*sorted(flags.keys() - {"device", "verbose"}), *["save"] * bool(save)]:
        flag = name.replace("_", "-")
        raise FewfireError(f"--{flag} is for training, so it cannot be used with --model.")
    model = files.open_model(path, kind, purpose, flags)
    return model, *files.read_for(model, data, options)


def _trained(
    fit: Callable[[Any, Any], Model],
    settings: DetectorSettings | ImputerSettings,
    data: PathLike,
    save: PathLike | None,
    flags: Flags,
) -> tuple[Any, Any, Any]:
    options = take(flags, ReadOptions)
    settings.autoencoder = AutoencoderSettings(**flags, random_state=settings.random_state)
    content, rows = files.read(data, options)
    files.introduce(rows, settings.autoencoder)
    model = fit(settings, rows)
    if save:
        file.save(model, save)
        say(f"Wrote {save}.")
    return model, content, rows
