"""``fewfire encode``, ``denoise``, ``predict`` and ``report``."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fewfire as ff
from fewfire.cli import files
from fewfire.cli.task import Task as Task
from fewfire.errors import FewfireError
from fewfire.io import pictures, reading, writing

#: Results are computed and written this many values at a time.
CHUNK_VALUES = 16_000_000


def _chunks(rows: Any, model: Any, width: int) -> Iterator[Any]:
    size = max(1, CHUNK_VALUES // max(model.n_features_in_, width))
    return (rows[start : start + size] for start in range(0, max(rows.shape[0], 1), size))


def encode(task: Task) -> None:
    writing.require_format(task.output)
    model = task.load("top_examples", "encode")
    content, rows = task.read(model)
    names = [f"code{unit}" for unit in range(len(model.get_feature_names_out()))]
    is_sparse = model.weights_[model.depth_ - 1].k and task.output.suffix.lower() == ".npz"
    codes = map(model.transform, _chunks(rows, model, 0 if is_sparse else len(names)))
    if task.writes_table and (reading.is_table(content) or reading.pictures_at(task.data)):
        import pandas as pd

        if reading.is_table(content):
            learnt = (
                {model.columns_.columns[i].name for i in model.columns_.learnt}
                if model.columns_
                else set(content.values)
            )
            content = content.only([name for name in content.values if name not in learnt])
        whole = np.concatenate(
            [part if isinstance(part, np.ndarray) else part.toarray() for part in codes]
        )
        task.write([task.with_results(content, pd.DataFrame(whole, columns=names))])
    else:
        task.write(codes, names)


def denoise(task: Task) -> None:
    model = task.load("reconstruct", "denoise")
    found = reading.pictures_at(task.data)
    if found and task.output.suffix.lower() not in writing.SUFFIXES:
        _denoise_pictures(task, model, found)
        return
    writing.require_format(task.output)
    content, rows = task.read(model)
    if not reading.is_table(content):
        task.write(np.asarray(model.reconstruct(chunk)) for chunk in _chunks(rows, model, 0))
        return
    restored = model.reconstruct(rows)
    if model.columns_:
        restored = restored.iloc[:, model.columns_.learnt]
    else:
        restored = type(content.values)(restored, columns=content.values.columns)
    task.write([content.with_cells(restored, dict.fromkeys(restored, np.ones(len(rows), bool)))])


def _denoise_pictures(task: Task, model: Any, found: list[Path]) -> None:
    if task.data.is_file():
        writing.require_format(task.output, pictures.SUFFIXES)
        targets = [task.output]
    else:
        root = Path(os.path.commonpath([path.parent for path in found]))
        targets = [task.output / path.relative_to(root) for path in found]
        if {path.resolve() for path in targets} & {path.resolve() for path in found}:
            raise FewfireError(f"{task.output} holds the input pictures. Choose another -o.")
    for source, target in zip(found, targets, strict=True):
        restored = ff.images.denoise(model, pictures.read_picture(source))
        target.parent.mkdir(parents=True, exist_ok=True)
        pictures.write_picture(target, restored)
    files.say(f"Wrote {task.output}.")


def predict(task: Task) -> None:
    import pandas as pd

    writing.require_format(task.output)
    model = task.load("predict_proba", "predict labels; train one with --labels")
    content, rows = task.read(model)
    probabilities = model.predict_proba(rows)
    labels = model.classes_[probabilities.argmax(1)]
    if task.writes_table:
        added = pd.DataFrame({"prediction": labels, "probability": probabilities.max(1)})
        task.write([task.with_results(content, added)])
    else:
        task.write([np.array(labels.tolist())])


def report(task: Task, text: str | None) -> None:
    writing.require_format(task.output, (".html", ".htm"))
    model = task.load("evaluate", "be reported on; that is for autoencoders and stacks")
    content, rows = task.read(model)
    texts = None
    if text and Path(text).is_file():
        files.require_distinct(task.output, Path(text))
        texts = (
            Path(text)
            .read_text(task.options.get("encoding", "utf-8-sig"))
            .removesuffix("\n")
            .split("\n")
        )
    elif text and reading.is_table(content):
        from fewfire.estimators.columns import positions

        cells = content.values.iloc[:, positions(content.values, text.split(","), "--text")]
        texts = [" · ".join(map(str, row)) for row in cells.astype(object).fillna("").to_numpy()]
    elif text:
        raise FewfireError(f"--text names {text}, but there is no such file.")
    ff.report.write(model, rows, task.output, texts)
    files.say(f"Wrote {task.output}.")
