"""The cards of a language model's dictionary: each unit in its contexts, and what it promotes."""

from typing import Any

import numpy as np
import scipy.sparse

from fewfire.io.matrices import Array, OnDisk, as_tensor
from fewfire.lm import LanguageModel
from fewfire.model.metrics import Metrics
from fewfire.model.model import Model
from fewfire.report.units import best_matches, packed, units

#: A context has so many tokens before the one that it is about, and after it.
BEFORE, AFTER = 11, 4
N_STRONG, N_PROMOTED = 5, 8
#: Middling examples are the nearest to these shares of a unit's peak.
MIDDLING = 0.6, 0.4, 0.25
#: Examples come from as many of the first tokens as have about this many activations.
MOST_ENTRIES = 40_000_000
#: The hooks whose directions are added to the residual stream.
_WRITING = "hook_resid_pre", "hook_resid_post", "hook_mlp_out", "hook_attn_out"


def contexts(model: Model, X: OnDisk, metrics: Metrics, lm: LanguageModel) -> dict[str, Any]:
    stored = metrics.active_units if model.spec.activation == "relu" else model.n_units
    count = min(X.shape[0], int(MOST_ENTRIES / max(stored, 1)))
    tokens, positions = (np.asarray(X.beside(it)).ravel()[:count] for it in ("tokens", "positions"))
    starts, rows = range(0, count, 8192), model.schema.matrix(X)
    parts = (model.encode(rows[start : min(start + 8192, count)]) for start in starts)
    codes = scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts))).tocsc()
    peaks, directions = codes.max(0).toarray().ravel(), model.directions
    shown, heat = _windows(codes, positions)
    found = {"token": np.where(shown >= 0, tokens[shown], -1)}
    hook = X.origin["hook_name_out" if model.schema.targets else "hook_name"]
    if hook.endswith(_WRITING):
        readout = lm.readout()
        found["promoted"] = best_matches(as_tensor(directions).to(readout), readout, N_PROMOTED)[0]
    used = np.unique(np.concatenate([[-1], *(it.ravel() for it in found.values())]))
    kind = "u2" if len(used) <= 2**16 else "i4"
    return {
        **units(metrics, codes, peaks, directions),
        **{name: packed(np.searchsorted(used, it), kind) for name, it in found.items()},
        "heat": packed(np.rint(255 * heat / peaks.clip(1e-30)[:, None, None]).clip(0, 255), "u1"),
        # One character for each byte. The first piece is no token at all.
        "pieces": ["", *(piece.decode("latin-1") for piece in lm.pieces(used[1:].tolist()))],
        "window": {"before": BEFORE, "length": BEFORE + 1 + AFTER, "strong": N_STRONG},
    }


def _windows(codes: Any, positions: Array) -> tuple[Array, Array]:
    """Return units × examples × tokens: each row's number or −1, and the unit's value there."""
    offsets = np.arange(-BEFORE, AFTER + 1)
    shape = codes.shape[1], N_STRONG + len(MIDDLING), len(offsets)
    shown, heat = np.full(shape, -1), np.zeros(shape, np.float32)
    for unit in np.flatnonzero(np.diff(codes.indptr)):
        own = slice(codes.indptr[unit], codes.indptr[unit + 1])
        rows, values = codes.indices[own], codes.data[own]
        centres = _examples(rows, values)[:, None]
        around = (centres + offsets).clip(0, len(positions) - 1)
        is_inside = (centres >= 0) & (positions[around] - positions[centres] == offsets)
        places = rows.searchsorted(around).clip(max=len(rows) - 1)
        shown[unit] = np.where(is_inside, around, -1)
        heat[unit] = values[places] * (rows[places] == shown[unit])
    return shown, heat


def _examples(rows: Array, values: Array) -> Array:
    """Return the strong rows and then the middling ones, no two in one context; −1 for none."""
    order = np.argsort(-values)
    ranks = np.searchsorted(-values[order], -values[order[0]] * np.array(MIDDLING)).tolist()
    chosen: list[int] = []
    for start in [0] * N_STRONG + ranks:
        near = rows[order[start : start + 8 * N_STRONG]].tolist()
        fresh = (it for it in near if all(abs(it - seen) > BEFORE or seen < 0 for seen in chosen))
        chosen.append(next(fresh, -1))
    return np.array(chosen)
