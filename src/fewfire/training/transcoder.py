"""Training a transcoder, on two matrices or on a stream of pairs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Generator, Tensor

from fewfire.conflicts import as_dictionary
from fewfire.data.layout import Layout
from fewfire.data.schema import Dataset, Schema, measure
from fewfire.data.targets import targets_for
from fewfire.data.whitening import whitening
from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import as_tensor
from fewfire.machine import hardware
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.network.feeds import Examples, Feed
from fewfire.network.layers import Layer
from fewfire.network.network import Network
from fewfire.network.products import product
from fewfire.settings import AutoencoderSettings, TranscoderSettings
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.spec import Callback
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
    layout, rows.labels = targets_for(X, Y, rows.schema.layout)
    _describe_targets(rows, layout, plan)
    return _trained(s, plan, rows, checkpoint_for(checkpoint, s, rows), keep, callback)


def fit_stream(
    s: TranscoderSettings,
    batches: Iterable[Any],
    n_rows: int | None,
    keep: Keep = id,
    callback: Callback | None = None,
) -> Model:
    plan, rows, layout = stream.opened(as_dictionary(s), batches, n_rows, is_paired=True)
    _describe_targets(rows, layout, plan)
    return _trained(s, plan, rows, None, keep, callback)


def _describe_targets(rows: Dataset, layout: Layout, plan: AutoencoderSettings) -> None:
    schema = rows.schema
    schema.targets = Schema.measured(layout, rows.labels, plan)
    if schema.targets.scaling.has_gaps and measure(rows.labels).gaps.any():
        raise FewfireError("The targets contain NaN. Leave those rows out.")
    if schema.layout.origin:  # It writes where its targets are from.
        schema.layout.origin = schema.layout.origin | {
            "hook_name_out": layout.origin.get("hook_name")
        }


def _trained(
    s: TranscoderSettings,
    plan: AutoencoderSettings,
    rows: Dataset,
    checkpoint: Checkpoint | None,
    keep: Keep,
    callback: Callback | None,
) -> Model:
    spec, scaling = designed(plan, rows.schema, rows.count() or 0), rows.schema.scaling
    widths = *spec.widths[:2], rows.schema.n_targets
    spec = planned(replace(spec, settings=s, widths=widths, callback=callback), plan, rows)
    with hardware.computing_on(spec.device):
        mean, source = as_tensor(scaling.mean).to(spec.like), Dataset.source(rows, spec.like)
        matrix = _whitening((source.sample(max(2048, 8 * len(mean))).inputs - mean).nan_to_num_(0))
    feed = Whitening(fill=mean if scaling.has_gaps else None, matrix=matrix)

    def whole(model: Model) -> Model:
        (encoder, decoder), skip = model.network.layers, model.network.bypass
        layers = [feed.folded(encoder), decoder]
        return replace(model, network=Network(layers, 1, skip and feed.folded(skip)))

    spec = replace(spec, solver="transcoder")
    return whole(
        train(spec, rows, feed=feed, checkpoint=checkpoint, keep=lambda it: keep(whole(it)))
    )


def _whitening(centred: Tensor) -> Tensor:
    """Return a square matrix that whitens rows, but keeps their mean square."""
    forward, back = whitening(centred)
    if len(back) < centred.shape[1]:  # So few rows do not show all the axes.
        forward = torch.eye(centred.shape[1], dtype=centred.dtype, device=centred.device)
    gain = (centred.norm() / (centred @ forward).norm()).nan_to_num(1, 1)
    return Ranks.join().from_leader(forward * gain)


@dataclass(kw_only=True)
class Whitening(Feed):
    """With whitened inputs, Adam gets as far in a quarter fewer rows."""

    matrix: Tensor

    def __call__(self, rows: Examples, generator: Generator | None) -> Examples:
        return Examples(
            product(super().__call__(rows, generator).inputs, self.matrix), rows.targets
        )

    def folded(self, layer: Layer) -> Layer:
        """Return the layer that does to plain inputs what this one does to whitened ones."""
        return layer.but(weight=self.matrix.to(layer.weight) @ layer.weight)
