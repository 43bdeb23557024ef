"""The terms that an objective adds up. Each states its value, derivative and curvature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from fewfire.network.layers import row_norms
from fewfire.network.losses import Loss
from fewfire.network.network import Network, Trace
from fewfire.network.noise import keep_mask
from fewfire.network.penalties import Penalty
from fewfire.network.products import inner, product
from fewfire.network.sparse.code import Signal, dense

# A mean activation taken over fewer rows than this is blended with that of earlier batches.
# The penalty is convex, so on a few rows it would press every single activation to the target.
STEADY_ROWS = 128

#: Given a function from a block's code to sums over its rows, returns the means over all rows.
Sweep = Callable[[Callable[[Tensor], Tensor]], Tensor]


class Block(NamedTuple):
    """Examples whose inputs are ready for the first layer's products."""

    operand: Signal
    targets: Tensor
    weights: Tensor | None


class Stiffness(NamedTuple):
    """For each code unit, a direction in its weights and bias, and the curvature along it."""

    direction: Tensor
    curvature: Tensor


class Term:
    """A term that is zero. An evaluation calls `survey`, `on_rows` for each block, then `rest`."""

    #: The key of its values in a model's history.
    name: str
    #: The curvature that it adds to every weight.
    ridge = 0.0
    minds_rounding = True

    def survey(self, network: Network, sweep: Sweep, batch_size: int | None) -> Tensor | None:
        """Look at all rows' codes, and return the units' mean activations if they were needed."""
        return None

    def on_rows(self, network: Network, trace: Trace, block: Block, factor: float) -> Tensor | None:
        """Return the sum over a block's rows, and push ``factor`` times its derivative."""
        return None

    def rest(self, network: Network, gradients: list[Tensor]) -> Tensor | None:
        """Return the part that is no sum over rows, and add its derivative to any ``gradients``."""
        return None

    def probe(self, trace: Trace, generator: Generator) -> None:
        """Push random errors whose covariance is the term's Gauss-Newton matrix."""

    def stiffness(
        self, network: Network, trace: Trace, mean: Callable[[Tensor], Tensor]
    ) -> Stiffness | None:
        """``mean`` turns sums over the trace's rows into means over all processes' rows."""
        return None

    def resting_biases(self, network: Network, mean_target: Tensor) -> dict[int, Tensor]:
        """Return, by layer, the biases with which the term is least before anything is learnt."""
        return {}

    def memory(self) -> list[Tensor]:
        """Return what it carries from one batch to the next."""
        return []


class Error(Term):
    """The mean over rows of a loss on the last layer."""

    name = "loss"

    def __init__(self, loss: Loss) -> None:
        self.loss, self.minds_rounding = loss, loss.minds_rounding

    def on_rows(self, network: Network, trace: Trace, block: Block, factor: float) -> Tensor:
        value, error = self.loss.evaluate(dense(trace.outputs[-1]), block.targets, block.weights)
        trace.pushes[len(trace.outputs) - 1] = error if factor == 1 else error.mul_(factor)
        return value

    def probe(self, trace: Trace, generator: Generator) -> None:
        logits = dense(trace.outputs[-1])
        signs = keep_mask(logits, 0.5, generator).mul_(2).sub_(1)
        trace.pushes[len(trace.outputs) - 1] = self.loss.probe(logits, signs)

    def resting_biases(self, network: Network, mean_target: Tensor) -> dict[int, Tensor]:
        return {len(network.layers) - 1: self.loss.inverse(mean_target)}


@dataclass
class WeightDecay(Term):
    """``ridge / 2 · Σ W²``. Biases are not decayed, and a tied matrix counts once."""

    ridge: float
    name = "weight_decay"

    def rest(self, network: Network, gradients: list[Tensor]) -> Tensor | None:
        if not self.ridge:
            return None
        for gradient, matrix in zip(gradients, network.matrices, strict=False):
            gradient.add_(matrix, alpha=self.ridge)
        return torch.stack([inner(m, m) for m in network.matrices]).sum() * (self.ridge / 2)


class Sparsity(Term):
    """A penalty on each code unit's mean activation."""

    name = "sparsity"

    def __init__(self, penalty: Penalty, network: Network) -> None:
        self.penalty = penalty
        self._running = torch.full_like(network.code_layer.bias, penalty.target)

    def survey(self, network: Network, sweep: Sweep, batch_size: int | None) -> Tensor:
        self._means = sweep(self.penalty.total)
        if self.penalty.has_target and batch_size is not None and batch_size < STEADY_ROWS:
            self._means = self._running.lerp_(self._means, batch_size / STEADY_ROWS)
        norms = row_norms(network.layers[network.depth]) if self.penalty.uses_norms else 1.0
        self._value, self._slope = self.penalty.evaluate(self._means, norms)
        return self._means

    def on_rows(self, network: Network, trace: Trace, block: Block, factor: float) -> None:
        code, slope = dense(trace.outputs[network.depth - 1]), self._slope * factor
        trace.push(network.depth - 1, self.penalty.backward(code, slope))

    def rest(self, network: Network, gradients: list[Tensor]) -> Tensor:
        if gradients and self.penalty.uses_norms:
            decoder = network.layers[network.depth]
            gradient = gradients[network.slot(decoder.matrix)]
            factors = self.penalty.weight * self._means / row_norms(decoder).clamp(min=1e-12)
            by_input = gradient.T if decoder.transposed else gradient
            by_input.addcmul_(decoder.weight, factors[:, None])
        return self._value

    def stiffness(
        self, network: Network, trace: Trace, mean: Callable[[Tensor], Tensor]
    ) -> Stiffness:
        """The penalty curves only along the direction in which a unit's mean changes."""
        code, inputs = (dense(seen[network.depth - 1]) for seen in (trace.outputs, trace.operands))
        push = self.penalty.backward(code, code.new_ones(code.shape[1])).expand_as(code).clone()
        slopes = network.code_layer.activation.backward(code, push)
        along = product(inputs.T, slopes.to(inputs.dtype)).to(code.dtype)
        curvature = self.penalty.curvature(mean(self.penalty.total(code)))
        return Stiffness(mean(torch.cat([along, slopes.sum(0)[None]])), curvature)

    def resting_biases(self, network: Network, mean_target: Tensor) -> dict[int, Tensor]:
        return {network.depth - 1: self.penalty.resting_bias(network.code_layer.bias)}

    def memory(self) -> list[Tensor]:
        return [self._running]
