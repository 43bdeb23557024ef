"""Matryoshka dictionaries (Bussmann and others, 2025): a code's prefixes must reconstruct alone."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from fewfire.network.losses import Loss
from fewfire.network.network import Network, Trace
from fewfire.network.sparse.code import Signal, SparseCode
from fewfire.network.sparse.ordering import ascending
from fewfire.network.terms import Block, Term

#: What each shell of units adds to the output, as shells × rows × outputs; and the function from
#: the derivative by that, to those by the atoms and by the code.
Shells = tuple[Tensor, Callable[[Tensor], tuple[Tensor, Signal]]]

#: The first prefix's weight. At 1 it leaves about 5% more, and the whole code 2% less.
FIRST = 2.0


class Nested(Term):
    """``Σ over m of weight(m) · loss(code[:, :m] @ W[:m] + b)``, for a decoder of one layer.

    A shell is the units that one prefix adds to the last. Each is decoded once.
    """

    name = "nested"

    def __init__(self, loss: Loss, prefixes: tuple[int, ...], network: Network) -> None:
        self.loss, self.prefixes = loss, prefixes
        self.weights = [FIRST, *[1.0] * (len(prefixes) - 1)]
        units = torch.arange(network.code_layer.widths[1], device=network.device)
        self._shell_of = torch.bucketize(units, units.new_tensor(prefixes), right=True)

    def on_rows(self, network: Network, trace: Trace, block: Block, factor: float) -> Tensor:
        decoder, code = network.layers[-1], trace.outputs[-2]
        if isinstance(code, SparseCode):
            parts, backward = self._sparse(code, decoder.weight)
        else:
            parts, backward = self._dense(code, decoder.weight)
        errors, values = parts[: len(self.prefixes)], []
        errors[0] += decoder.intercept.to(errors)
        for inner, outer in pairwise(errors):
            outer += inner
        for logits, weight in zip(errors, self.weights, strict=True):
            value, error = self.loss.evaluate(logits, block.targets, block.weights)
            values.append(value * weight)
            torch.mul(error, factor * weight, out=logits)
        for outer, inner in pairwise(errors.unbind()[::-1]):
            inner += outer
        parts[len(errors) :] = 0
        (by_atoms, by_code), by_bias = backward(parts), errors[0].sum(0)
        if decoder.centre is not None:
            by_atoms.addr_(decoder.centre, by_bias, alpha=-1)
        trace.push(network.depth - 1, by_code)
        trace.direct += [
            (decoder.matrix, by_atoms.T if decoder.transposed else by_atoms),
            (decoder.bias, by_bias),
        ]
        return torch.stack(values).sum()

    def _sparse(self, code: SparseCode, atoms: Tensor) -> Shells:
        """Each shell of each row becomes a row. The units past the last prefix have one too."""
        n, n_shells = len(code), len(self.prefixes) + 1
        rows, order = ascending(self._shell_of[code.units] * n + code.rows, n_shells * n)
        shape = n_shells * n, code.shape[1]
        spread = SparseCode(rows.long(), code.units[order], code.values[order], shape)

        def backward(errors: Tensor) -> tuple[Tensor, Signal]:
            slopes = spread.sample_product(errors.flatten(0, 1), atoms).values
            by_code = code.with_values(torch.empty_like(slopes).index_copy_(0, order, slopes))
            return spread.transposed_times(errors.flatten(0, 1)), by_code

        return spread.times(atoms).view(n_shells, n, atoms.shape[1]), backward

    def _dense(self, code: Tensor, atoms: Tensor) -> Shells:
        shells = [slice(*ends) for ends in pairwise([0, *self.prefixes])]

        def backward(errors: Tensor) -> tuple[Tensor, Signal]:
            by_atoms, by_code = torch.zeros_like(atoms), torch.zeros_like(code)
            for shell, error in zip(shells, errors, strict=True):
                by_atoms[shell] = code[:, shell].T @ error
                by_code[:, shell] = error @ atoms[shell].T
            return by_atoms, by_code

        return torch.stack([code[:, shell] @ atoms[shell] for shell in shells]), backward
