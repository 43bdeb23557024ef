"""Training an autoencoder, a stack or a classifier on a file."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewfire import images
from fewfire.data import levels
from fewfire.data.layout import as_array, intake
from fewfire.errors import FewfireError
from fewfire.files.arguments import Flags
from fewfire.files.content import Content, open_content
from fewfire.files.pictures import trained_denoiser
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array, Tabular, is_on_disk
from fewfire.io.pictures import stacks
from fewfire.io.pictures.files import read_pages
from fewfire.log import aligned, say
from fewfire.model import file
from fewfire.model.describing import facts
from fewfire.model.model import Model
from fewfire.settings import (
    ReadOptions,
    listed,
)
from fewfire.training import classifier, pooler, transcoder
from fewfire.training import encoder as encoders

FITS: dict[str, Any] = {
    "AutoencoderClassifier": classifier.fit,
    "ImageDenoiser": trained_denoiser,
    "PatchFeatures": pooler.fit,
    "Transcoder": transcoder.fit,
}


def train(
    data: PathLike,
    out: PathLike,
    options: ReadOptions,
    flags: Flags,
    settings_of: Callable[[Flags], Any],
    labels: str | None,
    patch: int | None,
    patches: int,
    checkpoint: PathLike | None,
    targets: PathLike | None,
) -> None:
    kind = settings_of(flags).kind
    if patch:
        arguments: tuple[Any, ...] = (_patches(data, options, patch, patches, flags),)
    elif targets:
        arguments = tuple(open_content(it, options).sample()[0] for it in (data, targets))
    elif kind == "ImageDenoiser":
        stacks.warn_of_others(data)
        arguments = (np.array(stacks.pictures_at(data)),)
    else:
        content = open_content(data, options, any_size=bool if kind == "PatchFeatures" else None)
        arguments = (
            _labelled(content, labels, options, flags)
            if labels is not None
            else content.sample()[:1]
        )
    settings = settings_of(flags)
    fit = FITS.get(kind, encoders.fit)
    began, so_far = time.perf_counter(), list[Model]()
    try:
        model = fit(settings, *arguments, checkpoint=checkpoint, keep=so_far.append)
    except KeyboardInterrupt:
        _keep_interrupted(so_far, Path(out), checkpoint)
        raise
    seconds = time.perf_counter() - began
    file.save(model, out)
    say(*aligned(facts(model)))
    unit = "pictures" if model.takes_any_size else "rows"
    layout = model.schema.layout
    count = sum(
        math.prod(layout.leading(it)) if layout.by_token else it.shape[0] for it in arguments[::2]
    )
    say(f"Trained on {count:,} {unit} in {seconds:.1f} s. Wrote {out}.")


class _Pictures:
    """The grey and colour pictures in some files, from black 0 to white 1, read when asked for."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return sum(len(pages) for pages in self._bands())

    def __iter__(self) -> Iterator[Array]:
        for pages in self._bands():
            own = levels.of_picture(pages)
            yield from (
                own.mapped(page, levels.UNIT).clip(0, 1) if own != levels.UNIT else page
                for page in pages
            )

    def _bands(self) -> Iterator[Array]:
        content = (pages for path in self.paths for pages in read_pages(path))
        return (pages.values[..., band] for pages in content for band in pages.bands)


def _patches(data: PathLike, options: ReadOptions, size: int, count: int, flags: Flags) -> Any:
    if found := stacks.pictures_at(data):
        stacks.warn_of_others(data)
    source = (
        _Pictures(found) if found else as_array(intake(open_content(data, options).sample()[0]))
    )
    # Unless seeded otherwise, a resumed run and every other process must find the same patches.
    seed = flags.get("random_state") or 0
    rows = images.sample_patches(source, size, count, seed)
    varies = {"noise", "noise_level"} & set(flags) and 0 <= rows.min() <= rows.max() <= 1
    return images.vary_patches(rows, seed) if varies else rows


def _labelled(content: Content, source: str, options: ReadOptions, flags: Flags) -> tuple[Any, ...]:
    """Return the rows that have labels, those labels, and any other rows."""
    from fewfire.data.columns import as_table, positions
    from fewfire.io.labels import read_labels, split_labels
    from fewfire.io.tables.numbers import GAPS
    from fewfire.io.tables.table import Dialect, Table
    from fewfire.io.tables.untyped import cells_of

    rows, numbers, n_rows = content.sample()
    if content.pages and (source in ("folder", "folders") or Path(source).is_dir()):
        table, place = Table.of([cells_of(_folders(content.pages))], None, Dialect()), 0
    elif Path(source).is_file() and not (isinstance(rows, Tabular) and source in rows.labels):
        table = read_labels(Path(source), n_rows, options.encoding, content.is_whole)[numbers]
        place = 0
    elif isinstance(rows, Tabular):
        table = as_table(rows)
        (place,) = positions(table, [source], "--labels")
        # Positions count the label column, which is about to go: name the columns instead.
        for flag in "ignore", "categorical", "numeric":
            chosen = [i for i in positions(table, listed(flags.get(flag)), flag) if i != place]
            flags[flag] = [str(table.labels[i]) for i in chosen] or None
        if table.shape[1] == 1:
            raise FewfireError("The table has no column besides the labels.")
        rows = table.only([i for i in range(table.shape[1]) if i != place])
    else:
        raise FewfireError(f"--labels names {source}, but there is no such file.")
    gaps = GAPS if flags.get("default_missing", True) else ("",)
    known, values = split_labels(table, place, gaps, listed(flags.get("missing")))
    say(f"{known.sum():,} rows have a label, and {(~known).sum():,} do not.")
    if known.all():
        return rows, values
    rows = np.asarray(rows) if is_on_disk(rows) else rows
    return rows[np.flatnonzero(known)], values, rows[np.flatnonzero(~known)]


def _folders(pages: Sequence[tuple[Path, int]]) -> list[str | None]:
    """Return the outermost folder that tells each picture from others; None if it is in none."""
    paths = [path.absolute() for path, _ in pages]
    root = os.path.commonpath([path.parent for path in paths])
    parts = (path.relative_to(root).parts for path in paths)
    return [names[0] if len(names) > 1 else None for names in parts]


def _keep_interrupted(so_far: list[Model], path: Path, checkpoint: PathLike | None) -> None:
    """A half-trained model must not take the place of a finished one."""
    kept = []
    if so_far:
        path = path.with_name(f"{path.stem}.interrupted{path.suffix}") if path.exists() else path
        file.save(so_far[-1], path)
        kept.append(f"The model so far is in {path}.")
    if checkpoint:
        kept.append(f"Run the same command to carry on from {checkpoint}.")
    say(" ".join(["Interrupted.", *kept]))
