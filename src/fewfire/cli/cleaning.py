"""``fewfire outliers`` and ``impute``: train or load a model, and write the table back."""

from typing import Any

import numpy as np
import pandas as pd

import fewfire as ff
from fewfire.cli import files
from fewfire.cli.task import Task as Task
from fewfire.errors import FewfireError
from fewfire.io import reading, writing
from fewfire.io.atomic import require_writable


def _prepared(
    task: Task, kind: type, own: dict[str, Any], ability: str, purpose: str
) -> tuple[Any, Any, Any]:
    """Return the saved or newly trained model, the file's content, and its rows."""
    writing.require_format(task.output)
    if task.model:
        unused = [
            *own,
            *task.parameters.keys() - {"device", "verbose"},
            *["save"] * bool(task.save),
        ]
        if unused:
            flag = unused[0].replace("_", "-")
            raise FewfireError(f"--{flag} is for training, so it cannot be used with --model.")
        model = task.load(ability, purpose)
        return model, *task.read(model)
    if task.save:
        require_writable(task.save)
    content, rows = task.read()
    files.describe_columns(rows, task.parameters)
    running = {
        k: v for k, v in task.parameters.items() if k in ("device", "random_state", "verbose")
    }
    model = kind(ff.Autoencoder(**task.parameters), **own, **running).fit(rows)
    if task.save:
        model.save(task.save)
        files.say(f"Wrote {task.save}.")
    return model, content, rows


def outliers(task: Task, own: dict[str, Any]) -> None:
    model, content, rows = _prepared(task, ff.AutoencoderDetector, own, "explain", "find outliers")
    scores = -model.score_samples(rows)
    flagged = scores > -model.offset_
    added = pd.DataFrame({"outlier_score": scores, "outlier": flagged.astype(int)})
    files.say(
        f"Flagged {flagged.sum():,} of {len(scores):,} rows, scoring over {-model.offset_:.3g}."
    )
    if not task.writes_table:
        task.write([added.to_numpy()])
        return
    reasons = np.full(len(scores), "", dtype=object)
    if flagged.any():
        chosen = np.flatnonzero(flagged)
        blame = model.explain(rows.iloc[chosen] if hasattr(rows, "iloc") else rows[chosen])
        names = [str(name) for name in getattr(rows, "columns", range(blame.shape[1]))]
        worst = np.argsort(-blame, axis=1)[:, :3]
        reasons[chosen] = [
            ", ".join(names[i] for i in columns if parts[i] >= parts[columns[0]] / 4)
            for parts, columns in zip(blame, worst, strict=True)
        ]
    task.write([task.with_results(content, added.assign(outlier_columns=reasons))])


def impute(task: Task) -> None:
    model, content, rows = _prepared(task, ff.AutoencoderImputer, {}, "gaps", "fill gaps")
    filled, gaps = model.transform(rows), model.gaps(rows)
    files.say(f"Filled {gaps.sum():,} cells.")
    if not reading.is_table(content):
        task.write([np.asarray(filled)])
        return
    filled = (
        filled
        if hasattr(filled, "columns")
        else pd.DataFrame(filled, columns=content.values.columns)
    )
    changed = {name: gaps[:, i] for i, name in enumerate(filled.columns) if gaps[:, i].any()}
    task.write([content.with_cells(filled, changed)])
