"""What every unit's card has: how often and how strongly it fires, and the units like it."""

import base64
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fewfire.io.matrices import Array, as_tensor
from fewfire.model.metrics import Metrics
from fewfire.network.products import product
from fewfire.network.sparse.ordering import largest_in_rows

N_BINS, N_SIMILAR = 20, 4


def units(metrics: Metrics, codes: Any, peaks: Array, directions: Array) -> dict[str, Any]:
    """``codes`` are of some rows. Their zeros are left out of the histograms."""
    codes = scipy.sparse.csc_array(codes)
    n_units, owners = len(peaks), np.repeat(np.arange(len(peaks)), np.diff(codes.indptr))
    lows = codes.min(0).toarray().ravel().clip(max=0)
    shares = (codes.data - lows[owners]) / np.maximum(peaks - lows, 1e-30)[owners]
    bins = owners * N_BINS + (shares * N_BINS).astype(int).clip(0, N_BINS - 1)
    heights = np.sqrt(np.bincount(bins, minlength=n_units * N_BINS).reshape(n_units, N_BINS))
    atoms = normalize(as_tensor(directions).float(), dim=1)
    similar, cosines = best_matches(atoms, atoms.T, N_SIMILAR + 1)
    return {
        "frequency": rounded(metrics.firing_frequencies),
        "low": rounded(lows),
        "peak": rounded(peaks),
        "histogram": packed(np.ceil(heights / heights.max(1, keepdims=True).clip(1) * 255), "u1"),
        "similar": packed(similar, "i4"),
        "cosine": packed(np.rint(100 * cosines), "i1"),
    }


def best_matches(rows: Tensor, columns: Tensor, count: int) -> tuple[Array, Array]:
    """Return for each row the columns of the greatest products with it, and those, in order."""
    count, found = min(count, columns.shape[1]), []
    for some in rows.split(max(256, 2**23 // columns.shape[1])):
        places = largest_in_rows(scores := product(some, columns), count)
        values, order = scores.gather(1, places).sort(descending=True)
        found.append((places.gather(1, order), values))
    places, values = (torch.cat(parts).cpu() for parts in zip(*found, strict=True))
    return places.numpy(), values.numpy()


def rounded(values: Array) -> list[float]:
    return [float(f"{value:.3g}") for value in values.tolist()]


def packed(values: Array, kind: str) -> dict[str, Any]:
    """Return a row of numbers for each unit, which a browser takes in far faster than JSON's."""
    content = base64.b64encode(values.astype(f"<{kind}").tobytes()).decode()
    return {"type": kind, "width": values[0].size, "bytes": content}
