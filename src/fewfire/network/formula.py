"""A computation as plain data: a list of tensor operations, recorded by running the code once.

Whatever a model computes is written once, as ordinary torch code. `record` hands that code a
`Symbol` in place of a tensor. The formula that results can be run, saved in a model file, and
translated for other tools, all without the code that it came from.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from fewfire.network.products import argmin, asinh, product, row_sums, sinh

_NAMES = """
    add sub mul div minimum maximum square sqrt pow abs round exp log sin cos sinh asinh
    sigmoid tanh relu softmax eq gt isnan where addmm matmul sum amin amax argmin argmax topk
    cat narrow reshape scatter nonzero index_select index_add conv2d pixel_shuffle permute
"""

#: All that a formula may do. Each operation takes its operands by position, as torch's does.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _NAMES.split()},
    **{name: getattr(torch.nn.functional, name) for name in ("elu", "avg_pool2d")},
    "type_as": Tensor.type_as,
    "item": operator.getitem,
}
_FASTEST: dict[str, Callable[..., Any]] = OPERATIONS | {
    "addmm": lambda bias, rows, weight: product(rows, weight, bias),
    "argmin": argmin,
    "asinh": asinh,
    "sinh": sinh,
    "sum": row_sums,
}


@dataclass
class Formula:
    """Functions of the rows ``x``.

    A step is ``[result, operation, *operands]``. An operand is a number, a list, or the name of
    ``x``, of a constant or of an earlier result.
    """

    steps: list[list[Any]] = field(default_factory=list)
    constants: dict[str, Tensor] = field(default_factory=dict)
    #: The result that each output is.
    outputs: dict[str, str] = field(default_factory=dict)

    def to(self, like: Tensor) -> Self:
        return replace(
            self,
            constants={
                name: c.to(like if c.is_floating_point() else like.device)
                for name, c in self.constants.items()
            },
        )

    def only(self, output: str) -> Formula:
        """Return the part that one output needs."""
        needed, steps = {self.outputs[output]}, []
        for step in reversed(self.steps):
            if step[0] in needed:
                needed.update(_names(step[2:]))
                steps.append(step)
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return Formula(steps[::-1], constants, {output: self.outputs[output]})

    @property
    def widest(self) -> int:
        return max(constant.shape[-1] for constant in self.constants.values() if constant.ndim)

    def __call__(self, x: Tensor) -> dict[str, Tensor]:
        return self.follow(x, self.constants, lambda name, *operands: _FASTEST[name](*operands))

    @cached_property
    def _spent(self) -> dict[str, list[str]]:
        """For each step's result, the values that nothing needs once it is known."""
        last_use = {name: step[0] for step in self.steps for name in _names(step[2:])}
        spent: dict[str, list[str]] = {step[0]: [] for step in self.steps}
        for name in last_use.keys() - self.outputs.values():
            spent[last_use[name]].append(name)
        return spent

    def follow(self, x: Any, constants: dict[str, Any], apply: Callable[..., Any]) -> Any:
        """Return the outputs, given what stands for the inputs and how to take a step."""
        values = {"x": x, **constants}
        for result, operation, *operands in self.steps:
            values[result] = apply(operation, *_found(operands, values))
            for name in self._spent[result]:
                del values[name]
        return {output: values[name] for output, name in self.outputs.items()}

    def inlined(self, x: Tensor) -> dict[str, Tensor]:
        """Take the steps as part of the formula that is being recorded from ``x``."""
        assert isinstance(x, Symbol)
        return self.follow(x, self.constants, x.step)


def _found(operand: Any, values: dict[str, Any]) -> Any:
    """As a closure it would hold itself, and so each block's results until garbage is collected."""
    if isinstance(operand, list):
        return [_found(it, values) for it in operand]
    return values[operand] if isinstance(operand, str) else operand


def _names(operands: list[Any]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, list):
            yield from _names(operand)
        elif isinstance(operand, str):
            yield operand


def _operator(name: str) -> Callable[..., Symbol]:
    return lambda symbol, other: symbol.step(name, symbol, other)


@dataclass(eq=False)
class Symbol:
    """Stands for a tensor. An operation in place is recorded as one that returns a new tensor."""

    formula: Formula
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __gt__, __getitem__ = map(_operator, ("gt", "item"))

    def __getattr__(self, method: str) -> Callable[..., Symbol]:
        return lambda *operands: self.step(method, self, *operands)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, operands: tuple[Any, ...]) -> Symbol:
        flat = (item for part in operands for item in (part if isinstance(part, list) else [part]))
        return next(item for item in flat if isinstance(item, cls)).step(
            function.__name__, *operands
        )

    def to(self, *_: Any) -> Self:
        """A formula is run in one float type throughout."""
        return self

    def step(self, operation: str, *operands: Any) -> Symbol:
        operation, steps = operation.removesuffix("_"), self.formula.steps
        assert operation in OPERATIONS, operation
        steps.append([f"r{len(steps)}", operation, *map(self._named, operands)])
        return Symbol(self.formula, steps[-1][0])

    def _named(self, operand: Any) -> Any:
        if isinstance(operand, Tensor):
            constants = self.formula.constants
            name = next((n for n, c in constants.items() if c is operand), f"c{len(constants)}")
            constants[name] = operand
            return name
        if isinstance(operand, list):
            return list(map(self._named, operand))
        return operand.name if isinstance(operand, Symbol) else operand


def record(function: Callable[[Any], dict[str, Any]]) -> Formula:
    """Return the formula of a function from rows to named outputs."""
    formula = Formula()
    formula.outputs = {name: out.name for name, out in function(Symbol(formula, "x")).items()}
    # As they will come from a file, so that the products round alike.
    formula.constants = {name: it.contiguous() for name, it in formula.constants.items()}
    return formula


def split(rows: Tensor, widths: list[int]) -> list[Tensor]:
    """Cut rows into runs of adjacent columns."""
    starts = accumulate(widths, initial=0)
    return [rows.narrow(-1, *span) for span in zip(starts, widths, strict=False)]
