"""Every estimator's parameters, declared once for validation, docstrings and flags.

This module imports only the standard library, so that ``--help`` is instant.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, ClassVar

from fewfire import rules
from fewfire.errors import FewfireError
from fewfire.rules import AUTO, COUNT, NAME, NONE, NOT_NEGATIVE, POSITIVE, SWITCH, Rule, one_of

Labels = str | float | Sequence[str | float] | None


#: The parts that can be asked for by name. Their classes, in ``network/``, need torch.
ACTIVATIONS = "sigmoid", "tanh", "relu", "elu", "linear"
LOSSES = "squared", "cross_entropy"
PENALTIES, SELECTIONS = ("kl", "squared", "l1"), ("topk", "batch_topk", "jumprelu")
NOISES = "gaussian", "dropout", "masking", "salt_pepper", "swap"
EXPORTS = "saelens", "sparsify", "onnx", "mat"
#: The penalties that aim at ``sparsity_target``.
TARGETED = "kl", "squared"


def setting(default: Any, rule: Rule, doc: str, *, kw_only: bool = True) -> Any:
    return field(default=default, metadata={"rule": rule, "doc": doc}, kw_only=kw_only)


@dataclass(eq=False, repr=False)
class RunSettings:
    #: The public name of the estimator that has these parameters.
    kind: ClassVar[str]

    device: Any = setting(
        "auto", rules.DEVICE, "Where to compute. auto takes a CUDA GPU if the job is large enough."
    )
    random_state: Any = setting(
        None, NONE | rules.SEED, "The same seed gives the same model on the same machine."
    )
    verbose: bool | str = setting(
        "auto",
        rules.VERBOSITY,
        "Show progress. auto draws a bar on terminals and in notebooks, and is silent elsewhere.",
    )


@dataclass(eq=False, repr=False)
class TableSettings(RunSettings):
    ignore: Labels = setting(
        None, NONE | rules.LABELS, "Columns not to learn from, by name or position from 0."
    )
    categorical: Labels = setting(
        None, NONE | rules.LABELS, "Columns to treat as categories, by name or position from 0."
    )
    numeric: Labels = setting(
        None, NONE | rules.LABELS, "Columns to treat as numbers, by name or position from 0."
    )
    missing: Labels = setting(
        None, NONE | rules.LABELS, "Further values that mean a missing cell, such as -200."
    )
    default_missing: bool = setting(
        True, SWITCH, "Take NA, N/A, NaN, null, ? and a spreadsheet's errors for missing cells."
    )


@dataclass(eq=False, repr=False)
class AutoencoderSettings(TableSettings):
    kind = "Autoencoder"

    hidden: int | Sequence[int] | str = setting(
        "auto",
        AUTO | rules.WIDTHS,
        "The code's width, or the encoder's widths with the code last. The decoder mirrors them.",
    )
    activation: str = setting(
        "auto",
        one_of("auto", *ACTIVATIONS),
        "The hidden units: sigmoid, tanh, relu, elu or linear. auto takes sigmoid for the kl and "
        "squared penalties, relu for other sparse codes and with noise, and otherwise elu.",
    )
    output: str = setting(
        "auto",
        one_of("auto", "sigmoid", "tanh", "linear"),
        "The last layer's activation. auto takes sigmoid for data within [0, 1].",
    )
    tied: bool = setting(False, SWITCH, "Make the decoder's weights the encoder's, transposed.")
    loss: str = setting(
        "squared",
        one_of(*LOSSES),
        "squared, or cross_entropy for targets within [0, 1]; summed over columns.",
    )
    weight_decay: float | str = setting(
        "auto",
        AUTO | NOT_NEGATIVE,
        "Adds weight_decay / 2 times the sum of squared weights. auto is 0, except with the kl and "
        "squared penalties, where it follows the data's variance.",
    )
    sparsity: str | None = setting(
        None,
        one_of(None, *PENALTIES, *SELECTIONS),
        "A penalty (kl, squared, l1), or a rule that keeps k units a row (topk, batch_topk, "
        "jumprelu).",
    )
    sparsity_target: float = setting(
        0.1, rules.PROBABILITY, "The mean activation that kl and squared aim for."
    )
    sparsity_weight: float | str = setting(
        "auto", AUTO | NOT_NEGATIVE, "The penalty's weight. auto is 3 for kl."
    )
    k: int | str = setting(
        "auto", AUTO | COUNT, "Active units a row, for topk, batch_topk and jumprelu."
    )
    nested: int | Sequence[int] | None = setting(
        None,
        NONE | rules.WIDTHS,
        "Matryoshka: the first so many units of the code must also reconstruct alone, for each of "
        "these counts.",
    )
    noise: str | None = setting(
        None,
        one_of(None, *NOISES),
        "Corrupts the inputs in training: gaussian, dropout, masking, salt_pepper or swap.",
    )
    noise_level: float | str = setting(
        "auto",
        AUTO | NOT_NEGATIVE,
        "The standard deviation of gaussian noise, in scaled units; else the share of cells hit.",
    )
    scale: str | None = setting(
        "auto",
        one_of("auto", "minmax", "standard", "robust", None),
        "How to scale the columns. auto gives pixels one range, a wide dictionary's input one "
        "centre and one factor, and other columns a robust centre and spread each. robust also "
        "warps the skewed ones.",
    )
    solver: str = setting(
        "auto",
        one_of("auto", "lbfgs", "soap", "adam", "sgd"),
        "lbfgs uses all rows at once; the others use minibatches. auto chooses from the job.",
    )
    max_iter: int | str = setting("auto", AUTO | COUNT, "The most L-BFGS iterations, else epochs.")
    tol: float | str = setting(
        "auto",
        AUTO | NOT_NEGATIVE,
        "Stop when the objective falls by less than this share over 5 iterations. Minibatch "
        "solvers heed it with early_stopping, or if it is given and the schedule is constant.",
    )
    batch_size: int | str = setting("auto", AUTO | COUNT, "Rows to a minibatch.")
    learning_rate: float | str = setting("auto", AUTO | POSITIVE, "A minibatch solver's peak rate.")
    schedule: str = setting(
        "auto",
        one_of("auto", "constant"),
        "auto warms the rate up, and decays it when the run's length is known.",
    )
    early_stopping: bool = setting(
        False, SWITCH, "Hold out a tenth of the rows, and keep the model that does best on them."
    )
    precision: str = setting(
        "auto",
        one_of("auto", "float32", "float64"),
        "The type to train in. auto multiplies in fewer bits while that is faster and harmless.",
    )


def _with_default(name: str, default: Any) -> Any:
    return setting(default, **AutoencoderSettings.__dataclass_fields__[name].metadata)


@dataclass(eq=False, repr=False)
class SparseSettings(AutoencoderSettings):
    kind = "SparseAutoencoder"

    sparsity: str | None = _with_default("sparsity", "kl")


@dataclass(eq=False, repr=False)
class DenoisingSettings(AutoencoderSettings):
    kind = "DenoisingAutoencoder"

    noise: str | None = _with_default("noise", "gaussian")


@dataclass(eq=False, repr=False)
class StackSettings(RunSettings):
    kind = "StackedAutoencoder"

    layers: Sequence[Any] | None = setting(
        None,
        rules.ESTIMATOR,
        "The autoencoders, from the input inwards. None is two denoising ones.",
        kw_only=False,
    )
    fine_tune: bool = setting(
        True, SWITCH, "Afterwards train the unrolled network as a whole.", kw_only=False
    )
    max_iter: int | str = setting("auto", AUTO | COUNT, "Epochs of fine-tuning.")


@dataclass(eq=False, repr=False)
class ClassifierSettings(RunSettings):
    kind = "AutoencoderClassifier"

    encoder: Any = setting(
        None,
        rules.ESTIMATOR,
        "An autoencoder, a stack or PatchFeatures to pretrain; in a FrozenEstimator, one that is "
        "trained already. None is PatchFeatures where it suits, and else a denoising autoencoder.",
        kw_only=False,
    )
    fine_tune: bool = setting(
        True, SWITCH, "Train the encoder on the labels too, not just the softmax.", kw_only=False
    )
    pretrain: bool = setting(True, SWITCH, "False starts from random weights, for comparison.")
    weight_decay: float | str = setting(
        "auto",
        AUTO | NOT_NEGATIVE,
        "Weight decay while learning the labels. auto cross-validates it for a softmax alone, and "
        "is 1e-4 in fine-tuning.",
    )
    dropout: float | str = setting(
        "auto",
        AUTO | rules.SHARE,
        "The share of hidden units dropped in fine-tuning. auto is 0.2, or 0.4 for wide layers.",
    )
    max_iter: int | str = setting("auto", AUTO | COUNT, "Epochs of fine-tuning.")
    learning_rate: float | str = setting("auto", AUTO | POSITIVE, "Fine-tuning's peak rate.")
    early_stopping: bool = _with_default("early_stopping", False)
    unlabeled: int | str | None = setting(
        "auto",
        one_of("auto", -1, None),
        "-1 if that label marks rows without one, as in scikit-learn; None if it is a class. auto "
        "says which it took, or asks.",
    )


@dataclass(eq=False, repr=False)
class DetectorSettings(RunSettings):
    kind = "AutoencoderDetector"

    autoencoder: Any = setting(
        None,
        rules.ESTIMATOR,
        "An autoencoder whose parameters for the data to use. If it sets any others, such a "
        "network also has a vote.",
        kw_only=False,
    )
    contamination: float = setting(
        0.05, rules.MINORITY, "The share of rows like the training rows to flag.", kw_only=False
    )
    novelty: bool = setting(
        False,
        SWITCH,
        "The training rows are known to be clean, so learn from even the most extreme.",
    )
    patch: int | str | None = setting(
        "auto",
        AUTO | NONE | rules.SIDE,
        "Judge pictures by their patches of this many pixels a side, to find defects anywhere. "
        "auto is 8 for pictures from 64 × 64 on, and otherwise None.",
    )
    window: int | str | None = setting(
        None,
        AUTO | NONE | rules.WINDOW,
        "For a log of sensors: judge each row with so many rows up to it. auto finds the number "
        "from the data.",
    )
    time: int | str | None = setting(
        "auto",
        NONE | rules.COLUMN,
        "The column of times, by name or position. auto finds it; none ignores all times.",
    )
    group: int | str | None = setting(
        "auto",
        NONE | rules.COLUMN,
        "The column that tells machines apart. auto takes one that explains why times repeat.",
    )


@dataclass(eq=False, repr=False)
class ImputerSettings(RunSettings):
    kind = "AutoencoderImputer"

    autoencoder: Any = setting(
        None,
        rules.ESTIMATOR,
        "An autoencoder whose parameters to use. What it leaves at auto is chosen for imputing.",
        kw_only=False,
    )


@dataclass(eq=False, repr=False)
class ImageDenoiserSettings(RunSettings):
    kind = "ImageDenoiser"

    noise_level: float | str = setting(
        "auto",
        AUTO | POSITIVE,
        "The deviation of Gaussian noise: a share of white, or from 1 on in the pictures' own "
        "units. auto finds each picture's noise, which may be Poisson too.",
        kw_only=False,
    )
    clean: bool = setting(
        False, SWITCH, "The training pictures are clean, so add the noise.", kw_only=False
    )
    max_iter: int | str = setting(
        "auto",
        AUTO | rules.WHOLE,
        "Steps of training. 0 keeps the weights that fewfire comes with.",
    )
    views: int | str = setting(
        "auto",
        one_of("auto", 1, 2, 4, 8),
        "Average so many turned and shifted copies of each picture, in as many times as long. auto "
        "is 4, or 1 with clean=True or max_iter=0.",
    )


@dataclass(eq=False, repr=False)
class PatchSettings(RunSettings):
    kind = "PatchFeatures"

    hidden: int | str = setting(
        "auto", AUTO | COUNT, "The number of filters. auto is the encoder's, or 400.", kw_only=False
    )
    size: int = setting(6, rules.SIDE, "A patch's side, in pixels.", kw_only=False)
    pools: int = setting(
        2, COUNT, "Codes are averaged over this many regions, down and across.", kw_only=False
    )
    encoder: Any = setting(
        None,
        rules.ESTIMATOR,
        "The autoencoder of the patches: one layer of sigmoid or relu units. None is a top-k one.",
        kw_only=False,
    )


@dataclass(eq=False, repr=False)
class TranscoderSettings(RunSettings):
    kind = "Transcoder"

    hidden: int | str = setting("auto", AUTO | COUNT, "The code's width.", kw_only=False)
    k: int | str = setting("auto", AUTO | COUNT, "Active units a row.", kw_only=False)
    skip: bool = setting(
        True, SWITCH, "Add a linear map of the input to the output.", kw_only=False
    )
    sparsity: str = setting(
        "topk", one_of(*SELECTIONS), "The rule that keeps k units: topk, batch_topk or jumprelu."
    )
    max_iter: int | str = setting("auto", AUTO | COUNT, "Epochs.")
    batch_size: int | str = _with_default("batch_size", "auto")
    learning_rate: float | str = _with_default("learning_rate", "auto")
    precision: str = _with_default("precision", "auto")


KINDS = {
    settings.kind: settings
    for settings in (
        *(AutoencoderSettings, SparseSettings, DenoisingSettings, StackSettings),
        *(ClassifierSettings, DetectorSettings, ImputerSettings, ImageDenoiserSettings),
        *(PatchSettings, TranscoderSettings),
    )
}


def parameters(settings: RunSettings) -> dict[str, Any]:
    return {entry.name: getattr(settings, entry.name) for entry in fields(settings)}


def listed(labels: Any) -> list[Any]:
    """Return the value of a parameter that takes one label or several, as a list."""
    return [] if labels is None else [labels] if isinstance(labels, str | Real) else list(labels)


def unless_auto(value: Any, otherwise: Any) -> Any:
    return otherwise if isinstance(value, str) and value == "auto" else value


def chosen[S: RunSettings](settings: S, **choices: Any) -> S:
    """Return a copy of the parameters, with ``choices`` in place of those left at "auto"."""
    decided = {name: unless_auto(getattr(settings, name), it) for name, it in choices.items()}
    return replace(settings, **decided)


def check(settings: RunSettings | ReadOptions) -> None:
    """Raise an error that names the first parameter out of its range."""
    for entry in fields(settings):
        rule, value = entry.metadata["rule"], getattr(settings, entry.name)
        if not rule.accepts(value):
            raise FewfireError(f"{entry.name} must be {rule.text}, not {value!r}.")


def documented[Class: type](cls: Class) -> Class:
    """Put the numpydoc entries of a class's parameters where its docstring says {parameters}."""
    shared = TableSettings.__dataclass_fields__
    entries = [
        f"{entry.name} : {entry.metadata['rule'].text}, default={entry.default!r}\n"
        + textwrap.indent(textwrap.fill(entry.metadata["doc"], 88), "    ")
        for entry in sorted(fields(cls), key=lambda entry: entry.name in shared)
    ]
    head, _, body = (cls.__doc__ or "").partition("\n")
    section = "\n".join(["Parameters", "----------", *entries])
    cls.__doc__ = f"{head}\n{textwrap.dedent(body)}".replace("{parameters}", section)
    return cls


@dataclass
class ReadOptions:
    """What a user can say about a file where it cannot speak for itself."""

    header: bool | None = setting(None, NONE | SWITCH, "Whether the first row names the columns.")
    skip_lines: int | None = setting(
        None, NONE | rules.WHOLE, "How many lines of title precede the table."
    )
    separator: str | None = setting(
        None, NONE | NAME, "The character between cells, or 'tab', or 'space' for runs of spaces."
    )
    decimal: str | None = setting(
        None, one_of(None, ".", ","), "The decimal mark, '.' or ',', where the cells leave it open."
    )
    encoding: str | None = setting(
        None, NONE | rules.ENCODING, "The text's encoding, if not UTF-8, UTF-16 or Windows-1252."
    )
    transpose: bool = setting(False, SWITCH, "The examples are the file's columns, not its rows.")
    variable: str | None = setting(
        None, NONE | NAME, "Which array of a .npz, .mat or .safetensors file."
    )
    sheet: str | None = setting(None, NONE | NAME, "Which sheet of a workbook.")
    default_missing: bool = setting(
        True, **TableSettings.__dataclass_fields__["default_missing"].metadata
    )
