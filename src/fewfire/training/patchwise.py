"""Patch features as a classifier's encoder: when they are asked for, and when they suit."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fewfire.data.layout import as_array
from fewfire.data.pictures import pictures_of, require_room, seeming_shape, square_shape
from fewfire.data.schema import Schema
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array, Tabular, as_tensor, is_on_disk, is_sparse
from fewfire.machine.ranks import Ranks
from fewfire.model.classifier import Classifier
from fewfire.model.pooler import Pooler
from fewfire.network.network import Network
from fewfire.settings import AutoencoderSettings, ClassifierSettings, PatchSettings
from fewfire.training import pooler
from fewfire.training.resolve import child, draw_seed
from fewfire.training.shrinkage import worth
from fewfire.training.softmax import Features

#: The default's filters and pools. More of either would gain under a point, in proportion to time.
HIDDEN, POOLS = 200, 3
#: The most labels by which patches are compared with pixels, and the log likelihood by which they
#: must beat the base rate.
TRIED, CLEAR = 400, 3
#: Such features tell most classes apart well, so their logits vary far more than a table's.
USUAL = 100


def features(
    s: ClassifierSettings,
    every_row: Callable[[], Any],
    X: Any,
    labels: Array,
    checkpoint: PathLike | None,
) -> Features | None:
    """Return the encoder for rows like ``X``. By default, None if it is no better than pixels."""
    given, is_asked = s.encoder, s.encoder is not None
    is_odd = isinstance(X, Tabular) or is_sparse(X) or is_on_disk(X) or Ranks.join().size > 1
    if not is_asked and (is_odd or math.prod(X.shape[1:]) < 36):
        return None
    rows = as_array(X)
    shape = seeming_shape(rows)
    if is_asked and shape is None:
        shape = rows.shape[1:] if rows.ndim > 2 else square_shape(rows.shape[1])
        if shape is None:
            raise FewfireError("PatchFeatures needs pictures × height × width (× bands).")
    if shape is None:
        return None
    schema, everything = Schema.infer(X, AutoencoderSettings(scale=None)), as_array(every_row())
    pictures = pictures_of(everything.reshape(len(everything), *shape))
    if not is_asked:
        if pictures[0].shape[2] not in (1, 3, 4) or not np.isfinite(everything).all():
            return None
        given = PatchSettings(
            hidden=HIDDEN, size=min(6, min(pictures[0].shape[:2]) // 2), pools=POOLS
        )
    if not isinstance(given, Pooler):
        place = checkpoint and Path(checkpoint, "patches")
        given = pooler.fit(child(given, s, draw_seed(s.random_state)), pictures, place)
    require_room(pictures[0].shape, given.layer.size)
    if math.prod(pictures[0].shape[:2]) * given.layer.n_bands != schema.width:
        raise FewfireError(f"The patch features need pictures of {given.layer.n_bands} bands.")
    network = Network([given.layer.but(shape=tuple(shape))], 1)
    encoder = Classifier(schema, replace(given.spec, settings=s).for_network(network), network)
    found = Features(encoder, given, [], USUAL)
    return found if is_asked or _beats_pixels(encoder, rows, labels) else None


def _beats_pixels(encoder: Classifier, X: Array, labels: Array) -> bool:
    """Patch features are blind to brightness and contrast, and nearly to position."""
    chosen = np.random.default_rng(0).permutation(len(labels))[:TRIED]
    rows = as_tensor(X[chosen].reshape(len(chosen), -1).astype(np.float32))
    targets = torch.nn.functional.one_hot(as_tensor(labels[chosen])).float()
    levels = torch.stack([rows.mean(1), (rows.std(1) + 1e-3 * rows.std()).log()], 1)
    rivals = rows, levels / (levels.std(0) + 1e-30)
    chance = float(torch.xlogy(targets.sum(0), targets.mean(0)).sum())
    found = worth(as_tensor(encoder.encode(rows)), targets)
    return found > chance + CLEAR and all(found > worth(it, targets) for it in rivals)
