"""Training a batch at a time. Nothing here may change an answer unless the weights learn."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fewfire.conflicts import check
from fewfire.data.layout import as_array
from fewfire.data.moments import Moments
from fewfire.data.schema import Dataset, Schema, measure, sample_of
from fewfire.data.units import described, infer_scaling, rescaled
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix, as_tensor
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.network import Network
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.settings import AutoencoderSettings, chosen, listed, parameters, unless_auto
from fewfire.solvers import history
from fewfire.spec import NEGLIGIBLE_RATE, hidden, is_dictionary
from fewfire.training.resolve import designed, planned, require_targets_in_range
from fewfire.training.train import Keep, train

#: The way to scale stays open until the first of these many rows, and its numbers until the
#: second. More would suit an unlucky start, and would let one late wild cell rescale a column.
OPEN_ROWS, SETTLED_ROWS = 256, 10_000
#: Cells far outside a column's range are wild, unless they are more than this share of a batch.
MOST_WILD = 0.1


def partial_fit(s: AutoencoderSettings, start: Model | None, X: Any, keep: Keep = id) -> Model:
    check(s)
    once = replace(chosen(s, solver="adam", batch_size=256), max_iter=1, early_stopping=False)
    if start is None:
        rows = Schema.infer(X, s, more=True).rows(X)
        if rows.schema.scaling.has_wild:
            rows.schema.provisional = _tamed(rows.schema, rows.matrix)[1]
        require_targets_in_range(s, rows.schema.scaling)
    else:
        _require_same_shape(s, start)
        start, rows = _informed(s, start, start.schema.matrix(X))
        kept = {name: getattr(start.spec, name) for name in ("hidden", "activation", "output")}
        once = chosen(once, **kept, k=start.spec.k or "auto")
        once = chosen(once, device=start.spec.device) if start.momentum else once
    spec = planned(designed(once, rows.schema, rows.count() or 0), once, rows)
    spec = replace(spec, settings=s, open_ended=True, stopping_tol=None)

    def joined(model: Model) -> Model:
        if start is None:
            return model
        series = history.joined(start.history, model.history)
        return replace(model, history=series, n_iter=start.n_iter + model.n_iter)

    return joined(train(spec, rows, start=start, keep=lambda model: keep(joined(model))))


def _require_same_shape(s: AutoencoderSettings, start: Model) -> None:
    spec, trained_with = start.spec, parameters(start.settings)
    selects = spec.sparsity in SELECTIONS or s.sparsity in SELECTIONS
    shape = {
        "hidden": (hidden(chosen(s, hidden=spec.hidden), 0), spec.hidden),
        "activation": (s.activation, spec.activation),
        "output": ("sigmoid" if s.loss == "cross_entropy" else s.output, spec.output),
        "tied": (bool(s.tied), spec.tied),
        "sparsity": (s.sparsity if selects else "auto", spec.sparsity),
        "k": (s.k if selects else "auto", spec.k),
        "scale": ("standard" if s.scale == "robust" else s.scale, start.schema.scaling.method),
        **{
            n: (listed(getattr(s, n)), listed(trained_with[n]))
            for n in ("ignore", "categorical", "numeric", "missing", "default_missing")
        },
    }
    for name, (now, before) in shape.items():
        if unless_auto(now, before) != before:
            raise FewfireError(
                f"partial_fit cannot change {name} from {before} to {now}: the weights were "
                "trained for the first. Set it back, or start again with fit."
            )
    check(chosen(s, activation=spec.activation, hidden=spec.hidden))


def _informed(s: AutoencoderSettings, model: Model, matrix: Matrix) -> tuple[Model, Dataset]:
    """Return the model as it starts on a batch, and the batch's rows."""
    learns, seen = unless_auto(s.learning_rate, 1) > NEGLIGIBLE_RATE, model.schema.provisional
    if learns and seen and not seen.n_rows:
        model, seen = _adopted(s, model, matrix), None
    matrix, batch = _tamed(model.schema, matrix)
    if learns and seen and seen.n_rows < SETTLED_ROWS:
        model = _rescaled(s, model, seen, batch, matrix)
    scaling = model.schema.scaling
    is_lower = learns & (batch.low[: scaling.n_numbers] < scaling.floor)
    scaling = replace(
        scaling,
        floor=np.where(is_lower, -np.inf, scaling.floor),
        has_gaps=scaling.has_gaps or bool(batch.gaps.any()),
        has_wild=False,
    )
    return model, Dataset(replace(model.schema, scaling=scaling), matrix)


def _tamed(schema: Schema, matrix: Matrix) -> tuple[Matrix, Moments]:
    """Return a batch with gaps for its wild cells, and its statistics."""
    batch, scaling, n = measure(matrix), schema.scaling, schema.scaling.n_numbers
    if not scaling.variance:
        return matrix, batch
    low, high = scaling.fences[:, :n]

    def is_far(rows: Array) -> Array:
        tensor = as_tensor(rows)
        scaled = scaling.encoder(tensor)(tensor)[:, :n].numpy()
        return ((scaled < low) | (scaled > high)) & (scaling.high > scaling.low)[:n]

    if not is_far(np.where(batch.count > 0, [batch.low, batch.high], np.nan)).any():
        return matrix, batch
    rows = as_array(matrix).astype(float)
    far = is_far(rows)
    rows[:, :n][far & (far.sum(0) <= max(1, MOST_WILD * len(rows)))] = np.nan
    return rows.astype(np.result_type(as_array(matrix[:1]), np.float32)), measure(rows)


def _adopted(s: AutoencoderSettings, model: Model, matrix: Matrix) -> Model:
    """Learn what another tool's folder does not say: the rows' size, and how many units fire."""
    (encoder, decoder), old = model.network.layers, model.schema.scaling
    rule = SELECTIONS.get(model.spec.sparsity or "")
    if rule and rule.couples_rows and s.k == "auto":
        encoder = encoder.but(k=max(1, round(Reconstructor.of(model).metrics(matrix).active_units)))
    squares = np.nan_to_num(as_array(matrix[:1024]) - old.mean) ** 2
    spread = np.full_like(old.mean, np.sqrt(np.median(squares.mean(1))) or 1)
    # No ordinary cell is farther from the centre than a typical row is long, twice over.
    zero, reach = 0 * spread, np.full_like(spread, 2 * math.sqrt(old.width))
    scaling = replace(old, method="global", offset=old.mean, spread=spread, variance=old.width)
    scaling = replace(scaling, mean=zero, low=-reach, high=reach)
    model = replace(model, network=Network([encoder, decoder], 1))
    return _folded(model, Schema(model.schema.layout, scaling), learnt=True)


def _rescaled(
    s: AutoencoderSettings, model: Model, seen: Moments, batch: Moments, matrix: Matrix
) -> Model:
    """Let the scaling follow all rows so far, if the weights can make up for the change exactly."""
    old, layout, spec = model.schema.scaling, model.schema.layout, model.spec
    varied = (seen.high > seen.low)[: old.n_numbers]
    # Rows that were all alike, such as zeros to start with, say nothing of the data's spread.
    moments = seen.merged(batch) if varied.any() or seen.n_rows >= batch.n_rows else batch
    numbers = moments.first(old.n_numbers)
    foldable = spec.output == "linear" and not spec.tied and not is_dictionary(s, old.width)
    if varied.any() and not foldable:
        new = described(old, numbers, layout.shares)
        return replace(model, schema=Schema(layout, new, provisional=moments))
    new = old
    if old.method != "pixels" and seen.n_rows < max(OPEN_ROWS, batch.n_rows):
        new = infer_scaling(s, layout, moments, sample_of(matrix), math.inf)
    new = rescaled(replace(new, floor=old.floor, has_gaps=old.has_gaps), numbers, layout.shares)
    return _folded(model, Schema(layout, new, provisional=moments), varied)


def _folded(model: Model, schema: Schema, learnt: Array | bool) -> Model:
    """Return the same function under another scaling.

    The weights of a column that was not ``learnt`` are still random, and suit any units.
    """
    old, new = model.schema.scaling, schema.scaling
    # In the old units, an input is x · factor + shift.
    factors, shifts, numbers = np.ones(old.width), np.zeros(old.width), slice(old.n_numbers)
    factors[numbers] = np.where(learnt, new.spread / old.spread, 1)
    shifts[numbers] = np.where(
        learnt, (new.offset - old.offset) / old.spread, (old.mean - new.mean)[numbers]
    )
    factor, shift = as_tensor(factors), as_tensor(shifts)
    first, *inner, last = model.network.layers
    last = last.before(-shift / factor, 1 / factor) if model.spec.output == "linear" else last
    network = Network([first.after(shift, factor), *inner, last], model.network.depth)
    return replace(model, schema=schema, spec=model.spec.for_network(network), network=network)
