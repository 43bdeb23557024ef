"""A chain of layers, with backpropagation written out."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fewfire.network.layers import Layer, SelectingLayer
from fewfire.network.sparse.code import Signal, SparseCode, added, dense

#: Draws the factors by which dropout multiplies a hidden layer's input.
Thinning = Callable[[Tensor], Tensor]


@dataclass
class Trace:
    """What each layer saw, for backpropagation and for the solvers' curvature estimates."""

    operands: list[Signal] = field(default_factory=list)
    #: By layer, the inputs that a later layer adds to its own.
    carried: dict[int, Signal] = field(default_factory=dict)
    outputs: list[Signal] = field(default_factory=list)
    errors: list[Signal] = field(default_factory=list)
    dropout: dict[int, Tensor] = field(default_factory=dict)
    #: The derivatives that the objective's terms supply, by the outputs of these layers.
    pushes: dict[int, Signal] = field(default_factory=dict)
    #: Those that they supply by a parameter itself.
    direct: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def push(self, index: int, derivative: Signal) -> None:
        self.pushes[index] = (
            added(self.pushes[index], derivative) if index in self.pushes else derivative
        )


class Network:
    """Layers in order. The first ``depth`` make the code; the last gives the loss its logits.

    In training, a ``bypass`` adds a linear map of the first layer's operand to those.
    """

    def __init__(self, layers: list[Layer], depth: int, bypass: Layer | None = None) -> None:
        self.layers, self.depth, self.bypass = layers, depth, bypass
        self._all = layers = [*layers, bypass] if bypass else layers
        self.matrices = list({id(layer.matrix): layer.matrix for layer in layers}.values())
        self.selecting = [layer for layer in layers if isinstance(layer, SelectingLayer)]
        self._skipped = {index - layer.skip for index, layer in enumerate(layers) if layer.skip}
        learnt = [parameter for layer in layers for parameter in layer.activation.parameters]
        self.parameters = [*self.matrices, *(layer.bias for layer in layers), *learnt]
        self.dtype, self.device = layers[0].bias.dtype, layers[0].bias.device

    @property
    def code_layer(self) -> Layer:
        return self.layers[self.depth - 1]

    @property
    def like(self) -> Tensor:
        """A tensor of the network's type, on its device."""
        return self.layers[0].bias

    def to(self, like: Tensor) -> Network:
        """Return a trained network in the type and place of ``like``; itself if it is there."""
        if (like.dtype, like.device) == (self.dtype, self.device):
            return self
        return self.mapped(lambda layer: layer.to(like))

    def mapped(self, change: Callable[[Layer], Layer]) -> Network:
        return Network(
            list(map(change, self.layers)), self.depth, self.bypass and change(self.bypass)
        )

    def tied(self) -> Network:
        """Return the network whose decoder uses the encoder's matrices, transposed."""
        encoder = self.layers[: self.depth]
        decoder = [
            Layer(source.matrix, layer.bias, layer.activation, not source.transposed)
            for source, layer in zip(encoder[::-1], self.layers[self.depth :], strict=True)
        ]
        return Network(encoder + decoder, self.depth)

    def formula(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Do what `run` does, by operations that a `Formula` can record."""
        carried: dict[int, Signal] = {}
        for index, layer in enumerate(self.layers[start:stop], start):
            x = layer.formula(dense(self._input(index, x, carried)))
        return x

    def _input(self, index: int, signal: Signal, carried: dict[int, Signal]) -> Signal:
        """Return a layer's input, given the last one's output. No skip starts at the first."""
        if skip := self.layers[index].skip:
            signal = dense(signal) + dense(carried[index - skip])
        if index in self._skipped:
            carried[index] = signal
        return signal

    @property
    def n_weights(self) -> int:
        """The multiplications that a dense forward pass spends on one row."""
        return sum(layer.matrix.numel() for layer in self._all)

    @property
    def widest(self) -> int:
        return max(max(layer.widths) for layer in self.layers)

    @property
    def precision(self) -> torch.dtype:
        """The type of the products' operands."""
        return self.layers[0].precision

    @precision.setter
    def precision(self, dtype: torch.dtype) -> None:
        for layer in self._all:
            layer.precision = dtype
        self.forget_rounding()

    def forget_rounding(self) -> None:
        """Note that the weights have changed since they were last rounded to ``precision``."""
        for layer in self._all:
            layer.rounded = layer.rough = None

    def firings(self, code: Signal) -> Tensor:
        """Return in how many rows each code unit is above 0; a bounded one, more than half on."""
        if isinstance(code, SparseCode):
            return torch.zeros_like(self.code_layer.bias).index_add_(
                0, code.units, code.values.sign()
            )
        return code.clone().gt_(sum(self.code_layer.activation.bounds or [0]) / 2).sum(0)

    def slot(self, parameter: Tensor) -> int:
        """Return a parameter's place in ``parameters``, and so in a list of gradients."""
        return next(i for i, candidate in enumerate(self.parameters) if candidate is parameter)

    def run(self, signal: Signal, start: int = 0, stop: int | None = None) -> Signal:
        """Apply layers ``start`` to ``stop``, keeping nothing."""
        carried: dict[int, Signal] = {}
        for index, layer in enumerate(self.layers[start:stop], start):
            signal = layer.forward(layer.operand(self._input(index, signal, carried)))
        return signal

    def forward(
        self, trace: Trace, stop: int | None = None, thin: Thinning | None = None
    ) -> Signal:
        """Carry a trace, which holds at least the first operand, on to layer ``stop``."""
        for index in range(len(trace.outputs), len(self.layers[:stop])):
            layer = self.layers[index]
            if index:
                signal = self._input(index, trace.outputs[-1], trace.carried)
                if thin and isinstance(signal, Tensor):
                    trace.dropout[index] = thin(signal)
                    signal = signal * trace.dropout[index]
                trace.operands.append(layer.operand(signal))
            trace.outputs.append(layer.forward(trace.operands[index]))
            if self.bypass and index == len(self.layers) - 1:
                added(trace.outputs[-1], self.bypass.forward(self._bypassed(trace)))
        return trace.outputs[-1]

    def _bypassed(self, trace: Trace) -> Tensor:
        return dense(trace.operands[0]).to(self.precision)

    def backward(self, trace: Trace) -> list[Tensor]:
        """Return each parameter's gradient, from the trace's ``pushes``."""
        gradients: dict[int, Tensor] = {}
        returned: dict[int, Tensor] = {}
        error: Signal = trace.pushes[len(self.layers) - 1]
        if self.bypass:
            by_matrix, by_bias, _ = self.bypass.backward(self._bypassed(trace), error, False)
            gradients = {id(self.bypass.matrix): by_matrix, id(self.bypass.bias): by_bias}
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
            if index in returned:
                upstream = dense(upstream).add_(returned.pop(index))
            if layer.skip:
                returned[index - layer.skip] = dense(upstream) + returned.get(index - layer.skip, 0)
            if index - 1 in trace.pushes:
                upstream = added(upstream, trace.pushes[index - 1])
            activation, output = self.layers[index - 1].activation, trace.outputs[index - 1]
            error = activation.backward(output, upstream)
            own = activation.gradients(output, error)
            gradients.update(zip(map(id, activation.parameters), own, strict=True))
        for parameter, gradient in trace.direct:
            gradients[id(parameter)].add_(gradient)
        return [gradients[id(parameter)] for parameter in self.parameters]
