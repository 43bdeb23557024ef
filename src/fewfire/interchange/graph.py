"""Any model as an ONNX graph from float32 rows ``x`` in the user's units, with NaN for a gap."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fewfire.estimators.scaling import Scaling
from fewfire.estimators.weights import LayerWeights
from fewfire.io.atomic import replacing
from fewfire.network.activations import ACTIVATIONS

OPSET = 17


class Graph:
    """Collects nodes. A string names an earlier result; any other operand becomes a constant."""

    def __init__(self, scaling: Scaling) -> None:
        self.scaling, self.nodes, self.constants = scaling, [], []  # type: ignore[var-annotated]

    def __call__(self, operator: str, *operands: Any, n_results: int = 1, **attributes: Any) -> Any:
        results = [f"{operator}{len(self.nodes)}.{index}" for index in range(n_results)]
        inputs = [
            operand if isinstance(operand, str) else self._constant(operand) for operand in operands
        ]
        self.nodes.append(helper.make_node(operator, inputs, results, **attributes))
        return results if n_results > 1 else results[0]

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def columns(self, rows: str, sizes: list[int]) -> list[str]:
        """Cut rows into the block of numbers, if there is one, and a block for each category."""
        edges = np.cumsum([0, self.scaling.n_numbers, *sizes]).tolist()
        return [self("Slice", rows, [a], [b], [1]) for a, b in itertools.pairwise(edges)]

    def number(self, condition: str) -> str:
        return str(self("Cast", condition, to=TensorProto.FLOAT))

    def scaled(self, x: str) -> str:
        scaling = self.scaling
        numbers, *codes = self.columns(x, [1] * len(scaling.category_sizes))
        parts = [self("Div", self("Sub", numbers, scaling.offset), scaling.spread)]
        for code, size in zip(codes, scaling.category_sizes, strict=True):
            one_hot = self.number(self("Equal", code, np.arange(size, dtype=float)))
            parts.append(self("Add", one_hot, self("Mul", code, 0.0)))
        return str(self("Concat", *parts, axis=1))

    def unscaled(self, rows: str) -> str:
        scaling = self.scaling
        numbers, *categories = self.columns(rows, scaling.category_sizes)
        parts = [self("Add", self("Mul", numbers, scaling.spread), scaling.offset)]
        parts += [
            self.number(self("ArgMax", self("Slice", c, [0], [-1], [1]), axis=1))
            for c in categories
        ]
        return str(self("Concat", *parts, axis=1))

    def layers(self, rows: str, layers: list[LayerWeights]) -> str:
        for layer in layers:
            rows = self("Gemm", rows, layer.coef, layer.intercept)
            if layer.thresholds is None:
                rows = self(ACTIVATIONS[layer.activation].onnx, rows)
            elif layer.activation == "topk":
                values, units = self("TopK", rows, [layer.k], n_results=2)
                rows = self(
                    "ScatterElements", self("Mul", rows, 0.0), units, self("Relu", values), axis=1
                )
            else:
                rows = self("Mul", rows, self.number(self("Greater", rows, layer.thresholds)))
        return rows

    def predicted(self, logits: str, output: str) -> str:
        numbers, *categories = self.columns(logits, self.scaling.category_sizes)
        parts = [self(ACTIVATIONS[output].onnx, numbers), *(self("Softmax", c) for c in categories)]
        return str(self("Concat", *parts, axis=1))


def _outputs(graph: Graph, model: Any) -> dict[str, str]:
    scaling, rows = model.scaling_, graph.scaled("x")
    gaps = graph("IsNaN", rows)
    filled = graph("Where", gaps, scaling.mean, rows)
    if hasattr(model, "cell_weights_"):
        return {"score_samples": _score(graph, model, filled, gaps)}
    if hasattr(model, "gaps"):
        cells, shown = graph("Sub", filled, scaling.mean), graph.number(graph("Not", gaps))
        parts = [cells, shown]
        for angle in (graph("Mul", cells, frequency) for frequency in model.frequencies_):
            parts += [graph("Sin", angle), graph("Mul", graph("Cos", angle), shown)]
        inputs = graph("Concat", *parts, axis=1)
        guess = graph.predicted(graph.layers(inputs, model.weights_), model.recipe_.output)
        guess = graph.unscaled(graph("Min", graph("Max", guess, scaling.low), scaling.high))
        return {"filled": graph("Where", graph("IsNaN", "x"), guess, "x")}
    code = graph.layers(filled, model.weights_[: model.depth_])
    logits = graph.layers(code, model.weights_[model.depth_ :])
    if hasattr(model, "classes_"):
        return {"code": code, "probabilities": graph("Softmax", logits)}
    return {
        "code": code,
        "reconstruction": graph.unscaled(graph.predicted(logits, model.recipe_.output)),
    }


def _score(graph: Graph, model: Any, filled: str, gaps: str) -> str:
    scaling, members = model.scaling_, model.autoencoders_
    low, high = model._input_limits
    tamed = graph("Min", graph("Max", filled, low), high)
    guesses = [
        scaling.mean,
        *(graph.predicted(graph.layers(tamed, m.weights_), m.output_) for m in members),
    ]
    known = graph.number(graph("Not", gaps))
    halves = np.where(scaling.sources < scaling.n_numbers, 1, 0.5)
    cells = [
        graph(
            "Mul", graph("Pow", graph("Sub", filled, guess), 2.0), weights[scaling.sources] * halves
        )
        for guess, weights in zip(guesses, model.cell_weights_, strict=True)
    ]
    total = graph("ReduceSum", graph("Mul", graph("Sum", *cells), known), [1], keepdims=0)
    count = graph("ReduceSum", graph.number(graph("Not", graph("IsNaN", "x"))), [1], keepdims=0)
    return str(graph("Neg", graph("Div", total, graph("Max", count, 1.0))))


def write_onnx(model: Any, path: Path) -> None:
    graph, scaling = Graph(model.scaling_), model.scaling_
    outputs = _outputs(graph, model)
    graph.nodes += [
        helper.make_node("Identity", [result], [name]) for name, result in outputs.items()
    ]
    width = scaling.n_numbers + len(scaling.category_sizes)
    body = helper.make_graph(
        graph.nodes,
        type(model).__name__,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", width])],
        [
            helper.make_tensor_value_info(
                name, TensorProto.FLOAT, ["rows"] if name == "score_samples" else ["rows", None]
            )
            for name in outputs
        ],
        graph.constants,
    )
    exported = helper.make_model_gen_version(
        body, producer_name="fewfire", opset_imports=[helper.make_opsetid("", OPSET)]
    )
    notes = {"classes": model.classes_.tolist()} if hasattr(model, "classes_") else {}
    if model.columns_:
        learnt = [model.columns_.columns[index] for index in model.columns_.learnt]
        notes["columns"] = [{"name": column.name, "levels": column.levels} for column in learnt]
    helper.set_model_props(exported, {name: json.dumps(note) for name, note in notes.items()})
    with replacing(path) as temporary:
        temporary.write_bytes(exported.SerializeToString())
