"""Applying a saved model to a file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fewfire import interchange
from fewfire.errors import FewfireError
from fewfire.files.arguments import Flags, require_distinct, require_not_training
from fewfire.files.content import open_content, open_model, writes_table
from fewfire.interchange import dictionaries
from fewfire.io import formats, writing
from fewfire.io.atomic import PathLike
from fewfire.io.formats import explained, suffix_of
from fewfire.io.matrices import Tabular
from fewfire.io.pictures import stacks
from fewfire.log import say
from fewfire.model.classifier import Classifier
from fewfire.model.denoiser import Denoiser
from fewfire.model.detector import Detector
from fewfire.model.imputer import Imputer
from fewfire.model.pooler import Pooler
from fewfire.model.reconstructor import Reconstructor
from fewfire.model.transcoder import Transcoder
from fewfire.settings import ReadOptions


def encode(
    model: PathLike, data: PathLike, out: PathLike, options: ReadOptions, flags: Flags
) -> None:
    encoder = open_model(model, (Reconstructor, Classifier, Pooler, Transcoder), "encode", flags)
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
    model: PathLike,
    data: PathLike,
    out: PathLike,
    options: ReadOptions,
    flags: Flags,
    applied: Flags,
) -> None:
    from fewfire.files import pictures

    denoiser = open_model(model, (Reconstructor, Denoiser), "denoise", flags)
    if applied and not isinstance(denoiser, Denoiser):
        require_not_training(applied)
    denoiser = denoiser.with_settings(replace(denoiser.settings, **applied))
    if stacks.pictures_at(data) and suffix_of(out) not in formats.WRITTEN:
        pictures.denoise(denoiser, data, Path(out))
        return
    if not isinstance(denoiser, Reconstructor):
        raise FewfireError(f"The ImageDenoiser in {model} reads and writes only picture files.")
    formats.require_format(out)
    open_content(data, options, denoiser).rewrite(denoiser, out, denoiser.reconstruct)
    say(f"Wrote {out}.")


def predict(
    model: PathLike, data: PathLike, out: PathLike, options: ReadOptions, flags: Flags
) -> None:
    purpose = "predict labels; fewfire train --labels makes one that can"
    classifier = open_model(model, (Classifier, Transcoder), purpose, flags)
    content = open_content(data, options, classifier)
    if isinstance(classifier, Transcoder):
        content.results(classifier, out, classifier.predict, classifier.schema.n_targets)
        say(f"Wrote {out}.")
        return
    assert isinstance(classifier, Classifier)
    classes = classifier.classes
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
    targets: PathLike | None,
    cells: bool,
) -> None:
    from fewfire.report import write as write_page

    purpose = (
        "be reported on; that is for autoencoders, stacks, transcoders, detectors and imputers"
    )
    subject = open_model(model, (Reconstructor, Transcoder, Detector, Imputer), purpose, flags)
    content, rows = (opened := open_content(data, options, subject)).whole(subject)
    texts = _texts(text, content, options.encoding) if text else None
    if isinstance(subject, Detector) and opened.pages:
        texts = texts or [path.name for path, _ in opened.pages]
    wanted = open_content(targets, options).sample()[0] if targets else None
    write_page(subject, rows, out, texts, y=wanted, cells=cells)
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


def export(model: PathLike, out: PathLike, to: str, **names: str | None) -> None:
    for name in dictionaries.FILES.get(to, ()):
        require_distinct(Path(out, name), model)
    interchange.export(interchange.read_model(model), out, to, **names)
    say(f"Wrote {out}.")
