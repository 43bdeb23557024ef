"""What "auto" means, from the data's shape and statistics; and which settings cannot combine."""

import copy
import math
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from fewfire import settings
from fewfire.conflicts import activation
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Dataset, Schema, device_of
from fewfire.errors import FewfireError
from fewfire.machine import hardware
from fewfire.machine.memory import require_memory
from fewfire.machine.ranks import Ranks
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.noise import NOISES
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.settings import (
    TARGETED,
    AutoencoderSettings,
    DetectorSettings,
    ImputerSettings,
    RunSettings,
    chosen,
    unless_auto,
)
from fewfire.solvers import SOLVERS, lbfgs, minibatch
from fewfire.spec import Spec, hidden, is_dictionary

#: Where errors are judged by ratios as much as by sums, a column more skewed than this is warped.
MOST_SKEW = 0.75
MAX_WEIGHTS = 4_000_000_000
#: A default fit evaluates the network about this many times for each row.
TYPICAL_PASSES = 50


def resolve(s: AutoencoderSettings, rows: Dataset) -> Spec:
    """Decide everything about an autoencoder and its training."""
    require_targets_in_range(s, rows.schema.scaling)
    n_rows, scaling = rows.count() or 0, rows.schema.scaling
    spec = designed(s, rows.schema, n_rows)
    is_plain = (spec.activation, spec.output) == ("relu", "linear") and not (s.sparsity or s.tied)
    is_told = n_rows >= 10_000 and max(spec.widths) <= 1024 and not scaling.category_sizes
    is_told = is_told and scaling.typical_spread < 2
    is_narrowed = bool(s.noise) and len(spec.hidden) > 1 and spec.hidden[-1] < scaling.width
    return planned(replace(spec, starts_linear=is_plain and is_told and is_narrowed), s, rows)


def skew_borne(s: AutoencoderSettings) -> float:
    """Return how skewed a column may be and stay unwarped.

    A plain or denoising autoencoder is there to make the squared error small in the columns' own
    units, which a warp would work against.
    """
    return MOST_SKEW if s.scale == "robust" else 2.0 if s.sparsity else math.inf


def designed(s: AutoencoderSettings, schema: Schema, n_rows: int) -> Spec:
    """Decide an autoencoder's shape and objective."""
    width, scaling = schema.width, schema.scaling
    widths = hidden(s, width, 0 if schema.provisional else n_rows)
    return Spec(
        s,
        widths=(width, *widths, *widths[-2::-1], width),
        hidden=widths,
        activation=activation(s),
        output=_output(s, scaling, range_is_final=schema.provisional is None),
        tied=bool(s.tied),
        loss=s.loss,
        weight_decay=_weight_decay(s, scaling),
        sparsity=s.sparsity,
        sparsity_target=float(s.sparsity_target),
        sparsity_weight=_sparsity_weight(s, scaling),
        k=_active_units(s, width, widths[-1]),
        nested=tuple(sorted({int(it) for it in settings.listed(s.nested)} - {widths[-1]})),
        noise=s.noise,
        noise_level=_noise_level(s, scaling),
    )


def planned(spec: Spec, s: AutoencoderSettings, rows: Dataset, title: str = "Training") -> Spec:
    """Decide where and how a network is trained, as the solver's parameters in ``s`` say."""
    n_rows, owner = rows.count(), spec.settings
    work = (n_rows or 1_000_000) / Ranks.join().size * spec.row_work * TYPICAL_PASSES
    spec = replace(
        spec,
        device=hardware.choose_device(owner.device, device_of(rows.matrix), work),
        seed=draw_seed(owner.random_state),
        verbose=owner.verbose,
        title=title,
        precision=s.precision,
        schedule=s.schedule,
        early_stopping=bool(s.early_stopping),
        batch_size=int(unless_auto(s.batch_size, 0)),
    )
    _require_room(spec)
    n_rows = n_rows - n_held_out(n_rows) if n_rows and s.early_stopping else n_rows
    if is_dictionary(s, spec.widths[0]):
        key = f"dictionary {unless_auto(s.solver, 'adam')}"
    else:
        key = unless_auto(s.solver, None) or _solver(spec, s, n_rows if rows.is_in_memory else None)
    defaults = SOLVERS[key].defaults(spec, n_rows)
    decided = {name: type(it)(unless_auto(getattr(s, name), it)) for name, it in defaults.items()}
    watched = s.schedule == "constant" and s.tol != "auto" and not SOLVERS[key].converges
    stopping_tol = unless_auto(s.tol, 1e-4) if s.early_stopping or watched else None
    return replace(spec, solver=key, stopping_tol=stopping_tol, **decided)


def n_held_out(n_rows: int) -> int:
    return min(math.ceil(n_rows / 10), 10_000, max(n_rows - 1, 0))


def randomness(random_state: Any) -> Any:
    """Return what scikit-learn's ``check_random_state`` does, without its seconds of imports."""
    if isinstance(random_state, Integral):
        return np.random.RandomState(int(random_state))
    return np.random if random_state is None else random_state


def draw_seed(random_state: Any) -> int:
    """Return the next seed, which is the same in every process."""
    seed = randomness(random_state).randint(2**31)
    return int(Ranks.join().from_leader(torch.tensor(seed)))


def child[S: RunSettings](given: S, owner: RunSettings, seed: int) -> S:
    """Return the settings of a part that runs as its owner does, except where it says otherwise."""
    own = seed if given.random_state is None else copy.deepcopy(given.random_state)
    return chosen(replace(given, random_state=own), device=owner.device, verbose=owner.verbose)


def template(s: DetectorSettings | ImputerSettings, **preferences: Any) -> AutoencoderSettings:
    """Return the settings of the parameter ``autoencoder``, with preferences for its "auto"s."""
    settings.check(s)
    if not isinstance(s.autoencoder, AutoencoderSettings | None):
        raise FewfireError(f"autoencoder must be an Autoencoder, not {s.autoencoder!r}.")
    given = child(s.autoencoder or AutoencoderSettings(), s, draw_seed(s.random_state))
    return given if given.sparsity else chosen(given, **preferences)


def _solver(spec: Spec, s: AutoencoderSettings, n_rows: int | None) -> str:
    """L-BFGS where the objective is smooth and all rows are at hand and affordable."""
    if not n_rows:
        return "soap"
    if minibatch.has_few_wide_rows(spec, n_rows):
        return "adam"
    smooth = ACTIVATIONS[spec.activation].is_smooth and spec.sparsity in (None, *TARGETED)
    asks_for_batches = s.batch_size != "auto" or s.learning_rate != "auto"
    large = n_rows * max(spec.n_weights, 50_000) > (5e10 if spec.sparsity else 1e10)
    large = large or lbfgs.memory_needed(spec, n_rows // Ranks.join().size) > 2e9
    suits = (
        smooth
        and not (spec.noise or spec.nested or asks_for_batches or large)
        and len(spec.hidden) <= 1
    )
    return "lbfgs" if suits else "soap"


def _require_room(spec: Spec) -> None:
    """Refuse a network that cannot be trained here, before any time is spent on it."""
    job = f"A network of {spec.n_weights:,} weights"
    needed = 9 * spec.n_weights * spec.like.itemsize
    if spec.n_weights > MAX_WEIGHTS:
        raise FewfireError(
            f"{job} is past the limit of {MAX_WEIGHTS:,}, and would need about "
            f"{needed / 1e9:,.0f} GB of memory. Reduce hidden."
        )
    require_memory(needed, spec.device, job, "Reduce hidden.")


def _active_units(s: AutoencoderSettings, width: int, n_units: int) -> int:
    """Return ``k``, or 0 if the code is not of the top-k family."""
    if s.sparsity not in SELECTIONS:
        return 0
    # With one or two of a few units, each would be the copy of a row.
    fewest = min(n_units, 8) if isinstance(s.hidden, str) else 1
    k = int(unless_auto(s.k, min(32, width // 4 + 1, max(n_units // 8, fewest))))
    if k > n_units:
        raise FewfireError(
            f"k={k} cannot be used with hidden={n_units}: k counts the code's units."
        )
    return k


def _output(s: AutoencoderSettings, scaling: Scaling, range_is_final: bool) -> str:
    if s.loss == "cross_entropy":
        return "sigmoid"
    bounded = scaling.within_unit_range and (range_is_final or scaling.method == "pixels")
    squashes = bounded and not is_dictionary(s, scaling.width) and activation(s) != "linear"
    # A sigmoid suits ink on a blank ground, but makes it hard to pass a photograph's greys through.
    squashes = squashes and (bool(s.sparsity) or scaling.zeros > 0.25)
    return str(unless_auto(s.output, "sigmoid" if squashes else "linear"))


def _weight_decay(s: AutoencoderSettings, scaling: Scaling) -> float:
    """A penalty on mean activations only shapes the features if the weights are kept small."""
    wanted = min(6e-5 * scaling.variance, 3e-3) if s.sparsity in TARGETED else 0
    return float(unless_auto(s.weight_decay, wanted))


def _sparsity_weight(s: AutoencoderSettings, scaling: Scaling) -> float:
    """The squared penalty's default has KL's curvature at the target; L1's is a soft threshold."""
    p, width = s.sparsity_target, scaling.width
    share = 0.04 * math.sqrt(width) if is_dictionary(s, width) else 0.07
    defaults = {"kl": 3, "squared": 1.5 / (p * (1 - p)), "l1": share * scaling.typical_spread}
    return float(unless_auto(s.sparsity_weight, defaults.get(s.sparsity or "", 0)))


def _noise_level(s: AutoencoderSettings, scaling: Scaling) -> float:
    if s.noise is None:
        return 0.0
    default = 0.25 if NOISES[s.noise].level_is_share else min(scaling.typical_spread, 0.5)
    return float(unless_auto(s.noise_level, default))


def require_targets_in_range(s: AutoencoderSettings, scaling: Scaling) -> None:
    if s.loss == "cross_entropy" and not scaling.within_unit_range:
        raise FewfireError(
            f"loss='cross_entropy' needs targets within [0, 1], but with scale={s.scale!r} "
            f"they run from {scaling.low.min():.3g} to {scaling.high.max():.3g}. "
            "Use scale='minmax' or loss='squared'."
        )
