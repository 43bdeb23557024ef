"""Fitting a softmax to an encoder's codes, and for a table to its columns too."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.data.schema import Dataset, Schema
from fewfire.io.matrices import Array, as_tensor
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.model.pooler import Pooler
from fewfire.network.feeds import fill_gaps
from fewfire.network.layers import layer_of
from fewfire.network.network import Network
from fewfire.network.sparse.code import dense
from fewfire.settings import AutoencoderSettings, ClassifierSettings, unless_auto
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.spec import Spec
from fewfire.training.resolve import planned
from fewfire.training.shrinkage import USUAL, prior_variances
from fewfire.training.train import Keep, train

#: The most labels by which to choose the weight decay; the cost grows with their cube.
VALIDATED_ROWS = 800
#: Rows of up to these many inputs, and numbers, get units that pass them on, and ramps.
MOST_PASSED, MOST_RAMPED = 2048, 200
#: A number's ramps run between these of its quantiles.
KNOTS = (0, 0.25, 0.5, 0.75, 1)
#: Ways to share the prior among the codes, the columns and their ramps.
MIXES = [(0, 1, 0), (0, 0, 1), (1 / 2, 1 / 2, 0), (1 / 3, 1 / 3, 1 / 3)]
WEIGHT_DECAY = 1e-4
#: L-BFGS is slow on more patch features than this; minibatches then see so many rows, at this rate.
MANY_CODES, ROWS_SEEN, RATE = 4e7, 400_000, 0.03


@dataclass
class Features:
    """An encoder, and any blocks of mixtures of its units, each of total variance 1."""

    encoder: Model
    pretrained: Model
    blocks: list[Tensor]
    #: The variance of a logit that is expected of such features.
    usual: float = USUAL

    @classmethod
    def with_columns(cls, encoder: Model, rows: Dataset) -> Features:
        """Widen one layer of ReLUs by hinges on the inputs, so that it can be no worse than linear.

        A hinge below all values passes its input on. Two hinges make a ramp, and a number's ramps
        any curve that a logarithm or a threshold would give.
        """
        scaling, layer = encoder.schema.scaling, encoder.network.layers[0]
        width, n, n_codes = scaling.width, scaling.n_numbers, len(layer.bias)
        if width > MOST_PASSED:
            return cls(encoder, encoder, [])
        like = layer.bias.double()
        eye = torch.eye(width, dtype=like.dtype, device=like.device)
        weights, biases = [layer.weight, eye], [layer.bias, -as_tensor(scaling.fences[0])]
        ramps, sample = eye.new_zeros(0, 0), rows.source(like).sample(2000).inputs
        if 0 < n <= MOST_RAMPED:
            knots = sample[:, :n].nanquantile(like.new_tensor(KNOTS), 0).nan_to_num(0)
            knots = Ranks.join().from_leader(knots)
            weights, biases = [*weights, *[eye[:, :n]] * len(knots)], [*biases, *-knots]
            ramps = _ramps(knots)
        categories = torch.cat(
            [eye.new_zeros(n_codes, width - n), eye[:, n:], eye.new_zeros(len(ramps), width - n)]
        )
        units = torch.eye(n_codes + width, dtype=like.dtype, device=like.device)
        every = torch.block_diag(units, ramps)
        codes, columns, bent = every.split([n_codes, width, ramps.shape[1]], 1)
        wide = layer_of(torch.cat(weights, 1), torch.cat(biases), "relu").to(layer.bias)
        blocks = [codes, columns, torch.cat([bent, categories], 1) if len(ramps) else columns]
        codes = dense(Network([wide.to(like)], 1).run(fill_gaps(sample, as_tensor(scaling.mean))))
        totals = torch.stack([(codes @ block).var(0, correction=0).sum() for block in blocks])
        blocks = [
            it / total.sqrt()
            for it, total in zip(blocks, Ranks.join().from_leader(totals) + 1e-12, strict=True)
        ]
        return cls(replace(encoder, network=Network([wide], 1)), encoder, blocks)


def _ramps(knots: Tensor) -> Tensor:
    """Return the map from the hinges at the knots to each ramp, and to a number's whole rise."""
    lengths = knots.diff(dim=0).flatten()
    is_long, n = lengths > 1e-3, knots.shape[1]
    counts = is_long.view(-1, n).sum(0).clamp(min=1).repeat(len(knots) - 1)
    slopes = torch.where(is_long, 3 / (lengths * counts), 0).diag()
    ramps = torch.cat([slopes, slopes[:n] * 0]) - torch.cat([slopes[:n] * 0, slopes])
    return torch.cat([ramps, ramps.view(len(ramps), -1, n).sum(1) / 2], 1)


def fit_softmax(
    s: ClassifierSettings,
    features: Features,
    rows: Dataset,
    is_rough: bool = False,
    checkpoint: Checkpoint | None = None,
    keep: Keep = id,
) -> Model:
    """Return the classifier whose encoder is left as it is. A rough one is to be fine-tuned."""
    encoder, schema, labels = features.encoder, rows.schema, rows.labels
    assert labels is not None
    codes = encoder.encode_tamed(rows.matrix)
    weight_decay = unless_auto(s.weight_decay, WEIGHT_DECAY)
    mixing = None
    if s.weight_decay == "auto" and not is_rough:
        codes, mixing, weight_decay = _shrunk(codes, features, labels, schema.n_targets)

    def whole(softmax: Model) -> Model:
        depth, (last,) = encoder.network.depth, softmax.network.layers
        last = last if mixing is None else last.but(weight=mixing @ last.weight.double())
        layers = [*encoder.network.layers[:depth], last]
        network = Network([layer.to(encoder.network.like, copy=True) for layer in layers], depth)
        spec = softmax.spec.for_network(network)
        return replace(
            softmax, schema=schema, spec=spec, network=network, parts=[features.pretrained]
        )

    plain = replace(
        Schema.infer(codes[:1], AutoencoderSettings(scale=None)), classes=schema.classes
    )
    own, widths = Dataset(plain, codes, labels), (codes.shape[1], schema.n_targets)
    spec = Spec(s, widths, (), output="softmax", loss="cross_entropy", weight_decay=weight_decay)
    stops = s.early_stopping and not s.fine_tune
    plan = AutoencoderSettings(max_iter=10 if is_rough else "auto", early_stopping=stops)
    if isinstance(features.pretrained, Pooler) and math.prod(codes.shape) > MANY_CODES:
        epochs = max(1, round(ROWS_SEEN / len(labels)))
        plan = replace(plan, solver="soap", max_iter=epochs, learning_rate=RATE)
    spec = planned(spec, plan, own, "Softmax")
    return whole(train(spec, own, checkpoint=checkpoint, keep=lambda model: keep(whole(model))))


def _shrunk(
    codes: Any, features: Features, labels: Array, n_classes: int
) -> tuple[Any, Tensor | None, float]:
    """Return the softmax's inputs, the matrix that makes them of codes, and its weight decay."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(labels))[:VALIDATED_ROWS])
    sample, blocks = as_tensor(codes[chosen]).double(), features.blocks
    sample = sample - sample.mean(0)
    parts = [sample @ block for block in blocks] or [sample]
    totals = torch.stack([part.square().sum() / len(part) + 1e-12 for part in parts])
    totals = torch.ones_like(totals) if blocks else totals
    targets = torch.nn.functional.one_hot(as_tensor(labels[chosen]), n_classes).float()
    mixes = targets.new_tensor(MIXES[-1 if n_classes > 20 else 0 :] if blocks else [(1,)])
    scaled = [(part / total.sqrt()).float() for part, total in zip(parts, totals, strict=True)]
    variances = Ranks.join().from_leader(
        prior_variances(scaled, mixes, targets, features.usual) / totals
    )
    weight_decay = 1 / float(variances.max() * Ranks.join().count(len(labels)))
    if not blocks:
        return codes, None, weight_decay
    factors = (variances / variances.max()).sqrt()
    mixing = torch.cat([block * factor for block, factor in zip(blocks, factors, strict=True)], 1)
    return (as_tensor(codes) @ mixing.to(as_tensor(codes))).numpy(), mixing, weight_decay
