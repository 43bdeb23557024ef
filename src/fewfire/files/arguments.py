"""A command's flags and paths: sorting them, and refusing those that would do harm."""

import os
from dataclasses import InitVar, dataclass, fields, replace
from pathlib import Path
from typing import Any

from fewfire import settings
from fewfire.conflicts import check, check_pooling
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, require_writable
from fewfire.io.formats import PICTURES, files_at, is_on_hub, require_format, suffix_of
from fewfire.settings import (
    AutoencoderSettings,
    ClassifierSettings,
    PatchSettings,
    ReadOptions,
    RunSettings,
    StackSettings,
    listed,
)

Flags = dict[str, Any]


def take(flags: Flags, kind: type, *only: str) -> Flags:
    """Remove and return the flags that are parameters of ``kind``."""
    names = only or [entry.name for entry in fields(kind)]
    return {name: flags.pop(name) for name in names if name in flags}


def read_options(flags: Flags) -> ReadOptions:
    """Remove the flags that say how to read a file. What marks a gap is the model's business."""
    names = [entry.name for entry in fields(ReadOptions) if entry.name != "default_missing"]
    options = ReadOptions(**take(flags, ReadOptions, *names))
    settings.check(options)
    return options


def require_distinct(output: PathLike, *inputs: PathLike | None) -> None:
    for given in (it for it in inputs if it and not is_on_hub(it)):
        files = [Path(given), *files_at(given)]
        is_inside = Path(os.path.realpath(output)).is_relative_to(os.path.realpath(given))
        if is_inside and Path(given).is_dir() and suffix_of(output) in map(suffix_of, files[1:]):
            raise FewfireError(f"{output} would become a part of {given}. Choose another -o.")
        if Path(output).exists() and any(file.exists() and file.samefile(output) for file in files):
            raise FewfireError(
                f"{output} is an input, and would be overwritten. Choose another -o."
            )


def training_settings(flags: Flags, tuning: Flags, stack: bool, classifies: bool) -> Any:
    running = {name: flags[name] for name in ("device", "random_state", "verbose") if name in flags}
    if "dropout" in tuning and not classifies:
        raise FewfireError("--dropout is for --labels. For noisy inputs, give --noise dropout.")
    if "unlabeled" in tuning and not classifies:
        raise FewfireError("--unlabeled is for --labels.")
    if tuning and not (stack or classifies):
        raise FewfireError("--fine-tune and --no-fine-tune are for --stack or --labels.")
    if classifies and not stack and flags == running:
        return ClassifierSettings(None, **tuning, **running)
    if classifies and not (stack or {"sparsity", "noise"} & set(flags)):
        flags = {"noise": "gaussian", **flags}
    # The penalty's own flags say plainly enough that a penalty is wanted, and likewise for noise.
    if "sparsity" not in flags and {"sparsity_target", "sparsity_weight", "k"} & set(flags):
        flags = {"sparsity": "topk" if "k" in flags else "kl", **flags}
    if "noise_level" in flags:
        flags = {"noise": "gaussian", **flags}
    first = AutoencoderSettings(**flags)
    check(first)
    encoder: Any = first
    if stack:
        if isinstance(first.hidden, str):
            raise FewfireError("--stack needs the widths, such as --hidden 200,100.")
        inner = replace(first, ignore=None, categorical=None, numeric=None, missing=None)
        widths = list(map(int, listed(first.hidden)))
        layers = [replace(inner if i else first, hidden=width) for i, width in enumerate(widths)]
        encoder = StackSettings(layers, tuning.get("fine_tune", True) and not classifies, **running)
    return ClassifierSettings(encoder, **tuning, **running) if classifies else encoder


def pooling_settings(
    flags: Flags, tuning: Flags, size: int | None, pools: int, stack: bool, classifies: bool
) -> Any:
    if stack or (tuning and not classifies):
        raise FewfireError("--pools cannot be used with --stack or fine-tuning.")
    is_told = {"sparsity", "sparsity_target", "sparsity_weight", "noise", "noise_level"} & set(
        flags
    )
    encoder = training_settings(
        flags if is_told else {"sparsity": "topk", **flags}, {}, False, False
    )
    check_pooling(encoder)
    running = take(dict(flags), RunSettings)
    features = PatchSettings(
        size=size or PatchSettings.size, pools=pools, encoder=encoder, **running
    )
    settings.check(features)
    return ClassifierSettings(features, **tuning, **running) if classifies else features


def only[S: RunSettings](kind: type[S], flags: Flags, occasion: str) -> S:
    """Return the settings of a kind, which must have all of the flags."""
    flags = dict(flags)
    own = kind(**take(flags, kind))
    for name in flags:
        raise FewfireError(f"--{name.replace('_', '-')} cannot be used with {occasion}.")
    settings.check(own)
    return own


def require_pictures(data: PathLike, user: str) -> None:
    Path(next(iter(files_at(data)), data)).stat()
    if not any(suffix_of(file) in PICTURES for file in files_at(data)):
        raise FewfireError(f"{user} takes picture files, and {data} holds none.")


def require_savable(save: PathLike | None, data: PathLike, out: PathLike) -> None:
    if save:
        require_writable(save)
        require_distinct(save, data)
        if os.path.realpath(save) == os.path.realpath(out):
            raise FewfireError("--save and -o name the same file.")


def require_not_training(flags: Flags) -> None:
    for name in sorted(flags.keys() - {"device", "verbose", "missing"}):
        raise FewfireError(
            f"--{name.replace('_', '-')} is for training, so it cannot be used with a saved model."
        )


@dataclass
class Cleaning:
    """The arguments of ``outliers`` or ``impute``, checked. ``settings`` are for training."""

    data: PathLike
    out: PathLike
    model: PathLike | None
    save: PathLike | None
    flags: Flags
    kind: InitVar[Any]

    def __post_init__(self, kind: Any) -> None:
        flags, save, self.options = self.flags, self.save, read_options(self.flags)
        require_format(self.out)
        require_distinct(self.out, self.data, self.model)
        if self.model:
            require_not_training(flags | ({"save": save} if save else {}))
            return
        require_savable(save, self.data, self.out)
        self.settings = own = kind(**take(flags, kind))
        own.autoencoder = AutoencoderSettings(**flags, random_state=own.random_state)
        settings.check(own)
        check(own.autoencoder)
