"""Training an autoencoder, or a stack: each on the codes of the last, then all as a whole."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fewfire import settings
from fewfire.conflicts import check
from fewfire.data.rows import Rows
from fewfire.data.schema import Dataset, Schema
from fewfire.data.units import evened
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import as_tensor
from fewfire.machine import hardware
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.network.network import Network
from fewfire.settings import AutoencoderSettings, DenoisingSettings, StackSettings, unless_auto
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.spec import Callback
from fewfire.training.guarding import train_guarded
from fewfire.training.identity import checkpoint_for
from fewfire.training.resolve import child, draw_seed, planned, randomness, resolve, skew_borne
from fewfire.training.train import Keep, train

FINE_TUNING_RATE = 2e-3
#: More epochs of it than this would only learn a few rows by heart.
MOST_EPOCHS = 40
#: An array of so many values takes long to measure, and any fit this many products for each.
LARGE_ARRAY, WORK_PER_VALUE = 10_000_000, 2000

Encoding = AutoencoderSettings | StackSettings


def fit(
    s: Encoding,
    X: Any,
    checkpoint: PathLike | None = None,
    keep: Keep = id,
    callback: Callback | None = None,
) -> Model:
    rows = first_rows(s, _staged(s, X))
    return fit_encoder(s, X, rows, checkpoint_for(checkpoint, s, rows), keep, callback=callback)


def _staged(s: Encoding, X: Any) -> Any:
    """Move a large array that is bound for a GPU at once, so that it is measured there too."""
    settings.check(s)
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float32
    if not (is_plain and X.size >= LARGE_ARRAY and Ranks.join().size == 1):
        return X
    device = hardware.choose_device(s.device, hardware.CPU, X.size * WORK_PER_VALUE)
    return Rows([X], range(len(X)), device).staged().matrices[0]


def first_rows(s: Encoding, X: Any, most_skew: float | None = None) -> Dataset:
    """Check every layer's settings, and return the rows as the first layer sees them."""
    settings.check(s)
    layers = _layers(s) if isinstance(s, StackSettings) else [s]
    for layer in layers:
        check(layer)
    return Schema.infer(X, layers[0], most_skew=most_skew or skew_borne(layers[0])).rows(X)


def fit_encoder(
    s: Encoding,
    X: Any,
    rows: Dataset,
    checkpoint: Checkpoint | None,
    keep: Keep,
    learns: bool = True,
    callback: Callback | None = None,
) -> Model:
    """Train a stack, or one autoencoder. Unless it ``learns``, it keeps its random weights."""
    if isinstance(s, AutoencoderSettings):
        spec = replace(resolve(s, rows), callback=callback)
        if learns:
            return train_guarded(s, spec, rows, checkpoint, keep)
        return train(
            replace(spec, max_iter=0, starts_linear=False), rows, checkpoint=checkpoint, keep=keep
        )
    random, done, codes, own = randomness(s.random_state), list[Model](), X, rows
    for number, layer in enumerate([child(it, s, draw_seed(random)) for it in _layers(s)], 1):
        if done:
            codes = done[-1].encode_tamed(own.matrix)
            # Neither a warp nor a floor could be folded into the weights.
            own = first_rows(layer, codes, math.inf)
            if own.schema.scaling.method == "pixels":  # Codes that merely look like them.
                own = first_rows(replace(layer, scale="robust"), codes, math.inf)
            if layer.scale == "auto" and own.schema.scaling.method == "standard":
                # Scaled by itself, a unit that hardly fires here would swamp the rest in new rows.
                own.schema.scaling = evened(own.schema.scaling)
            own.schema.scaling.floor[:] = -math.inf
        place = checkpoint and checkpoint.part(f"layer{number}")
        model = fit_encoder(
            layer, codes, own, place, lambda m: keep(_unrolled(s, [*done, m])), learns, callback
        )
        done.append(model)
    del codes, own
    stack = _unrolled(s, done)
    if not (learns and s.fine_tune):
        return stack
    tuning = AutoencoderSettings(solver="soap", max_iter=s.max_iter, learning_rate=FINE_TUNING_RATE)
    spec = planned(stack.spec, tuning, rows, "Fine-tuning")
    place = checkpoint and checkpoint.part("whole")
    spec = replace(spec, max_iter=unless_auto(s.max_iter, min(spec.max_iter, MOST_EPOCHS)))
    return train(replace(spec, callback=callback), rows, start=stack, checkpoint=place, keep=keep)


def _layers(s: StackSettings) -> Sequence[AutoencoderSettings]:
    layers = [DenoisingSettings()] * 2 if s.layers is None else s.layers
    is_list = isinstance(layers, list | tuple) and len(layers) > 0
    if not (is_list and all(isinstance(layer, AutoencoderSettings) for layer in layers)):
        raise FewfireError(f"layers must be a list of autoencoders, not {s.layers!r}.")
    return layers


def _unrolled(s: StackSettings, parts: list[Model]) -> Model:
    """Return the parts as one network, with the scaling between them folded in."""
    first, last = parts[0], parts[-1]
    layers, depth = list(first.network.layers), first.network.depth
    for part in parts[1:]:
        scaling = part.schema.scaling
        offset, spread = as_tensor(scaling.offset), as_tensor(scaling.spread)
        head, *inner, tail = part.network.layers
        tail = tail.but(activation=part.spec.output)
        middle = [head.after(-offset / spread, 1 / spread), *inner, tail]
        layers[depth : depth + 1] = [*middle, layers[depth].after(offset, spread)]
        depth += part.network.depth
    network = Network([layer.to(first.network.like) for layer in layers], depth)
    names = "sparsity", "sparsity_target", "sparsity_weight"
    sparsity = {name: getattr(last.spec, name) for name in names}
    spec = replace(first.spec, settings=s, tied=False, weight_decay=0.0, nested=(), **sparsity)
    return replace(
        last, schema=first.schema, spec=spec.for_network(network), network=network, parts=parts
    )
