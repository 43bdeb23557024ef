"""Any model as an ONNX graph from float32 rows ``x`` in the user's units, with NaN for a gap."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fewfire.io.atomic import replacing
from fewfire.model.model import Model
from fewfire.network.formula import record

OPSET = 17

#: ONNX's names for the operations whose operands it takes as torch does, unless just capitalised.
_NAMES = {
    "minimum": "Min",
    "maximum": "Max",
    "eq": "Equal",
    "gt": "Greater",
    "isnan": "IsNaN",
    "matmul": "MatMul",
    "conv2d": "Conv",
}


class Graph:
    """Collects nodes. A string names an earlier result; any other operand becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *operands: Any, n_results: int = 1, **attributes: Any) -> Any:
        results = [f"{operator}{len(self.nodes)}.{index}" for index in range(n_results)]
        inputs = [item if isinstance(item, str) else self.constant(item) for item in operands]
        self.nodes.append(helper.make_node(operator, inputs, results, **attributes))
        return results if n_results > 1 else results[0]

    def constant(self, value: Any) -> str:
        """A list is of places or counts; all else is of floats."""
        is_whole = isinstance(value, np.ndarray) and value.dtype.kind == "i"
        array = np.asarray(value, np.int64 if is_whole or isinstance(value, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def step(self, operation: str, *operands: Any) -> Any:
        """Add the nodes for one step of a formula."""
        step: Any = operation, *operands
        match step:
            case "addmm", bias, rows, weight:
                return self.node("Gemm", rows, weight, bias)
            case "square", rows:
                return self.node("Mul", rows, rows)
            case "softmax", rows, axis:
                return self.node("Softmax", rows, axis=axis)
            case "cat", parts, axis:
                return self.node("Concat", *parts, axis=axis)
            case "narrow", rows, axis, start, length:
                return self.node("Slice", rows, [start], [start + length], [axis])
            case "sum", rows, axis, *keeps:
                return self.node("ReduceSum", rows, [axis % 2], keepdims=any(keeps))
            case "argmax" | "argmin", rows, axis, *keeps:
                return self.node(
                    f"Arg{operation[3:].title()}", rows, axis=axis % 2, keepdims=any(keeps)
                )
            case "amax" | "amin", rows, axis, keeps:
                return self.node(
                    f"Reduce{operation[1:].title()}", rows, axes=[axis % 2], keepdims=keeps
                )
            case "conv2d", pictures, filters, bias, stride, padding:
                return self.node(
                    "Conv", pictures, filters, bias, strides=[stride] * 2, pads=[padding] * 4
                )
            case "avg_pool2d", pictures, window, 1, pads, False, False:
                return self.node("AveragePool", pictures, kernel_shape=window, pads=2 * pads)
            case "pixel_shuffle", pictures, side:
                return self.node("DepthToSpace", pictures, blocksize=side, mode="CRD")
            case "permute", pictures, axes:
                return self.node("Transpose", pictures, perm=axes)
            case "nonzero", marks:
                return self.node("Transpose", self.node("NonZero", marks))
            case "index_select", rows, axis, places:
                return self.node("Gather", rows, places, axis=axis)
            case "index_add", rows, 0, places, values:
                return self.node(
                    "ScatterND", rows, self.node("Unsqueeze", places, [1]), values, reduction="add"
                )
            case "type_as", rows, _:
                return self.node("Cast", rows, to=TensorProto.FLOAT)
            case "topk", rows, k:
                return self.node("TopK", rows, [k], n_results=2)
            case "item", results, index:
                return results[index]
            case "scatter", rows, axis, places, values:
                return self.node("ScatterElements", rows, places, values, axis=axis)
        return self.node(_NAMES.get(operation, operation.capitalize()), *operands)


def write_onnx(model: Model, path: Path) -> None:
    graph, formula, layout = Graph(), record(model.outputs), model.schema.layout
    constants = {name: graph.constant(value.numpy()) for name, value in formula.constants.items()}
    outputs = formula.follow("x", constants, graph.step)
    graph.nodes += [helper.make_node("Identity", [it], [name]) for name, it in outputs.items()]

    def declared(name: str, *widths: int | str) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", *widths])

    shape = model.input_shape
    like = model.network.like.new_zeros(1, *(8 if isinstance(it, str) else it for it in shape))
    results = [
        declared(name, *(it.shape[1:] if it.ndim < 3 else shape))
        for name, it in formula.to(like)(like).items()
    ]
    inputs = [declared("x", *shape)]
    body = helper.make_graph(graph.nodes, model.settings.kind, inputs, results, graph.constants)
    exported = helper.make_model_gen_version(
        body, producer_name="fewfire", opset_imports=[helper.make_opsetid("", OPSET)]
    )
    notes = model.notes()
    if layout.columns:
        learnt = [layout.columns[index] for index in layout.learnt]
        notes["columns"] = [{"name": column.name, "levels": column.levels} for column in learnt]
    helper.set_model_props(exported, {name: json.dumps(note) for name, note in notes.items()})
    with replacing(path) as temporary:
        temporary.write_bytes(exported.SerializeToString())
