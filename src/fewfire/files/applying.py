"""Applying a saved model to a file."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewfire import images, interchange
from fewfire.errors import FewfireError
from fewfire.files.arguments import Flags, require_distinct
from fewfire.files.content import open_content, open_model, writes_table
from fewfire.interchange import dictionaries
from fewfire.io import formats, writing
from fewfire.io.atomic import PathLike
from fewfire.io.formats import explained, suffix_of
from fewfire.io.matrices import Tabular
from fewfire.io.pictures import stacks
from fewfire.io.pictures.files import read_pages, require_holds, write_pages
from fewfire.log import say
from fewfire.model.classifier import Classifier
from fewfire.model.reconstructor import Reconstructor
from fewfire.settings import ReadOptions


def encode(
    model: PathLike, data: PathLike, out: PathLike, options: ReadOptions, flags: Flags
) -> None:
    encoder = open_model(model, (Reconstructor, Classifier), "encode", flags)
    content, width = open_content(data, options, encoder), encoder.n_units
    if writes_table(out):
        content.annotate(
            encoder,
            out,
            lambda rows: writing.columns_of(encoder.encode(rows), "code"),
            width,
            keeps_learnt=False,
        )
    else:
        is_sparse = encoder.spec.k and suffix_of(out) != ".npy"
        content.results(encoder, out, encoder.encode, 0 if is_sparse else width)
    say(f"Wrote {out}.")


def denoise(
    model: PathLike, data: PathLike, out: PathLike, options: ReadOptions, flags: Flags
) -> None:
    found = stacks.pictures_at(data)
    denoiser = open_model(model, Reconstructor, "denoise", flags)
    if found and suffix_of(out) not in formats.WRITTEN:
        stacks.warn_of_others(data)
        _denoise_pictures(denoiser, found, Path(out), Path(data).is_file())
    else:
        formats.require_format(out)
        open_content(data, options, denoiser).rewrite(denoiser, out, denoiser.reconstruct)
    say(f"Wrote {out}.")


def _denoise_pictures(model: Reconstructor, found: list[Path], out: Path, is_single: bool) -> None:
    if is_single:
        formats.require_format(out, formats.PICTURES)
        targets = [out]
    else:
        root = Path(os.path.commonpath([path.parent for path in found]))
        targets = [out / path.relative_to(root) for path in found]
        if set(map(os.path.realpath, targets)) & set(map(os.path.realpath, found)):
            raise FewfireError(f"{out} holds the input pictures. Choose another -o.")
    for source, target in zip(found, targets, strict=True):
        require_holds(target, content := read_pages(source))
        restored = [pages.mapped(partial(images.denoiser, model)) for pages in content]
        target.parent.mkdir(parents=True, exist_ok=True)
        write_pages(target, restored)


def predict(
    model: PathLike, data: PathLike, out: PathLike, options: ReadOptions, flags: Flags
) -> None:
    purpose = "predict labels; fewfire train --labels makes one that can"
    classifier = open_model(model, Classifier, purpose, flags)
    content, classes = open_content(data, options, classifier), classifier.classes
    classes = np.array(classes.tolist()) if classes.dtype == object else classes

    def predicted(rows: Any) -> Any:
        probabilities = classifier.probabilities(rows)
        labels = classes[probabilities.argmax(1)]
        if not writes_table(out):
            return labels
        return writing.named_columns(prediction=labels, probability=probabilities.max(1))

    (content.annotate if writes_table(out) else content.results)(classifier, out, predicted)
    say(f"Wrote {out}.")


def report(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    options: ReadOptions,
    flags: Flags,
    text: str | None,
) -> None:
    from fewfire.report import write as write_page

    purpose = "be reported on; that is for autoencoders and stacks"
    subject = open_model(model, Reconstructor, purpose, flags)
    content, rows = open_content(data, options, subject).whole(subject)
    write_page(subject, rows, out, _texts(text, content, options.encoding) if text else None)
    say(f"Wrote {out}.")


def _texts(source: str, content: Any, encoding: str | None) -> list[str]:
    if Path(source).is_file():
        with explained(Path(source)):
            return Path(source).read_text(encoding or "utf-8-sig").removesuffix("\n").split("\n")
    if not isinstance(content, Tabular):
        raise FewfireError(f"--text names {source}, but there is no such file.")
    from fewfire.data.columns import as_table, positions
    from fewfire.io.tables.cells import text_of

    places = positions(as_table(content), source.split(","), "--text")
    rows = zip(*(content.columns[place].objects() for place in places), strict=True)
    return [" · ".join(text_of(cell) or "" for cell in row) for row in rows]


def export(model: PathLike, out: PathLike, to: str) -> None:
    for name in dictionaries.FILES.get(to, ()):
        require_distinct(Path(out, name), model)
    interchange.export(interchange.read_model(model), out, to)
    say(f"Wrote {out}.")
