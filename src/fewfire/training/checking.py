"""Refusing settings that cannot work, before any time is spent on training."""

from collections.abc import Iterable

import numpy as np

from fewfire import settings
from fewfire.data.scaling import Scaling
from fewfire.errors import FewfireError
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.losses import LOSSES
from fewfire.network.noise import NOISES
from fewfire.network.penalties import PENALTIES
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.settings import AutoencoderSettings, unless_auto
from fewfire.spec import activation


def _require_known(parameter: str, value: str | None, names: Iterable[str | None]) -> None:
    if value not in names:
        raise FewfireError(f"{parameter} must be one of {list(names)}, not {value!r}.")


def check(s: AutoencoderSettings) -> None:
    """Refuse values out of range, unknown names, and pairs of settings that cannot work."""
    settings.check(s)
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


def require_targets_in_range(s: AutoencoderSettings, scaling: Scaling) -> None:
    if s.loss == "cross_entropy" and not scaling.within_unit_range:
        raise FewfireError(
            f"loss='cross_entropy' needs targets within [0, 1], but with scale={s.scale!r} "
            f"they run from {scaling.low.min():.3g} to {scaling.high.max():.3g}. "
            "Use scale='minmax' or loss='squared'."
        )
