"""A Gauss-Newton estimate of the Hessian, a block for each unit: L-BFGS's initial matrix.

In the principal axes of a layer's centred inputs, the curvature by one unit's weights is close
to diagonal: the input's variance times the unit's mean squared sensitivity, plus weight decay.
A sparsity penalty adds one very stiff direction to each code unit, along which its mean
activation changes. That is a rank-one term, which the Sherman-Morrison formula inverts exactly.
"""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from fewfire.machine.ranks import Ranks
from fewfire.network.feeds import Examples
from fewfire.network.network import Network, Trace
from fewfire.network.objective import Objective
from fewfire.network.sparse.code import dense
from fewfire.solvers.basis import Basis

AXES = 64
DAMPING = 1e-3


@dataclass
class LayerCurvature:
    """One layer's blocks. Its gradients come as (inputs + 1) × outputs, the bias's row last."""

    mean: Tensor
    basis: Basis
    variances: Tensor
    diagonal: Tensor
    #: Each unit's stiff direction, and the correction that a unit step along it needs.
    stiff: list[Tensor] | None = None

    def solve(self, gradient: Tensor) -> Tensor:
        centred = torch.addr(gradient[:-1], self.mean, gradient[-1], alpha=-1)
        weight = self.basis.unrotate(self.basis.rotate(centred, 0).div_(self.diagonal[:-1]), 0)
        step = torch.cat([weight, (gradient[-1] / self.diagonal[-1] - self.mean @ weight)[None]])
        if self.stiff:
            direction, correction = self.stiff
            step.addcmul_(correction, (direction * step).sum(0), value=-1)
        return step


def estimate(
    objective: Objective,
    sample: Examples,
    previous: list[LayerCurvature],
    generator: Generator,
    ranks: Ranks,
) -> list[LayerCurvature]:
    """Estimate each layer's curvature from a sample of examples."""
    network, n_rows = objective.network, ranks.count(len(sample))

    def per_row(sums: Tensor) -> Tensor:
        return ranks.total([sums])[0] / n_rows

    def mean(rows: Tensor) -> Tensor:
        return per_row(rows.sum(0))

    network.forget_rounding()
    trace = Trace([objective.block(sample).operand])
    network.forward(trace)
    for term in objective.terms:
        term.probe(trace, generator)
    network.backward(trace)

    layers = []
    for index, (operand, error) in enumerate(zip(trace.operands, trace.errors, strict=True)):
        if index == 0 and previous:  # The data's own axes never change.
            known = previous[0]
            centre, basis, variances = known.mean, known.basis, known.variances
        else:
            inputs = dense(operand).to(network.dtype)
            centre = mean(inputs)
            basis = Basis.of(inputs - centre, AXES, ranks)
            variances = mean(basis.rotate(inputs - centre, 1).square_())
        diagonal = torch.cat([variances, variances.new_ones(1)])[:, None] * mean(dense(error) ** 2)
        layers.append(LayerCurvature(centre, basis, variances, diagonal))
    _share_between_tied(network, layers)
    ridge = sum(term.ridge for term in objective.terms)
    for layer in layers:
        for part in layer.diagonal[:-1], layer.diagonal[-1]:
            part += DAMPING * part.mean() + ridge + 1e-12

    code = layers[network.depth - 1]
    for term in objective.terms:
        if found := term.stiffness(network, trace, per_row):
            direction, stiffness = found
            solved = code.solve(direction)
            factors = stiffness / (1 + stiffness * (direction * solved).sum(0))
            code.stiff = [direction, solved * factors]
    return layers


def _share_between_tied(network: Network, layers: list[LayerCurvature]) -> None:
    """A tied matrix has the curvature of both its uses: add the decoder's mean to the encoder's."""
    for layer, curvature in zip(network.layers, layers, strict=True):
        owner = layers[network.slot(layer.matrix)]
        if owner is not curvature:
            owner.diagonal[:-1] += curvature.diagonal[:-1].mean()


def solve(network: Network, layers: list[LayerCurvature], gradients: list[Tensor]) -> list[Tensor]:
    """Divide gradients, listed as the network's parameters are, by the curvature."""
    steps: dict[int, Tensor] = {}
    for layer, curvature in zip(network.layers, layers, strict=True):
        matrix, bias = network.slot(layer.matrix), network.slot(layer.bias)
        if matrix in steps:  # Tied: the encoder's estimate has served for the matrix.
            steps[bias] = gradients[bias] / curvature.diagonal[-1]
        else:
            step = curvature.solve(torch.cat([gradients[matrix], gradients[bias][None]]))
            steps[matrix], steps[bias] = step[:-1], step[-1]
    return [steps[slot] for slot in range(len(gradients))]
