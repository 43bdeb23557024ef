"""What "auto" means, from the data's shape and statistics; and which settings cannot combine."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fewfire.errors import FewfireError
from fewfire.estimators.recipe import Recipe
from fewfire.estimators.scaling import Moments, Scaling
from fewfire.io.matrices import Matrix
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.losses import LOSSES
from fewfire.network.noise import NOISES
from fewfire.network.penalties import PENALTIES
from fewfire.network.selection import SELECTIONS
from fewfire.settings import AutoencoderSettings

if TYPE_CHECKING:
    from fewfire.estimators.columns import Columns

TARGETED = ("kl", "squared")


def unless_auto(value: Any, otherwise: Any) -> Any:
    return otherwise if isinstance(value, str) and value == "auto" else value


def _require_known(parameter: str, value: str | None, names: Iterable[str | None]) -> None:
    if value not in names:
        raise FewfireError(f"{parameter} must be one of {list(names)}, not {value!r}.")


def check_combination(s: AutoencoderSettings) -> None:
    """Refuse unknown names, and pairs of settings that cannot work."""
    _require_known("activation", s.activation, ["auto", *ACTIVATIONS])
    _require_known("loss", s.loss, LOSSES)
    _require_known("sparsity", s.sparsity, [None, *PENALTIES, *SELECTIONS])
    _require_known("noise", s.noise, [None, *NOISES])
    unit, selects = activation(s), s.sparsity in SELECTIONS
    conflicts = [
        (
            s.sparsity == "kl" and not ACTIVATIONS[unit].bounds,
            ("sparsity", "activation"),
            "KL needs bounded units, such as sigmoid or tanh",
        ),
        (
            selects and unit != "relu" and np.size(s.hidden) == 1,
            ("sparsity", "activation"),
            "its code is made of relu units",
        ),
        (
            s.loss == "cross_entropy" and s.output not in ("auto", "sigmoid"),
            ("loss", "output"),
            "cross-entropy needs a sigmoid output",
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
            s.noise and NOISES[s.noise].level_is_share and unless_auto(s.noise_level, 0) >= 1,
            ("noise", "noise_level"),
            "the level is a share of the cells, below 1",
        ),
    ]
    for clashes, names, reason in conflicts:
        if clashes:
            first, second = (f"{name}={getattr(s, name)!r}" for name in names)
            raise FewfireError(f"{first} cannot be used with {second}: {reason}.")


def activation(s: AutoencoderSettings) -> str:
    if s.activation != "auto":
        return s.activation
    return "sigmoid" if s.sparsity in TARGETED else "relu" if s.sparsity or s.noise else "elu"


def hidden(s: AutoencoderSettings, width: int, n_rows: int) -> list[int]:
    if not isinstance(s.hidden, str):
        return [int(size) for size in np.atleast_1d(s.hidden)]
    if s.sparsity in SELECTIONS:
        return [max(min(max(8 * width, 64), 16_384), 4 * unless_auto(s.k, 1))]
    if s.noise and not s.sparsity and n_rows >= 50_000 and 32 <= width <= 512:
        return [256, 256]
    if s.sparsity or s.noise:
        return [min(max(2 * width, 32), 256)]
    return [min(-(-width // 2), 128)]


def active_units(s: AutoencoderSettings, width: int, n_units: int) -> int:
    """Return ``k``, or 0 if the code is not of the top-k family."""
    if s.sparsity not in SELECTIONS:
        return 0
    k = int(unless_auto(s.k, max(1, min(32, width // 4 + 1, n_units // 8))))
    if k > n_units:
        raise FewfireError(
            f"k={k} cannot be used with hidden={n_units}: k counts the code's units."
        )
    return k


def n_weights(width: int, widths: list[int]) -> int:
    return 2 * sum(a * b for a, b in pairwise([width, *widths]))


def is_dictionary(s: AutoencoderSettings, width: int, n_units: int) -> bool:
    """Whether the code is a wide sparse one, which gets unit-norm rows and revival."""
    wide_l1 = s.sparsity == "l1" and activation(s) == "relu" and n_units >= max(2 * width, 128)
    return s.sparsity in SELECTIONS or (wide_l1 and s.solver != "lbfgs")


def scaling(
    s: AutoencoderSettings,
    moments: Moments,
    matrix: Matrix,
    columns: "Columns | None",
    dictionary: bool,
) -> Scaling:
    shares = columns.shares if columns else []
    numbers = moments.first(len(moments.count) - len(shares))
    peak = {"uint8": 255, "uint16": 65_535}.get(str(matrix.dtype).removeprefix("torch."), 0)
    if s.scale != "auto":
        method = s.scale
    elif numbers.within_unit_range:
        method = None
    elif peak:
        method = "pixels"
    elif s.loss == "cross_entropy" or s.output in ("sigmoid", "tanh"):
        method = "minmax"
    elif dictionary:
        method = "global"
    else:
        # Standardising a column that is nearly always zero would blow its few values up.
        method = "minmax" if numbers.mostly_zeros and len(numbers.count) >= 32 else "standard"
    return Scaling.fit(method, moments, shares, peak)


def recipe(
    s: AutoencoderSettings, scaling: Scaling, range_is_final: bool, dictionary: bool
) -> Recipe:
    return Recipe(
        s.loss,
        _output(s, scaling, range_is_final, dictionary),
        _weight_decay(s, scaling),
        s.sparsity,
        float(s.sparsity_target),
        _sparsity_weight(s, scaling, dictionary),
        s.noise,
        _noise_level(s, scaling),
    )


def _output(
    s: AutoencoderSettings, scaling: Scaling, range_is_final: bool, dictionary: bool
) -> str:
    if s.loss == "cross_entropy":
        if not scaling.within_unit_range:
            raise FewfireError(
                f"loss='cross_entropy' needs targets within [0, 1], but with scale={s.scale!r} "
                f"they run from {scaling.low.min():.3g} to {scaling.high.max():.3g}. "
                "Use scale='minmax' or loss='squared'."
            )
        return "sigmoid"
    bounded = scaling.within_unit_range and (range_is_final or scaling.method == "pixels")
    squashes = bounded and not dictionary and activation(s) != "linear"
    # A sigmoid suits ink on a blank ground, but makes it hard to pass a photograph's greys through.
    squashes = squashes and (not s.noise or bool(s.sparsity) or scaling.zeros > 0.25)
    return str(unless_auto(s.output, "sigmoid" if squashes else "linear"))


def _typical_spread(scaling: Scaling) -> float:
    if scaling.category_sizes and not scaling.variance:
        return 0.5
    return math.sqrt(scaling.variance / scaling.n_numbers)


def _weight_decay(s: AutoencoderSettings, scaling: Scaling) -> float:
    """A penalty on mean activations only shapes the features if the weights are kept small."""
    wanted = min(6e-5 * scaling.variance, 3e-3) if s.sparsity in TARGETED else 0
    return float(unless_auto(s.weight_decay, wanted))


def _sparsity_weight(s: AutoencoderSettings, scaling: Scaling, dictionary: bool) -> float:
    """The squared penalty's default has KL's curvature at the target; L1's is a soft threshold."""
    p = s.sparsity_target
    threshold = _typical_spread(scaling) * (0.04 * math.sqrt(scaling.width) if dictionary else 0.07)
    defaults = {"kl": 3, "squared": 1.5 / (p * (1 - p)), "l1": threshold}
    return float(unless_auto(s.sparsity_weight, defaults.get(s.sparsity or "", 0)))


def _noise_level(s: AutoencoderSettings, scaling: Scaling) -> float:
    if s.noise is None:
        return 0.0
    default = 0.25 if NOISES[s.noise].level_is_share else min(_typical_spread(scaling), 0.5)
    return float(unless_auto(s.noise_level, default))
