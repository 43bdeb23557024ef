"""The objective J, a sum of terms, and its gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from fewfire.network.feeds import Examples, Feed
from fewfire.network.network import Network, Thinning, Trace
from fewfire.network.noise import keep_mask
from fewfire.network.sparse.code import Signal, SparseCode, dense
from fewfire.network.terms import Block, Term

# A penalty needs the mean over all blocks before any can be backpropagated. The encoder's
# outputs are kept in between up to this many values, and beyond it computed again.
KEPT_ACTIVATIONS = 32_000_000


class Evaluation(NamedTuple):
    #: Each term's value, and last the code's mean activation.
    values: Tensor
    gradients: list[Tensor]
    #: The last block's trace.
    trace: Trace

    @property
    def objective(self) -> Tensor:
        return self.values[:-1].sum()


@dataclass
class Objective:
    """A network and what it is trained for.

    ``total`` adds tensors up over all the processes that share the rows.
    """

    network: Network
    terms: list[Term]
    feed: Feed = field(default_factory=Feed)
    dropout: float = 0.0
    total: Callable[[list[Tensor]], list[Tensor]] = list

    def block(self, rows: Examples, generator: Generator | None = None) -> Block:
        examples = self.feed(rows, generator)
        operand = self.network.layers[0].operand(examples.inputs)
        return Block(operand, examples.targets, examples.weights)

    def named(self, values: list[float]) -> dict[str, float]:
        """Return an evaluation's values as a history has them."""
        entry = {"objective": sum(values[:-1]), "loss": 0.0, "weight_decay": 0.0, "sparsity": 0.0}
        names = [*(term.name for term in self.terms), "mean_activation"]
        return entry | dict(zip(names, values, strict=True))

    def resting_biases(self, mean_target: Tensor) -> dict[int, Tensor]:
        found = (term.resting_biases(self.network, mean_target) for term in self.terms)
        return {index: bias for biases in found for index, bias in biases.items()}

    def memory(self) -> list[Tensor]:
        return [tensor for term in self.terms for tensor in term.memory()]

    def tensors(self) -> list[Tensor]:
        """Return every tensor that training changes."""
        centres = [layer.centre for layer in self.network.layers if layer.centre is not None]
        return [*self.network.parameters, *centres, *self.memory()]

    def evaluate(
        self,
        blocks: Iterable[Block],
        n_rows: int,
        *,
        gradient: bool = True,
        generator: Generator | None = None,
        is_step: bool = False,
    ) -> Evaluation:
        """Evaluate J over ``n_rows`` rows, of which this process holds ``blocks``.

        ``is_step`` says that the rows are one of a series of batches.
        """
        network, thin = self.network, self._thinning(generator)
        network.forget_rounding()
        kept: dict[int, Trace] = {}

        def sweep(summarise: Callable[[Tensor], Tensor]) -> Tensor:
            totals, n_kept = [], 0
            for index, block in enumerate(blocks):
                trace = kept.get(index) or Trace([block.operand])
                code = dense(network.forward(trace, network.depth, thin))
                totals.append(summarise(code))
                n_kept += sum(output.shape[0] * output.shape[1] for output in trace.outputs)
                if n_kept <= KEPT_ACTIVATIONS or code.is_cuda or not index:
                    kept[index] = trace
            return self.total([torch.stack(totals).sum(0)])[0] / n_rows

        surveys = [term.survey(network, sweep, n_rows if is_step else None) for term in self.terms]

        # Dividing by the rows takes a pass over either the errors or the gradients: the smaller.
        early = network.selecting or n_rows * len(network.layers[-1].bias) < network.n_weights
        sums: list[Tensor] = []
        for index, block in enumerate(blocks):
            trace = kept.pop(index, None) or Trace([block.operand])
            network.forward(trace, thin=thin)
            found = [
                t.on_rows(network, trace, block, 1 / n_rows if early else 1) for t in self.terms
            ]
            parts = [self._stacked([*found, _mean_total(trace.outputs[network.depth - 1])])]
            parts += network.backward(trace) if gradient else []
            sums = [a.add_(b) for a, b in zip(sums, parts, strict=True)] if sums else parts

        totals, *gradients = self.total(sums)
        if gradients and not early:
            torch._foreach_mul_(gradients, 1 / n_rows)
        rests = [term.rest(network, gradients) for term in self.terms]
        values = self._stacked([*rests, None]).add_(totals, alpha=1 / n_rows)
        for means in surveys:
            if means is not None:
                values[-1] = means.mean()
        return Evaluation(values, gradients, trace)

    def _stacked(self, values: list[Tensor | None]) -> Tensor:
        zero = self.network.like.new_zeros(())
        return torch.stack([zero if value is None else value for value in values])

    def _thinning(self, generator: Generator | None) -> Thinning | None:
        if not self.dropout or generator is None:
            return None
        return lambda signal: keep_mask(signal, self.dropout, generator).div_(1 - self.dropout)


def _mean_total(code: Signal) -> Tensor:
    """Return the mean over units of the activation summed over rows."""
    return (code.values if isinstance(code, SparseCode) else code).sum() / code.shape[1]
