"""Training a detector: two denoisers, a weight for each of their errors, and a threshold."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fewfire.data.rows import Rows
from fewfire.data.schema import Dataset, Schema
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.machine.hardware import CPU
from fewfire.model.detector import Detector, cell_errors, weighted_errors
from fewfire.model.model import Model
from fewfire.network.formula import record
from fewfire.settings import AutoencoderSettings, DetectorSettings, chosen
from fewfire.training.checking import check
from fewfire.training.resolve import draw_seed, resolve, template
from fewfire.training.train import train

STEPS, BATCH = 300, 256
#: For each autoencoder: its noise, and the share of the rows farthest from the mean that it never
#: sees. The first cannot learn a cluster of anomalies; the second learns fine structure.
MEMBERS = ((0.8, 0.2), (0.3, 0.0))
#: The say of the distance from the mean, then of each autoencoder.
VOTES = (0.2, 0.4, 1.0)


def fit(s: DetectorSettings, X: Any) -> Detector:
    base = template(s, hidden=192, activation="relu", solver="soap")
    base = replace(base, noise=base.noise or (None if base.solver == "lbfgs" else "gaussian"))
    check(base)
    everything = Schema.infer(X, base, by_column=True).rows(X)
    n_rows = everything.matrix.shape[0]
    if s.novelty and n_rows < 2:
        raise FewfireError("novelty=True holds rows out, which takes more than 1 sample.")
    order = np.random.default_rng(draw_seed(base.random_state)).permutation(n_rows)
    n_held = min(math.ceil(n_rows / 5), 10_000) if s.novelty else 0
    rows = everything.subset(order[n_held:][: STEPS * BATCH if base.max_iter == "auto" else n_rows])
    members, weights = _members(base, rows)
    last, formula = members[-1], weighted_errors(rows.schema.scaling, members, weights)
    detector = Detector(**vars(replace(last.with_settings(s), parts=members, formula=formula)))
    judged = everything.subset(order[:n_held]) if n_held else everything
    detector.threshold = float(np.quantile(detector.scores(judged.matrix), s.contamination))
    return detector


def _members(base: AutoencoderSettings, rows: Dataset) -> tuple[list[Model], Array]:
    scaling, members = rows.schema.scaling, list[Model]()
    errors = [_errors(rows, None)]
    distances, weights = _row_means(errors[0]), [np.ones(rows.matrix.shape[1])]
    for noise_level, trimmed in MEMBERS:
        seen = np.flatnonzero(distances <= np.quantile(distances, 1 - trimmed))
        epochs = math.ceil(STEPS / math.ceil(len(seen) / BATCH))
        own, subset = chosen(base, batch_size=BATCH, max_iter=epochs), rows.subset(seen)
        if base.noise == "gaussian" and scaling.method == "standard":
            own = chosen(own, noise_level=noise_level)
        members.append(train(resolve(own, subset), subset))
        errors.append(_errors(rows, members[-1]))
        typical = _row_means(errors[-1][seen].T)
        weights.append(1 / (typical + 0.05 * typical.mean() + 1e-6))
    medians = [
        max(np.median(_row_means(e * w)), 0.02) for e, w in zip(errors, weights, strict=True)
    ]
    cell_weights = np.array(weights) * np.divide(VOTES, medians)[:, None] / sum(VOTES)
    # A column that never varied has no scale of its own, so any change in it is a large one.
    constant = np.flatnonzero((scaling.low == scaling.high)[: scaling.n_numbers])
    size = np.abs(scaling.offset + scaling.low[: scaling.n_numbers] * scaling.spread)[constant]
    if not rows.schema.layout.image_shape:
        cell_weights[0, constant] = np.maximum(1e-4 * size / scaling.spread[constant], 1e-5) ** -2.0
    return members, cell_weights


def _errors(rows: Dataset, member: Model | None) -> Array:
    scaling = rows.schema.scaling
    formula = record(lambda x: {"errors": cell_errors(x, scaling, member)})
    if member:
        job = member.inference_on(rows.matrix)
        formula = formula.to(job.network.like)
        return job.map(lambda block: formula(block)["errors"])
    blocks = Rows([rows.matrix], range(rows.matrix.shape[0]), CPU).in_order()
    encode = scaling.encoder(torch.empty(0, dtype=torch.float64))
    return np.concatenate([formula(encode(block.inputs))["errors"] for block in blocks])


def _row_means(cells: Array) -> Array:
    return np.nansum(cells, 1) / np.maximum((~np.isnan(cells)).sum(1), 1)
