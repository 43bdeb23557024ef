"""A chain of layers, with backpropagation written out."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fewfire.network.layers import Layer, SelectingLayer
from fewfire.network.selection import JumpRelu
from fewfire.network.sparse import Signal, SparseCode, dense

#: Draws the factors by which dropout multiplies a hidden layer's input.
Thinning = Callable[[Tensor], Tensor]


@dataclass
class Trace:
    """What each layer saw, for backpropagation and for the solvers' curvature estimates."""

    operands: list[Signal] = field(default_factory=list)
    outputs: list[Signal] = field(default_factory=list)
    errors: list[Signal] = field(default_factory=list)
    dropout: dict[int, Tensor] = field(default_factory=dict)


class Network:
    """Layers in order. The first ``depth`` make the code; the last gives the loss its logits."""

    def __init__(self, layers: list[Layer], depth: int) -> None:
        self.layers, self.depth = layers, depth
        self.matrices = list({id(layer.matrix): layer.matrix for layer in layers}.values())
        self.selecting = [layer for layer in layers if isinstance(layer, SelectingLayer)]
        learnt = [s.activation.thresholds for s in self.selecting if s.activation.learns_thresholds]
        self.parameters = [*self.matrices, *(layer.bias for layer in layers), *learnt]
        self.dtype, self.device = layers[0].bias.dtype, layers[0].bias.device

    @property
    def n_weights(self) -> int:
        """The multiplications that a dense forward pass spends on one row."""
        return sum(layer.matrix.numel() for layer in self.layers)

    @property
    def widest(self) -> int:
        return max(max(layer.matrix.shape) for layer in self.layers)

    @property
    def precision(self) -> torch.dtype:
        """The type of the products' operands."""
        return self.layers[0].precision

    @precision.setter
    def precision(self, dtype: torch.dtype) -> None:
        for layer in self.layers:
            layer.precision = dtype
        self.forget_rounding()

    def forget_rounding(self) -> None:
        """Note that the weights have changed since they were last rounded to ``precision``."""
        for layer in self.layers:
            layer.rounded = None

    def slot(self, parameter: Tensor) -> int:
        """Return a parameter's place in ``parameters``, and so in a list of gradients."""
        return next(i for i, candidate in enumerate(self.parameters) if candidate is parameter)

    def run(self, signal: Signal, start: int = 0, stop: int | None = None) -> Signal:
        """Apply layers ``start`` to ``stop``, keeping nothing."""
        for layer in self.layers[start:stop]:
            signal = layer.forward(layer.operand(signal))
        return signal

    def forward(
        self, trace: Trace, stop: int | None = None, thin: Thinning | None = None
    ) -> Signal:
        """Carry a trace, which holds at least the first operand, on to layer ``stop``."""
        for index in range(len(trace.outputs), len(self.layers[:stop])):
            layer = self.layers[index]
            if index:
                signal = trace.outputs[-1]
                if thin and isinstance(signal, Tensor):
                    trace.dropout[index] = thin(signal)
                    signal = signal * trace.dropout[index]
                trace.operands.append(layer.operand(signal))
            trace.outputs.append(layer.forward(trace.operands[index]))
        return trace.outputs[-1]

    def backward(self, trace: Trace, error: Signal, push: Tensor | None = None) -> list[Tensor]:
        """Return each parameter's gradient, given the derivative by the logits.

        ``push`` is a further derivative by the code, which a penalty supplies.
        """
        gradients: dict[int, Tensor] = {}
        for index, layer in reversed(list(enumerate(self.layers))):
            trace.errors.insert(0, error)
            operand = trace.operands[index]
            matrix, gradients[id(layer.bias)], upstream = layer.backward(operand, error, index > 0)
            tied = gradients.get(id(layer.matrix))
            gradients[id(layer.matrix)] = matrix if tied is None else matrix.add_(tied)
            if upstream is None:
                break
            if index in trace.dropout:
                upstream = dense(upstream).mul_(trace.dropout[index])
            if index == self.depth and push is not None:
                upstream = dense(upstream).add_(push)
            activation, output = self.layers[index - 1].activation, trace.outputs[index - 1]
            error = activation.backward(output, upstream)  # type: ignore[arg-type]
            if isinstance(activation, JumpRelu):
                assert isinstance(output, SparseCode)
                assert isinstance(error, SparseCode)
                steer = activation.threshold_gradient(output, error, max(len(output), 1))
                gradients[id(activation.thresholds)] = steer
        return [gradients[id(parameter)] for parameter in self.parameters]

    def tensors(self) -> list[Tensor]:
        """Return every tensor that training changes."""
        return self.parameters + [layer.centre for layer in self.layers if layer.centre is not None]
