"""Refusing settings that cannot work, before any time is spent on training."""

from numbers import Integral

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.settings import (
    SELECTIONS,
    TARGETED,
    AutoencoderSettings,
    TranscoderSettings,
    unless_auto,
)


def activation(s: AutoencoderSettings) -> str:
    default = "sigmoid" if s.sparsity in TARGETED else "relu" if s.sparsity or s.noise else "elu"
    return str(unless_auto(s.activation, default))


def check(s: AutoencoderSettings) -> None:
    """Refuse values out of range and pairs of settings that cannot work."""
    settings.check(s)
    unit, selects = activation(s), s.sparsity in SELECTIONS
    is_shallow = len(settings.listed(s.hidden)) == 1
    conflicts = [
        (
            s.sparsity == "kl" and unit not in ("sigmoid", "tanh"),
            ("sparsity", "activation"),
            "KL needs bounded units, such as sigmoid or tanh",
        ),
        (
            selects and unit != "relu" and is_shallow,
            ("sparsity", "activation"),
            "its code is made of relu units",
        ),
        (
            s.loss == "cross_entropy" and s.output not in ("auto", "sigmoid"),
            ("loss", "output"),
            "cross-entropy needs a sigmoid output",
        ),
        (
            selects and isinstance(s.hidden, Integral) and unless_auto(s.k, 0) > s.hidden,
            ("k", "hidden"),
            "k counts the code's units",
        ),
        (
            s.nested is not None and not is_shallow,
            ("nested", "hidden"),
            "it needs one hidden layer",
        ),
        (
            not isinstance(s.hidden, str)
            and max(settings.listed(s.nested), default=0) > settings.listed(s.hidden)[-1],
            ("nested", "hidden"),
            "a prefix cannot be longer than the code",
        ),
        (
            s.solver == "lbfgs" and s.noise is not None,
            ("solver", "noise"),
            "L-BFGS needs an objective without randomness; use 'soap'",
        ),
        (
            s.solver == "lbfgs" and selects,
            ("solver", "sparsity"),
            "L-BFGS needs a continuous objective; use 'adam'",
        ),
        (
            s.noise not in (None, "gaussian") and unless_auto(s.noise_level, 0) >= 1,
            ("noise", "noise_level"),
            "the level is a share of the cells, below 1",
        ),
    ]
    for clashes, names, reason in conflicts:
        if clashes:
            first, second = (f"{name}={getattr(s, name)!r}" for name in names)
            raise FewfireError(f"{first} cannot be used with {second}: {reason}.")


def as_dictionary(s: TranscoderSettings) -> AutoencoderSettings:
    """Return the settings of the dictionary whose code and training a transcoder shares."""
    settings.check(s)
    own = AutoencoderSettings(**{n: it for n, it in settings.parameters(s).items() if n != "skip"})
    check(own)
    return own


def check_pooling(s: AutoencoderSettings) -> None:
    check(s)
    if len(settings.listed(s.hidden)) > 1 or activation(s) not in ("sigmoid", "relu"):
        raise FewfireError(
            "Patch features need an encoder with one layer of sigmoid or relu units, such as a "
            "sparse or denoising one."
        )
    if s.scale == "robust":
        raise FewfireError("Patch features cannot be used with scale='robust'.")


def check_imputing(s: AutoencoderSettings) -> None:
    if s.sparsity or s.tied or s.nested is not None or s.solver == "lbfgs":
        raise FewfireError(
            "The imputer cannot be used with sparsity, nested, tied or solver='lbfgs'."
        )
