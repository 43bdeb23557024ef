"""The commands' arguments. Their work is imported only when they run, so that help is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import fewfire as ff
from fewfire import __version__, settings
from fewfire.cli.flags import Flags, with_flags
from fewfire.cli.help import leading
from fewfire.io.formats import PICTURES, suffix_of

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Given = dict[str, Any]
Data = Annotated[
    Path,
    Argument(
        help="A table, an array file or a picture; or a folder or glob of pictures, shards or a "
        "table's parts."
    ),
]
ModelFile = Annotated[
    Path, Argument(help="A model file, another tool's folder, or hf://owner/name/folder.")
]
Output = Annotated[
    Path, Option("--out", "-o", help="The file to write; its extension picks the format.")
]
Saved = Annotated[Path | None, Option("--model", help="Use this saved model instead of training.")]
Save = Annotated[Path | None, Option(help="Also save the trained model here.")]
Reading = Annotated[Given, Flags(settings.ReadOptions, without=("default_missing",))]
Running = Annotated[Given, Flags(settings.TableSettings, ("device", "missing"))]
Network = Annotated[Given, Flags(settings.AutoencoderSettings)]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fewfire {__version__}")
        raise typer.Exit


@app.callback()
def program(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn features from unlabelled data with sparse, denoising and stacked autoencoders."""


@app.command()
def demo(
    out: Annotated[Path, Option("--out", "-o", help="The folder to write.")] = Path("fewfire-demo"),
) -> None:
    """Learn edge detectors and a denoiser from two photographs."""
    from fewfire.cli.demo import run

    run(out)


@app.command(cls=leading("out", "layer", "site", "n_tokens"))
@with_flags
def collect(
    model: Annotated[str, Argument(help="A Hugging Face language model's name or folder.")],
    text: Annotated[Path, Argument(help="A text file, or a folder or glob of them.")],
    out: Annotated[Path, Option("--out", "-o", help="The new folder of shards.")],
    layer: Annotated[int, Option(min=0, help="The block, from 0.")],
    reading: Annotated[Given, Flags(settings.ReadOptions, ("encoding",))],
    running: Annotated[Given, Flags(settings.RunSettings, ("device", "verbose"))],
    site: Annotated[
        str,
        Option(
            help="residual: the block's output. mlp: its MLP's input and output, for a transcoder. "
            "Or mlp_out, attention_out or heads."
        ),
    ] = "residual",
    context: Annotated[int, Option(min=2, help="The longest passage, in tokens.")] = 128,
    n_tokens: Annotated[int | None, Option(min=1, help="Stop after this many tokens.")] = None,
) -> None:
    """Write a language model's activations on a text, with their tokens."""
    ff.files.collect(
        model, text, out, layer, site, context=context, n_tokens=n_tokens, **reading, **running
    )


@app.command(cls=leading("out", "hidden", "sparsity", "k", "noise", "labels", "ignore", "patch"))
@with_flags
def train(
    data: Data,
    out: Annotated[Path, Option("--out", "-o", help="The model file to write.")],
    network: Network,
    classifier: Annotated[
        Given, Flags(settings.ClassifierSettings, ("fine_tune", "dropout", "unlabeled"))
    ],
    transcoder: Annotated[Given, Flags(settings.TranscoderSettings, ("skip",))],
    reading: Reading,
    targets: Annotated[
        Path | None,
        Option(
            help="Train a transcoder to predict these rows. For an MLP's shards, name them again."
        ),
    ] = None,
    clean: Annotated[
        bool, Option("--clean", help="Train a denoiser of pictures on these clean ones.")
    ] = False,
    stack: Annotated[
        bool, Option("--stack", help="Train one autoencoder for each width in --hidden.")
    ] = False,
    labels: Annotated[
        str | None,
        Option(
            help="Train a classifier on this column or file; or 'folders', if each class "
            "of pictures has its folder. A blank label means unlabelled."
        ),
    ] = None,
    patch: Annotated[
        int | None, Option(min=1, help="Train on patches of pictures, this many pixels wide.")
    ] = None,
    pools: Annotated[
        int | None,
        Option(
            min=1, help="Describe whole pictures by their patches' codes, in pools × pools regions."
        ),
    ] = None,
    patches: Annotated[int, Option(min=1, max=10**9, help="How many patches to sample.")] = 100_000,
    checkpoint: Annotated[
        Path | None, Option(help="Save the run to this folder at intervals, and resume from it.")
    ] = None,
) -> None:
    """Train an autoencoder, a stack, a classifier, a transcoder or a model of pictures."""
    flags = network | classifier | reading | ({"clean": True} if clean else {}) | {"pools": pools}
    ff.files.train(
        data, out, stack, labels, patch, patches, checkpoint, targets=targets, **transcoder, **flags
    )


@app.command(cls=leading("out"))
@with_flags
def encode(model: ModelFile, data: Data, out: Output, running: Running, reading: Reading) -> None:
    """Write each row's code; top-k codes are best kept as .npz."""
    ff.files.encode(model, data, out, **running, **reading)


@app.command(cls=leading("out", "noise_level", "save"))
@with_flags
def denoise(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="[MODEL] DATA",
            help="A picture or a folder of them; after a model file, also a table or an array.",
        ),
    ],
    out: Output,
    denoiser: Annotated[Given, Flags(settings.ImageDenoiserSettings, without=("clean",))],
    running: Annotated[Given, Flags(settings.TableSettings, ("missing",))],
    reading: Reading,
    save: Save = None,
) -> None:
    """Take the noise out of pictures, with no need of a model; or with one, restore rows."""
    if len(paths) > 2 or (len(paths) == 2 and suffix_of(paths[0]) in PICTURES):
        raise ff.FewfireError("Give one picture, or a folder, or a pattern in quotes.")
    model = paths[0] if len(paths) == 2 else None
    ff.files.denoise(model, paths[-1], out, save, **denoiser, **running, **reading)


@app.command(cls=leading("out"))
@with_flags
def predict(model: ModelFile, data: Data, out: Output, running: Running, reading: Reading) -> None:
    """Write a classifier's label and its probability for each row, or a transcoder's rows."""
    ff.files.predict(model, data, out, **running, **reading)


@app.command(
    cls=leading(
        "out", "contamination", "window", "group", "novelty", "intervals", "ignore", "save", "model"
    )
)
@with_flags
def outliers(
    data: Data,
    out: Output,
    detector: Annotated[
        Given,
        Flags(
            settings.DetectorSettings,
            ("contamination", "novelty", "patch", "window", "time", "group"),
        ),
    ],
    network: Network,
    reading: Reading,
    save: Save = None,
    model: Saved = None,
    heat_maps: Annotated[
        Path | None, Option(help="Write each picture to this folder, tinted where it is odd.")
    ] = None,
    intervals: Annotated[
        Path | None, Option(help="Write the incidents, or runs of outliers, to this table.")
    ] = None,
) -> None:
    """Score and flag outliers, naming the columns that explain them."""
    ff.files.outliers(
        data, out, model, save, heat_maps, intervals, **detector, **network, **reading
    )


@app.command(cls=leading("out", "missing", "ignore", "draws", "save", "model"))
@with_flags
def impute(
    data: Data,
    out: Output,
    network: Network,
    reading: Reading,
    save: Save = None,
    model: Saved = None,
    draws: Annotated[
        int | None,
        Option(min=1, help="Write this many copies, with gaps drawn at random and a column draw."),
    ] = None,
) -> None:
    """Fill a table's missing numbers and categories."""
    ff.files.impute(data, out, model, save, draws, **network, **reading)


@app.command(cls=leading("out", "text", "cells"))
@with_flags
def report(
    model: ModelFile,
    data: Data,
    out: Annotated[Path, Option("--out", "-o", help="The HTML page to write.")],
    running: Running,
    reading: Reading,
    text: Annotated[
        str | None,
        Option(
            help="Show this with each example: columns of the table, or a file with a line a row."
        ),
    ] = None,
    targets: Annotated[
        Path | None, Option(help="A transcoder's, unless the shards hold them.")
    ] = None,
    cells: Annotated[
        bool, Option("--cells", help="Show the values that a detector found odd, and expected.")
    ] = False,
) -> None:
    """Write one HTML page: an autoencoder's units, a detector's alarms or an imputer's errors."""
    ff.files.report(model, data, out, text, targets, cells, **running, **reading)


@app.command()
def export(
    model: ModelFile,
    to: Annotated[str, Option(help="saelens, sparsify, onnx or mat.")],
    out: Annotated[Path, Option("--out", "-o", help="The file or folder to write.")],
    model_name: Annotated[str | None, Option(help="For SAELens: the language model.")] = None,
    hook_name: Annotated[
        str | None, Option(help="For SAELens: such as blocks.3.hook_resid_post.")
    ] = None,
) -> None:
    """Write a model in another tool's format."""
    ff.files.export(model, out, to, model_name=model_name, hook_name=hook_name)


@app.command()
def info(model: ModelFile) -> None:
    """Describe a saved model."""
    ff.files.info(model)
