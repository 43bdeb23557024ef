"""Layers: ``activation((x − centre) @ weight + bias)``, forward and backward."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fewfire.network.activations import ACTIVATIONS, Nonlinearity
from fewfire.network.products import product
from fewfire.network.sparse.code import Signal, SparseCode, dense
from fewfire.network.sparse.rough import RoughWeights, suits
from fewfire.network.sparse.selection import Selection, trained_rule


@dataclass(eq=False)
class Layer:
    """A layer with a dense output; its input may be dense or a `SparseCode`.

    ``matrix`` is the stored parameter: inputs × outputs, or the reverse if ``transposed``, so that
    tied layers can share one. Subtracting ``centre`` changes nothing that the layer can express,
    but it conditions the problem and keeps offsets from eating bfloat16's eight bits.
    """

    matrix: Tensor
    bias: Tensor
    activation: Nonlinearity
    transposed: bool = False

    #: The units that fire on a row if the output is a `SparseCode`, and otherwise 0.
    k = 0

    def __post_init__(self) -> None:
        self.centre: Tensor | None = None
        self.precision = self.matrix.dtype
        self.rounded: Tensor | None = None

    def fields(self) -> dict[str, Any]:
        """Return what `layer_of` takes: the output is ``activation(x @ weight + bias)``."""
        return {"weight": self.weight, "bias": self.intercept, **self.activation.fields()}

    def formula(self, x: Tensor) -> Tensor:
        return self.activation.formula(torch.addmm(self.intercept, x, self.weight))

    def to(self, like: Tensor, copy: bool = False) -> "Layer":
        """Return the same function, uncentred and untied, in the type and place of ``like``."""
        fields = self.fields().items()
        return self.but(**{n: t.to(like, copy=copy) for n, t in fields if isinstance(t, Tensor)})

    def but(self, **changes: Any) -> "Layer":
        """Return the trained layer whose `fields` differ in these."""
        return layer_of(**self.fields() | changes)

    def trainable(self, like: Tensor) -> "Layer":
        return self.to(like, copy=True)

    def after(self, offset: Tensor, factor: Tensor) -> "Layer":
        """Return the layer that first maps its input x to ``x · factor + offset``."""
        bias = self.intercept + offset @ self.weight.double()
        return self.but(weight=self.weight * factor[:, None], bias=bias).to(self.bias)

    def before(self, offset: Tensor, factor: Tensor) -> "Layer":
        """Return the layer whose pre-activations z become ``z · factor + offset``."""
        return self.but(weight=self.weight * factor, bias=self.bias * factor + offset).to(self.bias)

    @property
    def weight(self) -> Tensor:
        """Inputs × outputs."""
        return self.matrix.T if self.transposed else self.matrix

    @property
    def intercept(self) -> Tensor:
        """The bias for an input that is not centred."""
        if self.centre is None:
            return self.bias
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
        super().__init__(matrix, bias, selection, transposed=True)
        self.k = selection.k
        #: Whether units may be chosen by rough scores. Their values are exact even so.
        self.is_hasty = False

    def trainable(self, like: Tensor) -> Layer:
        layer = self.to(like, copy=True)
        assert isinstance(layer, SelectingLayer)
        return SelectingLayer(layer.matrix, layer.bias, layer.activation.trainable())

    def operand(self, inputs: Signal) -> Tensor:
        return dense(inputs) if self.centre is None else dense(inputs) - self.centre

    def forward(self, operand: Signal) -> SparseCode:
        bias, rows = self.bias - self.activation.thresholds, dense(operand)
        if self.is_hasty and suits(rows, self.matrix):
            scores, steps = RoughWeights.of(self.matrix, bias, rows).times(rows)
            scores = scores.mul_(steps) if self.activation.couples_rows else scores
            return self._exact(rows, *self.activation.positions(scores))
        bias = bias.to(self.precision)
        scores = product(rows.to(self.precision), self.rounded_weight(), bias)
        return self.activation.apply(scores)

    def _exact(self, inputs: Tensor, rows: Tensor, units: Tensor) -> SparseCode:
        chosen = SparseCode(rows, units, inputs.new_empty(0), (len(inputs), len(self.bias)))
        code = chosen.sample_product(inputs, self.matrix)
        code.values.add_(self.bias.index_select(0, units)).relu_()
        return code

    def backward(
        self, operand: Signal, error: Signal, pull: bool
    ) -> tuple[Tensor, Tensor, Signal | None]:
        assert isinstance(error, SparseCode)
        upstream = error.times(self.matrix) if pull else None
        return error.transposed_times(dense(operand)), error.unit_totals(), upstream


def layer_of(
    weight: Tensor, bias: Tensor, activation: str, k: int = 0, thresholds: Tensor | None = None
) -> Layer:
    """Return a trained layer from its `Layer.fields`."""
    if thresholds is None:
        return Layer(weight.contiguous(), bias, ACTIVATIONS[activation])
    return SelectingLayer(weight.T.contiguous(), bias, trained_rule(activation, k, thresholds))


def row_norms(layer: Layer) -> Tensor:
    """Return the norm of the weights that leave each input."""
    return torch.linalg.vector_norm(layer.weight, dim=1)
