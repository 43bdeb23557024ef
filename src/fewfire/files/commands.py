"""Each command checks its arguments, and only then imports its work, since torch loads slowly."""

from pathlib import Path
from typing import Any

from fewfire.conflicts import check_imputing
from fewfire.errors import FewfireError
from fewfire.files.arguments import (
    Cleaning,
    Flags,
    only,
    pooling_settings,
    read_options,
    require_distinct,
    require_not_training,
    require_pictures,
    require_savable,
    take,
    training_settings,
)
from fewfire.io.atomic import PathLike, require_writable
from fewfire.io.formats import (
    PICTURES,
    WRITTEN,
    WRITTEN_TABLES,
    files_at,
    is_on_hub,
    require_format,
    require_no_shards,
)
from fewfire.log import aligned, leads, say
from fewfire.rules import COUNT
from fewfire.settings import (
    EXPORTS,
    ClassifierSettings,
    DetectorSettings,
    ImageDenoiserSettings,
    ImputerSettings,
    ReadOptions,
    TranscoderSettings,
)
from fewfire.sites import origin_of


def collect(
    model: PathLike, text: PathLike, out: PathLike, layer: int, site: str = "residual", **flags: Any
) -> None:
    """Write shards of a language model's activations on a text, with their tokens."""
    origin_of(layer, site)
    files_at(text)
    require_no_shards(Path(out))
    from fewfire.lm import Activations

    verbose = flags.pop("verbose", "auto")
    source = Activations(model, text, layer, site, **flags)
    source.save(out, verbose)
    say(f"Collected {source.n_rows:,} tokens at {source.origin['hook_name']}. Wrote {out}.")


def train(
    data: PathLike,
    out: PathLike,
    stack: bool = False,
    labels: str | None = None,
    patch: int | None = None,
    patches: int = 100_000,
    checkpoint: PathLike | None = None,
    **flags: Any,
) -> None:
    """Train on a file and save the model. ``labels`` names a column or a file.

    With ``targets``, a file or shards, train a transcoder.
    """
    options = read_options(flags)
    tuning = take(flags, ClassifierSettings, "fine_tune", "dropout", "unlabeled")
    targets, transcoding = flags.pop("targets", None), take(flags, TranscoderSettings, "skip")
    pools, is_denoiser = flags.pop("pools", None), flags.get("clean", False)

    others = {"stack": stack, "labels": labels, "patch": patch, "pools": pools}
    others = {name: it for name, it in others.items() if it} | tuning | transcoding

    def settings_of(flags: Flags) -> Any:
        if targets:
            return only(TranscoderSettings, flags | others, "--targets")
        if transcoding:
            raise FewfireError("--skip and --no-skip are for --targets.")
        if is_denoiser:
            return only(ImageDenoiserSettings, flags | others, "--clean")
        if pools:
            return pooling_settings(flags, tuning, patch, pools, stack, labels is not None)
        return training_settings(flags, tuning, stack, labels is not None)

    settings_of(flags)
    require_distinct(out, data, labels if labels and Path(labels).is_file() else None, targets)
    if leads():
        require_writable(out)
    if patch and labels and not pools:
        raise FewfireError(
            "--patch with --labels needs --pools, since labels are of whole pictures."
        )
    if is_denoiser:
        require_pictures(data, "--clean")
    from fewfire.files import training

    size = None if pools else patch
    training.train(
        data, out, options, flags, settings_of, labels, size, patches, checkpoint, targets
    )


def _applied(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    flags: Flags,
    suffixes: tuple[str, ...] = WRITTEN,
) -> ReadOptions:
    require_distinct(out, data, model)
    if suffixes:
        require_format(out, suffixes)
    options = read_options(flags)
    require_not_training(flags)
    return options


def encode(model: PathLike, data: PathLike, out: PathLike, **flags: Any) -> None:
    """Write each row's code; in a table, beside the columns that were not learnt from."""
    options = _applied(model, data, out, flags)
    from fewfire.files import applying

    applying.encode(model, data, out, options, flags)


def denoise(
    model: PathLike | None,
    data: PathLike,
    out: PathLike,
    save: PathLike | None = None,
    **flags: Any,
) -> None:
    """Write restored rows, a restored picture, or a folder of them.

    Without a ``model``, an ``ImageDenoiser`` learns from the pictures, and ``save`` keeps it.
    """
    has_pictures = any(file.suffix.lower() in PICTURES for file in files_at(data))
    if model is None:
        settings = only(ImageDenoiserSettings, flags, "pictures that are denoised without a model")
        require_pictures(data, "Without a model, denoise")
        require_distinct(out, data)
        require_savable(save, data, out)
        from fewfire.files import pictures

        pictures.denoise_alone(settings, data, Path(out), save)
        return
    applied = take(flags, ImageDenoiserSettings, "noise_level", "views")
    only(ImageDenoiserSettings, applied, "")
    require_not_training({"save": save} if save else {})
    options = _applied(model, data, out, flags, () if has_pictures else WRITTEN)
    from fewfire.files import applying

    applying.denoise(model, data, out, options, flags, applied)


def predict(model: PathLike, data: PathLike, out: PathLike, **flags: Any) -> None:
    """Write a classifier's label for each row; in a table, with its probability."""
    options = _applied(model, data, out, flags)
    from fewfire.files import applying

    applying.predict(model, data, out, options, flags)


def report(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    text: str | None = None,
    targets: PathLike | None = None,
    cells: bool = False,
    **flags: Any,
) -> None:
    """Write the HTML report. ``text`` names columns to show, or a file with a line for each row.

    With ``cells``, a detector's page has the values that it found odd.
    """
    require_distinct(out, text if text and Path(text).is_file() else None, targets)
    options = _applied(model, data, out, flags, (".html", ".htm"))
    from fewfire.files import applying

    applying.report(model, data, out, options, flags, text, targets, cells)


def outliers(
    data: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    save: PathLike | None = None,
    heat_maps: PathLike | None = None,
    intervals: PathLike | None = None,
    **flags: Any,
) -> None:
    """Score and flag each row, by the saved detector ``model`` or by one trained on ``data``.

    ``heat_maps`` is a folder for copies of the pictures that show where they are odd, and
    ``intervals`` a table for the incidents.
    """
    job = Cleaning(data, out, model, save, flags, DetectorSettings)
    if intervals:
        require_format(intervals, WRITTEN_TABLES)
        require_distinct(intervals, data, model)
        require_writable(intervals)
        if Path(intervals).resolve() in (Path(it).resolve() for it in (out, save) if it):
            raise FewfireError("--intervals needs a file of its own.")
    from fewfire.files import cleaning

    cleaning.outliers(job, heat_maps, intervals)


def impute(
    data: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    save: PathLike | None = None,
    draws: int | None = None,
    **flags: Any,
) -> None:
    """Fill the gaps, by the saved imputer ``model`` or by one trained on ``data``.

    With ``draws``, write that many copies one after another, with their gaps drawn at random.
    """
    if not (draws is None or COUNT.accepts(draws)):
        raise FewfireError(f"draws must be {COUNT.text}, not {draws!r}.")
    seed = flags.pop("random_state", None) if model and draws else flags.get("random_state")
    job = Cleaning(data, out, model, save, flags, ImputerSettings)
    if not model:
        check_imputing(job.settings.autoencoder)
    from fewfire.files import cleaning

    cleaning.impute(job, draws, seed)


def export(model: PathLike, out: PathLike, to: str, **names: str | None) -> None:
    """Write a saved model in another tool's format. ``names`` are as for `fewfire.export`."""
    if to not in EXPORTS:
        raise FewfireError(f"to must be one of {list(EXPORTS)}, not {to!r}.")
    require_distinct(out, model)
    from fewfire.files import applying

    applying.export(model, out, to, **names)


def info(model: PathLike) -> None:
    """Describe a saved model."""
    from fewfire.io import archive

    is_foreign = is_on_hub(model) or Path(model).is_dir() or Path(model).suffix == ".npz"
    tree = {} if is_foreign else archive.read(model, "model", as_torch=False)[1]
    if "summary" in tree:
        say(*aligned(tree["summary"]))
        return
    from fewfire.interchange import read_model
    from fewfire.model.describing import summary

    say(*aligned(summary(read_model(model))))
