"""Layers: ``activation((x − centre) @ weight + bias)``, forward and backward."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fewfire.network.activations import ACTIVATIONS, Nonlinearity
from fewfire.network.products import column_sums, product
from fewfire.network.sparse.code import Signal, SparseCode, dense
from fewfire.network.sparse.ordering import largest_in_rows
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
    #: If not 0, the input of the layer this many places earlier is added to this one's.
    skip = 0

    def __post_init__(self) -> None:
        self.centre: Tensor | None = None
        self.precision = self.matrix.dtype
        self.rounded: Tensor | None = None
        self.rough: RoughWeights | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rough": None}

    @classmethod
    def of(cls, *arguments: Any, **fields: Any) -> Layer:
        return layer_of(*arguments, **fields)

    def fields(self) -> dict[str, Any]:
        """Return what `of` takes: the output is ``activation(x @ weight + bias)``."""
        return {"weight": self.weight, "bias": self.intercept, **self.activation.fields()}

    def formula(self, x: Tensor) -> Tensor:
        return self.activation.formula(torch.addmm(self.intercept, x, self.weight))

    def to(self, like: Tensor, copy: bool = False) -> Layer:
        """Return the same function, uncentred and untied, in the type and place of ``like``."""
        fields = self.fields().items()
        return self.but(**{n: t.to(like, copy=copy) for n, t in fields if isinstance(t, Tensor)})

    def but(self, **changes: Any) -> Layer:
        """Return the trained layer whose `fields` differ in these."""
        return self.of(**self.fields() | changes)

    def trainable(self, like: Tensor) -> Layer:
        return self.to(like, copy=True)

    def after(self, offset: Tensor, factor: Tensor) -> Layer:
        """Return the layer that first maps its input x to ``x · factor + offset``."""
        bias = self.intercept + offset @ self.weight.double()
        return self.but(weight=self.weight * factor[:, None], bias=bias).to(self.bias)

    def before(self, offset: Tensor, factor: Tensor) -> Layer:
        """Return the layer whose pre-activations z become ``z · factor + offset``."""
        return self.but(weight=self.weight * factor, bias=self.bias * factor + offset).to(self.bias)

    @property
    def weight(self) -> Tensor:
        """Inputs × outputs."""
        return self.matrix.T if self.transposed else self.matrix

    @property
    def widths(self) -> tuple[int, int]:
        """The values that go in, and come out, for a row."""
        return len(self.weight), len(self.bias)

    @property
    def intercept(self) -> Tensor:
        """The bias for an input that is not centred."""
        if self.centre is None:
            return self.bias
        return self.bias.double() - self.centre.double() @ self.weight.double()

    def shift_centre(self, shift: Tensor) -> Tensor:
        """Move the centre, and the bias so that the outputs stay as they are. Return how far."""
        self.centre = shift.clone() if self.centre is None else self.centre.add_(shift)
        self.bias.add_(shift @ self.weight)
        return shift

    def as_rows(self, operand: Signal, error: Signal) -> tuple[Signal, Signal]:
        """Return some or all of the rows that met the matrix, and of the errors at its outputs."""
        return operand, error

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
        elif operand.is_cuda:  # There the sum converts as it goes.
            z = product(operand, self.rounded_weight()) + self.bias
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
        return gradient, column_sums(error), pulled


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
        if self._is_worth_shortlisting(rows):
            return self._shortlisted(rows)
        bias = bias.to(self.precision)
        scores = product(rows.to(self.precision), self.rounded_weight(), bias)
        return self.activation.apply(scores)

    def _is_worth_shortlisting(self, rows: Tensor) -> bool:
        is_sparse = self.activation.keeps_exactly_k and len(self.bias) >= 64 * self.k
        return is_sparse and self.precision == rows.dtype and suits(rows, self.matrix)

    def _shortlisted(self, inputs: Tensor) -> SparseCode:
        """Give the exact code, having computed exactly only the units with the best rough scores.

        A row is done again in full if rounding could have kept a winner off its list.
        """
        n, k, length = len(inputs), self.k, self.k * 3 // 2 + 4
        self.rough = self.rough or RoughWeights.of(self.matrix, self.bias, inputs)
        rough, steps = self.rough.times(inputs)
        listed, rows = largest_in_rows(rough, length), torch.arange(n, device=inputs.device)
        exact = self._exact(inputs, rows.repeat_interleave(length), listed.view(-1)).values
        rough, exact = rough.gather(1, listed).mul_(steps).relu_(), exact.view(n, length)
        values, places = exact.topk(k, sorted=False)
        margins, units = 2 * (rough - exact).abs_().amax(1), listed.gather(1, places)
        if len(unsure := (~(values.amin(1) > rough.amin(1) + margins)).nonzero()[:, 0]):
            scores = product(inputs[unsure], self.weight, self.bias)
            units[unsure] = largest_in_rows(scores, k)
            values[unsure] = scores.gather(1, units[unsure]).relu_()
        return SparseCode(
            rows.repeat_interleave(k), units.view(-1), values.view(-1), (n, len(self.bias))
        )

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
