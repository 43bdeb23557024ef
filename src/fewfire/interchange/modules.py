"""A trained network as a plain ``torch.nn.Module``, which needs nothing of fewfire to run."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from torch import Tensor, fx, nn

from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.formula import OPERATIONS, record


def to_torch(model: Reconstructor) -> nn.Sequential:
    model.require_numbers("A torch module")
    parts = {"encoder": model.code_formula, "decoder": model.rows_formula}
    modules = OrderedDict((name, _module(it, model.network.like)) for name, it in parts.items())
    return nn.Sequential(modules).eval()


def module_of(model: Model) -> nn.Module:
    """Return the module of a model that has one output."""
    return _module(lambda x: next(iter(model.outputs(x).values())), model.network.like).eval()


def _module(function: Callable[[Tensor], Tensor], like: Tensor) -> nn.Module:
    formula = record(lambda x: {"y": function(x)}).to(like)
    root, graph = nn.Module(), fx.Graph()

    def placed(operand: Any) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        if isinstance(operand, nn.Parameter):
            root.register_parameter(name := f"weight{len(list(root.parameters()))}", operand)
        else:
            root.register_buffer(name := f"constant{len(list(root.buffers()))}", operand.clone())
        return graph.get_attr(name)

    def step(operation: str, *operands: Any) -> fx.Node:
        if operation == "conv2d" and len(operands) > 2:  # A layer's, which can be trained on.
            learnt = [nn.Parameter(it.clone()) for it in operands[1:3]]
            operands = operands[0], *learnt, *operands[3:]
        if operation != "addmm":
            return graph.call_function(OPERATIONS[operation], tuple(map(placed, operands)))
        bias, rows, weight = operands
        # Built on no device, so that no random numbers are drawn from torch's global generator.
        linear = nn.Linear(len(weight), len(bias), device="meta")
        linear.weight, linear.bias = (
            nn.Parameter(t.clone().contiguous()) for t in (weight.T, bias)
        )
        root.add_module(name := f"linear{len(list(root.children()))}", linear)
        return graph.call_module(name, (rows,))

    graph.output(formula.follow(graph.placeholder("x"), formula.constants, step)["y"])
    return fx.GraphModule(root, graph)
