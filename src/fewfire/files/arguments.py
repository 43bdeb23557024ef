"""A command's flags and paths: sorting them, and refusing those that would do harm."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from fewfire.errors import FewfireError
from fewfire.interchange import read_model
from fewfire.io import reading
from fewfire.io.atomic import PathLike
from fewfire.io.formats import suffix_of
from fewfire.model.model import Model
from fewfire.settings import ReadOptions, check, listed

Flags = dict[str, Any]
Kind = TypeVar("Kind", bound=Model)


def take(flags: Flags, settings: type, *only: str) -> Flags:
    """Remove and return the flags that are parameters of ``settings``."""
    names = only or [entry.name for entry in fields(settings)]
    return {name: flags.pop(name) for name in names if name in flags}


def read_options(flags: Flags) -> ReadOptions:
    """Remove the flags that say how to read a file. What marks a gap is the model's business."""
    names = [entry.name for entry in fields(ReadOptions) if entry.name != "default_missing"]
    options = ReadOptions(**take(flags, ReadOptions, *names))
    check(options)
    return options


def require_distinct(output: PathLike, *inputs: PathLike | None) -> None:
    for given in filter(None, inputs):
        files = [Path(given), *reading.files_at(given)]
        is_inside = Path(os.path.realpath(output)).is_relative_to(os.path.realpath(given))
        if is_inside and Path(given).is_dir() and suffix_of(output) in map(suffix_of, files[1:]):
            raise FewfireError(f"{output} would become a part of {given}. Choose another -o.")
        if Path(output).exists() and any(file.exists() and file.samefile(output) for file in files):
            raise FewfireError(
                f"{output} is an input, and would be overwritten. Choose another -o."
            )


def open_model(
    path: PathLike, kind: type[Kind] | tuple[type[Kind], ...], purpose: str, flags: Flags
) -> Kind:
    """``missing`` adds to the model's markers; only ``device`` and ``verbose`` may be there too."""
    for name in sorted(flags.keys() - {"device", "verbose", "missing"}):
        raise FewfireError(
            f"--{name.replace('_', '-')} is for training, so it cannot be used with a saved model."
        )
    model = read_model(path)
    if not isinstance(model, kind):
        raise FewfireError(f"The {model.settings.kind} in {path} cannot {purpose}.")
    if "missing" in flags:
        layout = model.schema.layout.tabular
        layout = replace(layout, missing=[*layout.missing, *listed(flags["missing"])])
        model.schema = replace(model.schema, layout=layout)
    return model.with_settings(replace(model.settings, device=flags.get("device", "auto")))
