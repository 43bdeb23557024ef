"""Networks to start training from."""

import math
from itertools import pairwise
from typing import cast

import torch
from torch import Generator, Tensor

from fewfire.network.activations import ACTIVATIONS, Activation
from fewfire.network.feeds import Examples
from fewfire.network.layers import Layer, SelectingLayer
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.network.products import product
from fewfire.network.sparse.code import Signal, dense
from fewfire.network.sparse.selection import Selection

#: The deviation of units that start linear. The smaller, the farther each step then moves them.
SPREAD = 0.3


def random_layer(
    n_inputs: int, n_outputs: int, activation: Activation, like: Tensor, generator: Generator
) -> Layer:
    """Return a layer with Glorot's uniform weights, of the type and on the device of ``like``."""
    bound = math.sqrt(6 / (n_inputs + n_outputs + 1))
    matrix = like.new_empty(n_inputs, n_outputs).uniform_(-bound, bound, generator=generator)
    return Layer(matrix, like.new_zeros(n_outputs), activation)


def random_perceptron(
    widths: list[int], activation: Activation, like: Tensor, generator: Generator
) -> Network:
    """Return a network through ``widths`` whose last layer is linear."""
    layers = [random_layer(*shape, activation, like, generator) for shape in pairwise(widths)]
    layers[-1].activation = ACTIVATIONS["linear"]
    return Network(layers, len(layers) - 1)


def random_autoencoder(
    widths: list[int],
    activation: Activation,
    selection: Selection | None,
    like: Tensor,
    generator: Generator,
) -> Network:
    """Return an encoder through ``widths``, and a decoder that starts as its transpose."""
    encoder = [random_layer(*shape, activation, like, generator) for shape in pairwise(widths)]
    if selection:
        directions = torch.nn.functional.normalize(encoder[-1].weight.T.contiguous(), dim=1)
        encoder[-1] = SelectingLayer(directions, encoder[-1].bias, selection)
    matrices = [layer.weight.T.clone(memory_format=torch.contiguous_format) for layer in encoder]
    decoder = [Layer(m, like.new_zeros(m.shape[1]), activation) for m in reversed(matrices)]
    decoder[-1].activation = ACTIVATIONS["linear"]
    return Network(encoder + decoder, len(encoder))


def centre(objective: Objective, sample: Examples, generator: Generator | None) -> None:
    """Centre each layer on its mean input, for a sample of which each process has a part.

    Without a generator the network keeps its function. With one it starts at rest, as the
    objective's terms see it: the code at the penalty's target, and the output at the mean row.
    """
    network, signal = objective.network, cast(Signal, sample.inputs)
    n_rows = int(objective.total([torch.tensor(len(sample))])[0])

    def mean(rows: Tensor) -> Tensor:
        return objective.total([rows.sum(0, dtype=torch.float64)])[0].div(n_rows).to(rows.dtype)

    resting = objective.resting_biases(mean(sample.targets)) if generator else {}
    for index, layer in enumerate(network.layers):
        signal = network.run(signal, index - 1, index) if index else signal
        if isinstance(signal, Tensor):
            layer.shift_centre(mean(signal))
        if generator:
            layer.bias[:] = resting.get(index, 0)
            if index == 0 and not layer.k:
                _fit_first_layer(objective, dense(layer.operand(signal)), n_rows, generator)
    if network.bypass:
        network.bypass.shift_centre(mean(sample.inputs))


def _fit_first_layer(objective: Objective, rows: Tensor, n_rows: int, generator: Generator) -> None:
    """Suit the first layer's random weights to its centred inputs.

    Bounded units learn fastest from random mixtures of the rows, strong enough to use their curved
    range. Other units are only kept from starting huge on unscaled data.
    """
    layers = objective.network.layers
    first, last = layers[0], layers[-1]
    bounds = first.activation.bounds
    if bounds:
        shares = rows.new_empty(len(rows), len(first.bias)).uniform_(-1, 1, generator=generator)
        (mixtures,) = objective.total([product(rows.T, shares)])
        first.matrix.mul_(0.1).add_(torch.nn.functional.normalize(mixtures, dim=0))
    (squares,) = objective.total([product(rows, first.weight).square_().sum()])
    spread = math.sqrt(float(squares) / (n_rows * len(first.bias)))
    if 0 < spread < math.inf:
        wanted = 1 / (bounds[1] - bounds[0]) if bounds else min(spread, 2.0)
        first.matrix.mul_(min(wanted / spread, 10))
    if bounds and last.matrix is not first.matrix and last.weight.shape == first.weight.T.shape:
        last.weight.copy_(first.weight.T)


def start_linear(objective: Objective, sample: Examples, generator: Generator) -> None:
    """Make a centred network of ReLUs nearly the best linear denoiser of its narrowest width.

    Each layer mixes the leading axes of what its inputs predict of the targets, and its units are
    on for five rows in six. That is worth about a third of an epoch on 60,000 pictures.
    """
    network, signal = objective.network, sample.inputs
    n_rows, rank = objective.total([torch.tensor(len(sample))])[0], min(map(len, network.matrices))
    mean = network.layers[-1].bias.clone()
    targets = sample.targets - mean
    for layer in network.layers:
        assert layer.centre is not None
        layer.shift_centre(objective.total([signal.sum(0)])[0] / n_rows - layer.centre)
        inputs = signal - layer.centre
        squares, products = objective.total([product(inputs.T, it) for it in (inputs, targets)])
        ridge = 0.3 * squares.diagonal().mean() + 1e-12
        ridged = squares + ridge * torch.eye(len(squares)).to(squares)
        best = torch.cholesky_solve(products, torch.linalg.cholesky(ridged))
        if layer is network.layers[-1]:
            layer.matrix.copy_(best)
            layer.bias.copy_(mean)
            return
        axes = best.new_empty(best.shape[1], rank).normal_(generator=generator)
        for _ in range(2):
            axes = torch.linalg.qr(products.T @ (best @ axes)).Q
        turn = best.new_empty(max(len(layer.bias), rank), rank).normal_(generator=generator)
        weight = best @ axes @ torch.linalg.qr(turn).Q[: len(layer.bias)].T
        spread = ((squares @ weight * weight).sum() / (n_rows * len(layer.bias))).sqrt()
        layer.matrix.copy_(weight * SPREAD / (spread + 1e-12))
        layer.bias.fill_(SPREAD)
        signal = dense(layer.forward(inputs))
