"""Training a transcoder, on two matrices or on a stream of pairs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fewfire.conflicts import as_dictionary
from fewfire.data.layout import Layout
from fewfire.data.schema import Dataset, Schema, measure, targets_for
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Matrix
from fewfire.model.model import Model
from fewfire.settings import AutoencoderSettings, TranscoderSettings
from fewfire.spec import Callback, Spec
from fewfire.training import stream
from fewfire.training.identity import checkpoint_for
from fewfire.training.resolve import designed, planned
from fewfire.training.train import Keep, train


def fit(
    s: TranscoderSettings,
    X: Any,
    Y: Any = None,
    checkpoint: PathLike | None = None,
    keep: Keep = id,
    callback: Callback | None = None,
) -> Model:
    plan = as_dictionary(s)
    rows = Schema.infer(X, plan).rows(X)
    targets = targets_for(X, Y, rows.matrix.shape[0])
    rows = replace(rows, labels=targets)
    rows.schema.targets = _described(targets, plan, is_vector=len(getattr(Y, "shape", "..")) == 1)
    spec = replace(_spec(s, plan, rows), callback=callback)
    return train(spec, rows, checkpoint=checkpoint_for(checkpoint, s, rows), keep=keep)


def fit_stream(
    s: TranscoderSettings,
    batches: Iterable[Any],
    n_rows: int | None,
    keep: Keep = id,
    callback: Callback | None = None,
) -> Model:
    plan, rows = stream.opened(as_dictionary(s), batches, n_rows, is_paired=True)
    rows.schema.targets = _described(rows.labels, plan)
    return train(replace(_spec(s, plan, rows), callback=callback), rows, keep=keep)


def _described(targets: Matrix, plan: AutoencoderSettings, is_vector: bool = False) -> Schema:
    schema = Schema.measured(Layout(() if is_vector else targets.shape[1:]), targets, plan)
    if schema.scaling.has_gaps and measure(targets).gaps.any():
        raise FewfireError("The targets contain NaN. Leave those rows out.")
    return schema


def _spec(s: TranscoderSettings, plan: AutoencoderSettings, rows: Dataset) -> Spec:
    spec = designed(plan, rows.schema, rows.count() or 0)
    widths = *spec.widths[:2], rows.schema.n_targets
    return planned(replace(spec, settings=s, widths=widths), plan, rows)
