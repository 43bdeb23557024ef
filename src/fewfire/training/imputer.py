"""Training an imputer: a network that restores cells which were hidden from it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fewfire.data.schema import Schema, measure
from fewfire.errors import FewfireError
from fewfire.model.imputer import frequencies
from fewfire.model.model import Model
from fewfire.settings import ImputerSettings, chosen
from fewfire.training.checking import check, require_targets_in_range
from fewfire.training.resolve import MOST_SKEW, designed, planned, template
from fewfire.training.train import Keep, train

STEPS, BATCH, RATE, DROPOUT = 450, 1024, 1.4e-2, 0.05


def fit(s: ImputerSettings, X: Any, keep: Keep = id) -> Model:
    base = template(s, hidden=(256, 256), activation="relu", solver="soap", noise_level=0.25)
    if base.sparsity or base.tied or base.solver == "lbfgs":
        raise FewfireError("The imputer cannot be used with sparsity, tied or solver='lbfgs'.")
    check(base := replace(base, noise="masking"))
    rows = Schema.infer(X, base, most_skew=MOST_SKEW).rows(X)
    require_targets_in_range(base, rows.schema.scaling)
    if not (counts := measure(rows.matrix).count).all():
        raise FewfireError(
            f"Column {np.argmin(counts)} has no known cell to learn from. Remove it."
        )
    n_rows, width = rows.matrix.shape[0], rows.schema.width
    epochs = math.ceil(STEPS * min(BATCH / n_rows, 1))
    base = chosen(base, batch_size=BATCH, learning_rate=RATE, max_iter=epochs)
    spec = designed(chosen(base, weight_decay=min(1 / n_rows, 2e-3)), rows.schema, n_rows)
    widths = 2 * width * (1 + len(frequencies(width))), *spec.widths[1:]
    spec = planned(replace(spec, widths=widths, dropout=DROPOUT), base, rows)
    return train(replace(spec, settings=s), rows, keep=keep)
