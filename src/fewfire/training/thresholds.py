"""Turning the rules that look across a batch into thresholds, so that each row stands alone."""

import math
from typing import Any

import numpy as np
import torch

from fewfire.data.rows import Source
from fewfire.model.model import Model
from fewfire.network.feeds import Examples
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.spec import Spec

#: A threshold forgets its old level as the rates of the steps since add up to this. Less would
#: follow the weights more closely, and chance in small batches too.
THRESHOLD_MEMORY = 0.03
#: Fewer rows than this are fitted so much better by their own step that they overstate its effect.
TELLING_ROWS = 64


def settled(objective: Objective, like: torch.Tensor, levels: dict[int, float]) -> Network:
    """Return the network for inference, in which no rule looks across rows."""
    network = objective.network.mapped(lambda layer: layer.to(like, copy=True))
    for index, level in levels.items():
        network.layers[index].fields()["thresholds"].add_(level).clamp_(min=0)
    return network


def levels_on(objective: Objective, source: Source) -> dict[int, float]:
    """For each layer whose rule looks across rows, return the cut that keeps k a row."""
    network = objective.network
    network.precision = network.dtype
    for layer in network.selecting:
        layer.is_hasty = False
    coupled = [i for i, layer in enumerate(network.layers) if layer.activation.couples_rows]
    return {
        i: _weakest_kept(objective, i, objective.feed(source.sample(8192), None)) for i in coupled
    }


def steadied(
    start: Model, spec: Spec, n_rows: int, before: dict[int, float], after: dict[int, float]
) -> dict[int, float]:
    """One batch says little of where a cut belongs, but much of how training has moved it."""
    travel = spec.learning_rate * math.ceil(n_rows / spec.batch_size)
    pull, trust = 1 - math.exp(-travel / THRESHOLD_MEMORY), min(1, n_rows / TELLING_ROWS)
    old = {i: float(start.network.layers[i].fields()["thresholds"].mean()) for i in after}
    least = 0.1 * math.sqrt(start.schema.scaling.variance)

    def moved(i: int) -> float:
        # A batch of outsize rows, or of gaps, must not take the cut with it.
        most = max(abs(old[i]), least) / 2
        drift, change = np.nan_to_num([before[i] - old[i], after[i] - before[i]]).clip(-most, most)
        return float(old[i] + pull * drift + trust * change)

    return {i: moved(i) for i in after}


def _weakest_kept(objective: Objective, index: int, sample: Examples) -> float:
    """Return a score just below the weakest that a layer keeps, so that it is kept again."""
    network, sums = objective.network, sample.inputs.new_zeros(2)
    rule: Any = network.layers[index].activation
    for block in sample.inputs.split(max(256, 2**23 // network.widest)) if len(sample) else ():
        sums[0] += rule.scores_of(network.run(block, 0, index + 1)).amin() * len(block)
        sums[1] += len(block)
    total, count = objective.total([sums])[0]
    return float((total - 1e-4 * total.abs()) / count)
