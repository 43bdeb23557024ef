"""Applying a saved model to a file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fewfire import images, interchange
from fewfire.errors import FewfireError
from fewfire.files.content import (
    open_model,
    read_for,
    require_distinct,
    with_results,
    write,
    writes_table,
)
from fewfire.files.telling import say, say_facts
from fewfire.io import pictures, reading, writing
from fewfire.io.atomic import PathLike
from fewfire.model.classifier import Classifier
from fewfire.model.describing import facts
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor

#: Results are computed and written this many values at a time.
CHUNK_VALUES = 16_000_000


def _chunks(rows: Any, model: Model, width: int) -> Iterator[Any]:
    size = max(1, CHUNK_VALUES // max(model.schema.width, width))
    return (rows[start : start + size] for start in range(0, max(rows.shape[0], 1), size))


def encode(model: PathLike, data: PathLike, out: PathLike, **flags: Any) -> None:
    """Write each row's code; in a table, beside the columns that were not learnt from."""
    require_distinct(out, data, model)
    writing.require_format(out)
    encoder = open_model(model, (Reconstructor, Classifier), "encode", flags)
    content, rows = read_for(encoder, data, flags)
    names, layout = [f"code{unit}" for unit in range(encoder.n_units)], encoder.schema.layout
    is_sparse = encoder.spec.k and Path(out).suffix.lower() == ".npz"
    codes = map(encoder.encode, _chunks(rows, encoder, 0 if is_sparse else len(names)))
    if not writes_table(out) or not (reading.is_table(content) or reading.pictures_at(data)):
        write(out, codes, names)
        return
    if reading.is_table(content):
        learnt = set(rows.columns[layout.learnt])
        content = content.only([name for name in content.values if name not in learnt])
    whole = np.concatenate(
        [part if isinstance(part, np.ndarray) else part.toarray() for part in codes]
    )
    write(out, [with_results(data, content, dict(zip(names, whole.T, strict=True)))])


def denoise(model: PathLike, data: PathLike, out: PathLike, **flags: Any) -> None:
    """Write restored rows, a restored picture, or a folder of them."""
    require_distinct(out, data, model)
    denoiser = open_model(model, Reconstructor, "denoise", flags)
    found = reading.pictures_at(data)
    if found and Path(out).suffix.lower() not in writing.SUFFIXES:
        _denoise_pictures(denoiser, found, Path(out), Path(data).is_file())
        return
    writing.require_format(out)
    content, rows = read_for(denoiser, data, flags)
    if not reading.is_table(content):
        write(out, (np.asarray(denoiser.reconstruct(part)) for part in _chunks(rows, denoiser, 0)))
        return
    restored = denoiser.reconstruct(rows).iloc[:, denoiser.schema.layout.learnt]
    write(out, [content.with_cells(restored, dict.fromkeys(restored, np.ones(len(rows), bool)))])


def _denoise_pictures(model: Model, found: list[Path], out: Path, is_single: bool) -> None:
    if is_single:
        writing.require_format(out, pictures.SUFFIXES)
        targets = [out]
    else:
        root = Path(os.path.commonpath([path.parent for path in found]))
        targets = [out / path.relative_to(root) for path in found]
        if set(map(os.path.realpath, targets)) & set(map(os.path.realpath, found)):
            raise FewfireError(f"{out} holds the input pictures. Choose another -o.")
    for source, target in zip(found, targets, strict=True):
        restored = images.denoise(model, pictures.read_picture(source))
        target.parent.mkdir(parents=True, exist_ok=True)
        pictures.write_picture(target, restored)
    say(f"Wrote {out}.")


def predict(model: PathLike, data: PathLike, out: PathLike, **flags: Any) -> None:
    """Write a classifier's label for each row; in a table, with its probability."""
    require_distinct(out, data, model)
    writing.require_format(out)
    classifier = open_model(model, Classifier, "predict labels; train one with --labels", flags)
    content, rows = read_for(classifier, data, flags)
    probabilities = classifier.probabilities(rows)
    labels = classifier.classes[probabilities.argmax(1)]
    if writes_table(out):
        added = {"prediction": labels, "probability": probabilities.max(1)}
        write(out, [with_results(data, content, added)])
    else:
        write(out, [np.array(labels.tolist()) if labels.dtype == object else labels])


def report(
    model: PathLike, data: PathLike, out: PathLike, text: str | None = None, **flags: Any
) -> None:
    """Write the HTML report. ``text`` names columns to show, or a file with a line for each row."""
    from fewfire.report import write as write_page

    require_distinct(out, data, model)
    writing.require_format(out, (".html", ".htm"))
    purpose = "be reported on; that is for autoencoders and stacks"
    subject = open_model(model, Reconstructor, purpose, flags)
    content, rows = read_for(subject, data, flags)
    texts = None
    if text and Path(text).is_file():
        require_distinct(out, text)
        with reading.explained(Path(text)):
            lines = Path(text).read_text(flags.get("encoding") or "utf-8-sig")
        texts = lines.removesuffix("\n").split("\n")
    elif text and reading.is_table(content):
        from fewfire.data.columns import positions

        cells = content.values.iloc[:, positions(content.values, text.split(","), "--text")]
        texts = [" · ".join(map(str, row)) for row in cells.astype(object).fillna("").to_numpy()]
    elif text:
        raise FewfireError(f"--text names {text}, but there is no such file.")
    write_page(subject, rows, out, texts)
    say(f"Wrote {out}.")


def export(model: PathLike, out: PathLike, to: str) -> None:
    """Write a saved model in another tool's format."""
    require_distinct(out, model)
    interchange.export(interchange.read_model(model), out, to)
    say(f"Wrote {out}.")


def info(model: PathLike) -> None:
    """Describe a saved model."""
    say_facts(facts(interchange.read_model(model)))
