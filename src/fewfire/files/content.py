"""A command's files: its model, its data as that model needs it, and its output."""

from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fewfire import images
from fewfire.data.layout import is_frame
from fewfire.data.schema import infer_layout
from fewfire.errors import FewfireError
from fewfire.files.telling import describe_columns, say
from fewfire.interchange import read_model
from fewfire.io import pictures, reading, writing
from fewfire.io.atomic import PathLike
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.settings import AutoencoderSettings, ReadOptions

Flags = dict[str, Any]
Kind = TypeVar("Kind", bound=Model)


def take(flags: Flags, settings: type, *only: str) -> Flags:
    """Remove and return the flags that are parameters of ``settings``."""
    names = only or [entry.name for entry in fields(settings)]
    return {name: flags.pop(name) for name in names if name in flags}


def require_distinct(output: PathLike, *inputs: PathLike | None) -> None:
    for given in filter(None, inputs):
        files = [Path(given), *reading.files_at(given)]
        if Path(output).exists() and any(file.exists() and file.samefile(output) for file in files):
            raise FewfireError(
                f"{output} is an input, and would be overwritten. Choose another -o."
            )


def open_model(
    path: PathLike, kind: type[Kind] | tuple[type[Kind], ...], purpose: str, flags: Flags
) -> Kind:
    model = read_model(path)
    if not isinstance(model, kind):
        raise FewfireError(f"The {model.settings.kind} in {path} cannot {purpose}.")
    return model.with_settings(replace(model.settings, device=flags.pop("device", "auto")))


def read(path: PathLike, options: Flags) -> tuple[Any, Any]:
    """Return a file's content (a `Table`, an array or shards), and its rows."""
    content = reading.read_content(path, ReadOptions(**options))
    if reading.is_table(content):
        rows, columns = content.values.shape
        header = "" if content.names else ", no header (columns are numbered from 0)"
        say(" ".join([f"Read {rows:,} rows × {columns:,} columns{header}.", *content.notes]))
        return content, content.values
    if len(content.shape) < 2:
        raise FewfireError(f"{path} holds an array of shape {content.shape}, not rows × columns.")
    if Path(path).is_file() and reading.pictures_at(path):
        raise FewfireError(f"{path} is a single picture. Train on its patches with --patch 8.")
    return content, content


def read_for(model: Model, path: PathLike, options: Flags) -> tuple[Any, Any]:
    """Return a file's content, and its rows as the model needs them."""
    layout = model.schema.layout
    if (found := reading.pictures_at(path)) and (shape := images.picture_shape(model)):
        stack, peak = pictures.read_stack(found, shape), images.training_peak(model)
        as_trained = peak == 255 and stack.dtype == np.uint8
        return stack, stack if as_trained else pictures.unit_range(stack) * peak
    content, rows = read(path, options)
    if not (is_frame(rows) and layout.columns):
        return content, rows
    from fewfire.data.columns import Columns

    assert isinstance(layout, Columns)
    if not (content.names and layout.has_names):
        content.values = rows = layout.named(rows)
    return content, layout.align(rows, may_have_label=model.schema.classes is not None)


def introduce(rows: Any, settings: AutoencoderSettings) -> None:
    if is_frame(rows):
        describe_columns(infer_layout(rows, settings), rows)


def write(path: PathLike, parts: Iterable[Any], names: list[str] | None = None) -> None:
    if Ranks.join().leads:
        writing.write(Path(path), parts, names)
        say(f"Wrote {path}.")


def writes_table(path: PathLike) -> bool:
    return Path(path).suffix.lower() in writing.TABLE_SUFFIXES


def with_results(data: PathLike, content: Any, added: Any) -> Any:
    """Return a table with results beside its own columns, or beside its pictures' names."""
    import pandas as pd

    from fewfire.io.tables.table import Table

    added = pd.DataFrame(added)
    if reading.is_table(content):
        return content.with_columns(added)
    if found := reading.pictures_at(data):
        added.insert(0, "file", list(map(str, found)))
    return Table.of(added)
