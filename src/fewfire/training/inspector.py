"""Training a detector of defects, on the patches of large pictures."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fewfire.data.pictures import as_one, patches_of, pictures_of, thinned
from fewfire.data.schema import Schema
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.io.pictures.stacks import Album
from fewfire.model.detector import Detector
from fewfire.model.inspector import Inspector, roughness, score_of
from fewfire.network.pooling import is_planar
from fewfire.settings import AutoencoderSettings, DetectorSettings, unless_auto
from fewfire.training import detector
from fewfire.training.resolve import MOST_SKEW, draw_seed, randomness
from fewfire.training.voting import threshold

#: Pictures with sides from this length on are judged by patches of the second.
LARGE, SIZE = 64, 8
#: The most pictures that give patches, and that set the threshold.
MOST_PICTURES = 1000


def wants_patches(s: DetectorSettings, X: Any) -> bool:
    if s.window and s.patch not in ("auto", None):
        raise FewfireError("window cannot be used with patch: it is for rows of sensors.")
    if s.patch != "auto" or s.window:
        return not s.window and s.patch is not None
    is_list = isinstance(X, Album | list | tuple) and len(X) > 0
    whole: Any = getattr(X, "shape", ())
    shape = tuple(np.shape(X[0]) if is_list else getattr(X, "example_shape", whole[1:]))
    sides = shape[1:] if is_planar(shape) else shape[:2]
    return len(shape) in (2, 3) and min(sides) >= LARGE


def fit(s: DetectorSettings, base: AutoencoderSettings, X: Any) -> Detector:
    pictures: Sequence[Array] = pictures_of(X)
    size, random = unless_auto(s.patch, SIZE), randomness(draw_seed(s.random_state))
    count = detector.MOST_ROWS // min(len(pictures), MOST_PICTURES) + 1
    # Patches that overlap much would be known to the members that are to judge them.
    parts = [
        patches_of(it, size, min(count, max(4 * it[..., 0].size // size**2, 8)), random)
        for it in thinned(pictures, MOST_PICTURES)
    ]
    patches = as_one(parts)
    judge = detector.fit(s, base, Schema.infer(patches, base, most_skew=MOST_SKEW).rows(patches))
    model = Inspector(**{it.name: getattr(judge, it.name) for it in fields(judge)})
    model.pictures = {
        "shape": (*pictures[0].shape[:2], patches.shape[3]),
        "type": pictures[0].dtype.name,
        "calm": float(np.quantile(np.nan_to_num(roughness(patches)), 0.01)),
    }
    maps = [model.oddness(it) for it in thinned(pictures, MOST_PICTURES)]
    limit = threshold(-np.array(list(map(score_of, maps))), s.contamination)
    is_enough = len(maps) * s.contamination >= 1
    return replace(
        model, threshold=limit if is_enough else min(limit, -_beyond(maps, s.contamination))
    )


def _beyond(maps: list[Array], contamination: float) -> float:
    """Too few pictures cannot show so rare a score. Foresee it from how their quarters vary."""
    from scipy.stats import t

    halves = (half for it in maps for half in np.array_split(it, 2))
    logs = np.log([score_of(it) for half in halves for it in np.array_split(half, 2, 1) if it.size])
    if len(logs) < 2:
        return 0.0
    reach = t.isf(contamination, len(logs) - 1) * logs.std(ddof=1) * (1 + 1 / len(maps)) ** 0.5
    return float(np.exp(logs.mean() + reach))
