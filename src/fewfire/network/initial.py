"""Networks to start training from."""

import math
from itertools import pairwise

import torch
from torch import Generator, Tensor

from fewfire.network.activations import ACTIVATIONS, Activation
from fewfire.network.feeds import Examples
from fewfire.network.layers import Layer, SelectingLayer
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.network.products import product
from fewfire.network.selection import Selection
from fewfire.network.sparse import SparseCode, dense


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
    tied: bool,
    like: Tensor,
    generator: Generator,
) -> Network:
    """Return an encoder through ``widths``, and a decoder that starts as its transpose."""
    encoder = [random_layer(*shape, activation, like, generator) for shape in pairwise(widths)]
    if selection:
        directions = torch.nn.functional.normalize(encoder[-1].weight.T.contiguous(), dim=1)
        encoder[-1] = SelectingLayer(directions, encoder[-1].bias, selection)
    decoder = []
    for layer in reversed(encoder):
        bias = like.new_zeros(len(layer.weight))
        if tied:
            decoder.append(Layer(layer.matrix, bias, activation, not layer.transposed))
        else:
            matrix = layer.weight.T.clone(memory_format=torch.contiguous_format)
            decoder.append(Layer(matrix, bias, activation))
    decoder[-1].activation = ACTIVATIONS["linear"]
    return Network(encoder + decoder, len(encoder))


def centre(
    objective: Objective, sample: Examples, n_rows: int, generator: Generator, n_trained: int = 0
) -> None:
    """Centre each layer on its mean input, for a sample of ``n_rows`` over all processes.

    The first ``n_trained`` layers keep their function. The others start at rest: the code at
    the penalty's target, and the output at the mean row.
    """
    network = objective.network

    def mean(rows: Tensor) -> Tensor:
        return objective.total([rows.sum(0, dtype=torch.float64)])[0].div(n_rows).to(rows.dtype)

    signal: Tensor | SparseCode = sample.inputs
    for index, layer in enumerate(network.layers):
        if isinstance(signal, Tensor):
            layer.shift_centre(mean(signal))
        if index >= n_trained:
            layer.bias.zero_()
            if index == 0 and isinstance(signal, Tensor) and layer not in network.selecting:
                _fit_first_layer(objective, dense(layer.operand(signal)), n_rows, generator)
            if index == network.depth - 1 and objective.penalty:
                layer.bias.copy_(objective.penalty.resting_bias(layer.bias))
        if layer is not network.layers[-1]:
            signal = network.run(signal, index, index + 1)
        elif index >= n_trained:
            layer.bias.copy_(objective.loss.inverse(mean(sample.targets)))


def _fit_first_layer(objective: Objective, rows: Tensor, n_rows: int, generator: Generator) -> None:
    """Suit the first layer's random weights to its centred inputs.

    Bounded units learn fastest from random mixtures of the rows, strong enough to use their curved
    range. Other units are only kept from starting huge on unscaled data.
    """
    layers = objective.network.layers
    first, last = layers[0], layers[-1]
    bounds = getattr(first.activation, "bounds", None)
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
