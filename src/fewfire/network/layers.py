"""Layers: ``activation((x − centre) @ weight + bias)``, forward and backward."""

import torch
from torch import Tensor

from fewfire.network.activations import Activation
from fewfire.network.products import product
from fewfire.network.selection import Selection
from fewfire.network.sparse import Signal, SparseCode, dense


class Layer:
    """A layer with a dense output; its input may be dense or a `SparseCode`.

    ``matrix`` is the stored parameter: inputs × outputs, or the reverse if ``transposed``, so that
    tied layers can share one. Subtracting ``centre`` changes nothing that the layer can express,
    but it conditions the problem and keeps offsets from eating bfloat16's eight bits.
    """

    activation: Activation | Selection

    def __init__(
        self, matrix: Tensor, bias: Tensor, activation: Activation, transposed: bool = False
    ) -> None:
        self.matrix, self.bias, self.transposed = matrix, bias, transposed
        self.activation = activation
        self.centre: Tensor | None = None
        self.precision = matrix.dtype
        self.rounded: Tensor | None = None

    @property
    def weight(self) -> Tensor:
        """Inputs × outputs."""
        return self.matrix.T if self.transposed else self.matrix

    @property
    def intercept(self) -> Tensor:
        """The bias for an input that is not centred, in float64."""
        if self.centre is None:
            return self.bias.double()
        return self.bias.double() - self.centre.double() @ self.weight.double()

    def shift_centre(self, shift: Tensor) -> None:
        """Move the centre, and the bias with it so that the outputs stay as they are."""
        self.centre = shift.clone() if self.centre is None else self.centre.add_(shift)
        self.bias.add_(shift @ self.weight)

    def rounded_weight(self) -> Tensor:
        if self.rounded is None:
            self.rounded = self.weight.to(self.precision)
        return self.rounded

    def operand(self, inputs: Signal) -> Signal:
        """Return the inputs as the products take them: centred, then rounded."""
        if isinstance(inputs, SparseCode):
            return inputs
        return (inputs if self.centre is None else inputs - self.centre).to(self.precision)

    def forward(self, operand: Signal) -> Signal:
        if isinstance(operand, SparseCode):
            z = operand.times(self.weight).add_(self.bias)
        elif operand.dtype == self.bias.dtype:
            z = product(operand, self.weight, self.bias)
        else:
            z = product(operand, self.rounded_weight()).to(self.bias.dtype).add_(self.bias)
        return self.activation.apply(z)

    def backward(
        self, operand: Signal, error: Signal, pull: bool
    ) -> tuple[Tensor, Tensor, Signal | None]:
        """From the error at the pre-activations, return the derivatives by matrix and bias.

        The third result is the derivative by the input, if ``pull`` asks for it.
        """
        error = dense(error)
        if isinstance(operand, SparseCode):
            gradient = operand.transposed_times(error)
            upstream = operand.sample_product(error, self.weight) if pull else None
            return gradient.T.contiguous() if self.transposed else gradient, error.sum(0), upstream
        rounded = error.to(operand.dtype)
        left, right = (rounded, operand) if self.transposed else (operand, rounded)
        gradient = product(left.T, right).to(error.dtype)
        pulled = product(rounded, self.rounded_weight().T).to(error.dtype) if pull else None
        return gradient, error.sum(0), pulled


class SelectingLayer(Layer):
    """A wide layer whose output is a `SparseCode`. Only its forward product is dense."""

    activation: Selection

    def __init__(self, matrix: Tensor, bias: Tensor, selection: Selection) -> None:
        super().__init__(matrix, bias, Activation(), transposed=True)
        self.activation = selection

    def operand(self, inputs: Signal) -> Tensor:
        return dense(inputs) if self.centre is None else dense(inputs) - self.centre

    def forward(self, operand: Signal) -> SparseCode:
        bias = (self.bias - self.activation.thresholds).to(self.precision)
        scores = product(dense(operand).to(self.precision), self.rounded_weight(), bias)
        return self.activation.apply(scores)

    def backward(
        self, operand: Signal, error: Signal, pull: bool
    ) -> tuple[Tensor, Tensor, Signal | None]:
        assert isinstance(error, SparseCode)
        upstream = error.times(self.matrix) if pull else None
        return error.transposed_times(dense(operand)), error.unit_totals(), upstream


def row_norms(layer: Layer) -> Tensor:
    """Return the norm of the weights that leave each input."""
    return torch.linalg.vector_norm(layer.weight, dim=1)
