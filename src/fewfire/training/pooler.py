"""Patch features, after Coates, Lee and Ng (2011): sample, normalise, whiten, learn, and pool."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire import settings
from fewfire.conflicts import check_pooling
from fewfire.data.layout import Layout
from fewfire.data.pictures import as_one, patches_of, pictures_of, thinned, with_bands
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Schema
from fewfire.data.whitening import whitening
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array, as_tensor
from fewfire.model.model import Model
from fewfire.model.pooler import Pooler, centred
from fewfire.network.network import Network
from fewfire.network.pooling import Pooling, normalised, standardised
from fewfire.settings import AutoencoderSettings, PatchSettings, SparseSettings, chosen, unless_auto
from fewfire.spec import Spec
from fewfire.training import encoder
from fewfire.training.resolve import child, draw_seed, randomness
from fewfire.training.train import Keep

#: The default number of filters, the patches for each, and the most pictures to take them from.
HIDDEN, PATCHES_A_UNIT, MOST_PICTURES = 400, 150, 2000
#: A dictionary's filter responds from this many deviations of the whitened values on.
THRESHOLD = 0.5
#: For other encoders, a whitened patch's total variance: at which the usual penalties give edges.
VARIANCE = 40.0


def fit(s: PatchSettings, X: Any, checkpoint: PathLike | None = None, keep: Keep = id) -> Pooler:
    settings.check(s)
    if not isinstance(s.encoder, AutoencoderSettings | None):
        raise FewfireError(f"encoder must be an Autoencoder, not {s.encoder!r}.")
    given = chosen(
        s.encoder or SparseSettings(sparsity="topk"), hidden=unless_auto(s.hidden, HIDDEN)
    )
    check_pooling(given)
    if given.sparsity in settings.SELECTIONS:
        given = chosen(given, k=min(2, *settings.listed(given.hidden)), max_iter=3)
    given = chosen(child(given, s, draw_seed(s.random_state)), scale=None)
    # A resumed run must find the same patches.
    seed = 0 if s.random_state is None else draw_seed(s.random_state)
    patches, shape = _sampled(X, s.size, int(np.ravel(given.hidden)[0]), seed)
    rows = normalised(as_tensor(patches).flatten(1))
    mean, matrix = rows.mean(0), torch.mm(*whitening(rows - rows.mean(0)))
    white = (rows - mean) @ matrix
    variance = white.shape[1] if given.sparsity in settings.SELECTIONS else VARIANCE
    spread = math.sqrt(float(white.square().sum(1).mean()) / variance) or 1.0

    def whole(part: Model) -> Pooler:
        weight, bias, activation = _filters(part)
        weight = matrix @ weight / spread
        geometry = {"size": s.size, "pools": s.pools, "shape": shape}
        layer = Pooling.of(weight - weight.mean(0), bias - mean @ weight, activation, **geometry)
        network = Network([layer], 1)
        schema = Schema(Layout(patches.shape[1:]), Scaling.identity(mean.double().numpy()))
        spec = Spec(s, (), (), activation).for_network(network)
        return Pooler(schema, spec, network, part.history, part.n_iter, part.solver, [part])

    inputs = (white / spread).view(patches.shape).numpy()
    return whole(encoder.fit(given, inputs, checkpoint, lambda part: keep(whole(part))))


def _sampled(X: Any, size: int, n_units: int, seed: int) -> tuple[Array, tuple[int, ...]]:
    """Return patches of standardised pictures, and the commonest shape of those."""
    pictures, random = pictures_of(X), randomness(seed)
    count = PATCHES_A_UNIT * max(n_units, 100) // min(len(pictures), MOST_PICTURES) + 1
    parts, sizes = [], Counter[tuple[int, ...]]()
    for picture in thinned(pictures, MOST_PICTURES):
        picture = with_bands(picture, 3) if picture.shape[2] == 4 else picture
        even = standardised(centred(picture[None]), picture.size).view(picture.shape)
        parts.append(patches_of(even.numpy(), size, min(count, 2 * picture.size), random))
        sizes[picture.shape[:2]] += 1
    patches = as_one(parts)
    return random.permutation(patches), (*sizes.most_common(1)[0][0], patches.shape[3])


def _filters(part: Model) -> tuple[Tensor, Tensor, str]:
    """Top-k codes are too sparse to pool, so each atom is a filter with a soft threshold."""
    first, last = part.network.layers
    if first.k:
        atoms = torch.nn.functional.normalize(last.weight.float(), dim=1)
        return atoms.T, atoms.new_full((len(atoms),), -THRESHOLD), "relu"
    scaling = part.schema.scaling
    offset, spread = as_tensor(scaling.offset), as_tensor(scaling.spread)
    first = first.after(-offset / spread, 1 / spread)
    return first.weight.float(), first.bias.float(), first.activation.name
