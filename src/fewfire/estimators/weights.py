"""A trained network as NumPy arrays, and the way to and from the engine's layers."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from fewfire.estimators.scaling import Scaling
from fewfire.io.matrices import Array, as_tensor
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.layers import Layer, SelectingLayer
from fewfire.network.objective import Objective
from fewfire.network.selection import SELECTIONS, Threshold

_NAMES: dict[type, str] = {type(part): name for name, part in ACTIVATIONS.items()}
_NAMES |= {part: name for name, part in SELECTIONS.items()}


@dataclass
class LayerWeights:
    """``activation(x @ coef + intercept)``; a top-k activation also has ``k`` and thresholds."""

    coef: Array
    intercept: Array
    activation: str
    k: int = 0
    thresholds: Array | None = None

    @classmethod
    def of(cls, layer: Layer, dtype: torch.dtype) -> Self:
        def array(tensor: Tensor) -> Array:
            return tensor.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy()

        weights = cls(array(layer.weight), array(layer.intercept), _NAMES[type(layer.activation)])
        if isinstance(layer, SelectingLayer):
            weights.k, weights.thresholds = layer.activation.k, array(layer.activation.thresholds)
        return weights

    def layer(self, dtype: torch.dtype, device: torch.device, training: bool) -> Layer:
        """For inference the layer shares the arrays where it can; for training it copies them."""
        coef, bias = (
            as_tensor(a).to(device, dtype, copy=training) for a in (self.coef, self.intercept)
        )
        if self.thresholds is None:
            return Layer(coef, bias, ACTIVATIONS[self.activation])
        thresholds = as_tensor(self.thresholds).to(device, dtype, copy=True)
        rule = SELECTIONS[self.activation]
        if training:
            # The batch sets the common level again; only the differences carry over.
            return SelectingLayer(
                coef.T.contiguous(), bias, rule(self.k, thresholds - thresholds.mean())
            )
        return SelectingLayer(
            coef.T, bias, (Threshold if rule.couples_rows else rule)(self.k, thresholds)
        )

    def copy_to(self, layer: Layer) -> None:
        """Overwrite a layer of the same shape, which may be tied to another."""
        source = self.layer(layer.bias.dtype, layer.bias.device, training=True)
        layer.weight.copy_(source.weight)
        layer.bias.copy_(source.bias)
        if isinstance(layer, SelectingLayer) and isinstance(source, SelectingLayer):
            layer.activation.thresholds.copy_(source.activation.thresholds)

    def after(self, offset: Array, factor: Array) -> Self:
        """Return the layer that first maps its input x to ``x · factor + offset``."""
        coef = (self.coef * factor[:, None]).astype(self.coef.dtype)
        intercept = (self.intercept + offset @ self.coef).astype(self.coef.dtype)
        return replace(self, coef=coef, intercept=intercept)

    def after_scaling(self, scaling: Scaling) -> Self:
        return self.after(-scaling.offset / scaling.spread, 1 / scaling.spread)

    def after_unscaling(self, scaling: Scaling) -> Self:
        return self.after(scaling.offset, scaling.spread)


def calibrate(objective: Objective, sample: Tensor, weights: list[LayerWeights]) -> None:
    """Give each rule that looks across a batch the thresholds that keep k a row on ``sample``."""
    network = objective.network
    for index, layer in enumerate(network.layers):
        if isinstance(layer, SelectingLayer) and layer.activation.couples_rows:
            rule, sums = layer.activation, sample.new_zeros(2)
            for block in sample.split(max(256, 2**23 // network.widest)) if len(sample) else ():
                code = layer.forward(layer.operand(network.run(block, 0, index)))
                sums[0] += rule.scores_of(code).amin() * len(block)
                sums[1] += len(block)
            total, count = objective.total([sums])[0]
            # Just below the weakest entry kept, so that it is kept again.
            cut = (total - 1e-4 * total.abs()) / count
            thresholds = (rule.thresholds + cut).clamp(min=0).cpu().numpy()
            weights[index].thresholds = thresholds.astype(weights[index].coef.dtype)
