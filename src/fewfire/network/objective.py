"""The objective J = loss + weight decay + sparsity, and its gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from fewfire.network.feeds import Examples, Feed, Reconstruction
from fewfire.network.layers import row_norms
from fewfire.network.losses import Loss
from fewfire.network.network import Network, Thinning, Trace
from fewfire.network.noise import keep_mask
from fewfire.network.penalties import Penalty
from fewfire.network.products import inner
from fewfire.network.sparse import Signal, SparseCode, dense

#: The entries of `Evaluation.terms`. The first three add up to J.
TERMS = ("loss", "weight_decay", "sparsity", "mean_activation")

# A penalty needs the mean over all blocks before any can be backpropagated. The encoder's
# outputs are kept in between up to this many values, and beyond it computed again.
KEPT_ACTIVATIONS = 32_000_000

# A mean activation taken over fewer rows than this is blended with that of earlier batches.
# The penalty is convex, so on a few rows it would press every single activation to the target.
STEADY_ROWS = 128


class Block(NamedTuple):
    """Examples whose inputs are ready for the first layer's products."""

    operand: Signal
    targets: Tensor
    weights: Tensor | None


class Evaluation(NamedTuple):
    terms: Tensor
    gradients: list[Tensor]
    #: Each code unit's mean activation, if there is a penalty.
    means: Tensor | None
    #: The last block's trace.
    trace: Trace


@dataclass
class Objective:
    """A network and what it is trained for.

    ``total`` adds tensors up over all the processes that share the rows.
    """

    network: Network
    loss: Loss
    feed: Feed = field(default_factory=Reconstruction)
    weight_decay: float = 0.0
    penalty: Penalty | None = None
    dropout: float = 0.0
    total: Callable[[list[Tensor]], list[Tensor]] = list

    def block(self, examples: Examples) -> Block:
        operand = self.network.layers[0].operand(examples.inputs)
        return Block(operand, examples.targets, examples.weights)

    def evaluate(
        self,
        blocks: Iterable[Block],
        n_rows: int,
        *,
        gradient: bool = True,
        generator: Generator | None = None,
        running_means: Tensor | None = None,
    ) -> Evaluation:
        """Evaluate J over ``n_rows`` rows, of which this process holds ``blocks``."""
        network, thin = self.network, self._thinning(generator)
        network.forget_rounding()
        kept: dict[int, Trace] = {}
        means = slope = None
        sparsity = network.layers[0].bias.new_zeros(())
        if self.penalty:
            means = self._mean_activations(self.penalty, blocks, n_rows, kept, thin)
            if running_means is not None and n_rows < STEADY_ROWS:
                means = running_means.lerp_(means, n_rows / STEADY_ROWS)
            norms = row_norms(network.layers[network.depth]) if self.penalty.uses_norms else 1.0
            sparsity, slope = self.penalty.evaluate(means, norms)

        # Dividing by the rows takes a pass over either the errors or the gradients: the smaller.
        early = network.selecting or n_rows * len(network.layers[-1].bias) < network.n_weights
        sums: list[Tensor] = []
        for index, (operand, targets, weights) in enumerate(blocks):
            trace = kept.pop(index, None) or Trace([operand])
            logits = dense(network.forward(trace, thin=thin))
            loss, error = self.loss.evaluate(logits, targets, weights)
            code = trace.outputs[network.depth - 1]
            parts = [torch.stack([loss, _mean_total(code)])]
            if gradient:
                push = None
                if self.penalty and slope is not None:
                    push = self.penalty.backward(dense(code), slope / n_rows if early else slope)
                parts += network.backward(trace, error.mul_(1 / n_rows) if early else error, push)
            sums = [a.add_(b) for a, b in zip(sums, parts, strict=True)] if sums else parts

        totals, *gradients = self.total(sums)
        loss, activation = totals / n_rows
        if gradients and not early:
            torch._foreach_mul_(gradients, 1 / n_rows)
        if gradients:
            self._regularise(gradients, means)
        terms = [loss, self._decay(), sparsity, activation if means is None else means.mean()]
        return Evaluation(torch.stack(terms), gradients, means, trace)

    def _mean_activations(
        self,
        penalty: Penalty,
        blocks: Iterable[Block],
        n_rows: int,
        kept: dict[int, Trace],
        thin: Thinning | None,
    ) -> Tensor:
        totals, n_kept = [], 0
        for index, block in enumerate(blocks):
            trace = Trace([block.operand])
            code = dense(self.network.forward(trace, self.network.depth, thin))
            totals.append(penalty.total(code))
            n_kept += sum(output.shape[0] * output.shape[1] for output in trace.outputs)
            if n_kept <= KEPT_ACTIVATIONS or code.is_cuda or not index:
                kept[index] = trace
        return self.total([torch.stack(totals).sum(0)])[0] / n_rows

    def _decay(self) -> Tensor:
        if not self.weight_decay:
            return self.network.layers[0].bias.new_zeros(())
        squares = [inner(matrix, matrix) for matrix in self.network.matrices]
        return torch.stack(squares).sum() * (self.weight_decay / 2)

    def _regularise(self, gradients: list[Tensor], means: Tensor | None) -> None:
        """Add the derivatives that do not pass through the rows."""
        network = self.network
        if self.weight_decay:
            for gradient, matrix in zip(gradients, network.matrices, strict=False):
                gradient.add_(matrix, alpha=self.weight_decay)
        if self.penalty and self.penalty.uses_norms and means is not None:
            decoder = network.layers[network.depth]
            gradient = gradients[network.slot(decoder.matrix)]
            factors = self.penalty.weight * means / row_norms(decoder).clamp(min=1e-12)
            (gradient.T if decoder.transposed else gradient).addcmul_(
                decoder.weight, factors[:, None]
            )

    def _thinning(self, generator: Generator | None) -> Thinning | None:
        if not self.dropout or generator is None:
            return None
        return lambda signal: keep_mask(signal, self.dropout, generator).div_(1 - self.dropout)


def _mean_total(code: Signal) -> Tensor:
    """Return the mean over units of the activation summed over rows."""
    return (code.values if isinstance(code, SparseCode) else code).sum() / code.shape[1]
