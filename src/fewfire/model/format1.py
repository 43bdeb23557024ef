"""The migration from format 1, in which a model was the attributes of the objects that held it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.data.scaling import Scaling
from fewfire.io.matrices import Array, as_tensor
from fewfire.model.detector import cell_errors
from fewfire.model.file import OBJECTIVE, Document, classes_document, model_of
from fewfire.model.model import Model
from fewfire.network.feeds import fill_gaps, known_cells
from fewfire.network.formula import Formula, record
from fewfire.network.losses import row_loss

_PLAIN_COLUMN = {"literal": [], "size": 1, "decimal": None, "prefix": "", "suffix": ""}


def migrated(tree: Any) -> Model:
    old = _plain(tree)
    model = model_of(_document(old))
    if "cell_weights_" in old:
        weights = old["cell_weights_"].numpy()
        return replace(model, formula=_weighted_errors(model.schema.scaling, model.parts, weights))
    if "frequencies_" in old:
        return replace(model, formula=_restoring(model, old["frequencies_"]))
    return model


def _plain(node: Any) -> Any:
    match node:
        case list() | tuple():
            return type(node)(map(_plain, node))
        case {"labels": [labels, kind]}:
            return np.array(labels, dtype=object if kind == "O" else str)
        case {"dict": items}:
            return items
        case {"object": [name, attributes]}:
            return {"class": name, **{key: _plain(item) for key, item in attributes.items()}}
    return node


def _document(old: Document) -> Document:
    parts = old.get("layers_") or old.get("autoencoders_") or []
    parts = [old["encoder_"]] if "encoder_" in old else parts
    trained = parts[-1] if "autoencoders_" in old else old
    columns = old["columns_"] or {"columns": [], "missing": []}
    classifying = {"loss": "cross_entropy", "output": "softmax", "sparsity_target": 0.1}
    objective = {
        **dict.fromkeys(OBJECTIVE, 0.0),
        **{"sparsity": None, "nested": (), "noise": None, "tied": trained.get("tied", False)},
        "activation": trained.get("activation_", trained["weights_"][0]["activation"]),
        **(classifying | old if "classes_" in old else trained["recipe_"]),
    }
    return {
        **_parameters(old),
        "input": {
            "shape": old["image_shape_"] or [old["n_features_in_"]],
            "has_names": "feature_names_in_" in old,
            "default_missing": True,
            "by_token": False,
            "origin": "{}",
            "missing": columns["missing"],
            "columns": [column | _PLAIN_COLUMN for column in columns["columns"]],
        },
        "scaling": vars(Scaling.identity(old["scaling_"]["offset"].numpy())) | old["scaling_"],
        **dict.fromkeys(("statistics", "targets", "bypass", "series")),
        "classes": classes_document(np.asarray(old["classes_"])) if "classes_" in old else None,
        "layers": [
            {"weight": layer["coef"], "bias": layer["intercept"]}
            | {name: layer[name] for name in ("activation", "k", "thresholds")}
            for layer in trained["weights_"]
        ],
        "code_layer": trained["depth_"],
        "objective": objective,
        "training": {
            "solver": trained.get("solver_", ""),
            "n_iter": trained.get("n_iter_", 0),
            "history": _numbered(trained.get("history_", {})),
        },
        "formula": None,
        "threshold": old.get("offset_"),
        "checks": None,
        "pictures": {},
        "parts": list(map(_document, parts)),
    }


def _numbered(history: Document) -> Document:
    """There was a point for each iteration or epoch."""
    numbers = list(range(1, len(history.get("objective", ())) + 1))
    return history and {"step": numbers, "epoch": numbers.copy(), **history}


def _parameters(node: Any) -> Any:
    match node:
        case {"class": "FrozenEstimator"}:
            return {"frozen": _document(node["estimator"])}
        case {"class": kind}:
            given = {n: _parameters(it) for n, it in node.items() if n[-1] != "_" and n != "class"}
            return {"estimator": kind, "parameters": given}
        case list() | tuple():
            return type(node)(map(_parameters, node))
    return np.asarray(node).tolist()


def _weighted_errors(scaling: Scaling, members: list[Model], weights: Array) -> Formula:
    """Blame a cell by its errors from the mean and from each member, with a row of weights each."""

    def blame(rows: Tensor) -> dict[str, Tensor]:
        first, *others = (
            cell_errors(rows, scaling, member, as_tensor(row)) * as_tensor(row)
            for member, row in zip([None, *members], weights, strict=True)
        )
        cells = sum(others, first)
        n_known = known_cells(cells).sum(-1, True).maximum(torch.ones(1))
        return {"blame": fill_gaps(cells, torch.zeros(1)) / n_known}

    return record(blame)


def _restoring(model: Model, frequencies: list[float]) -> Formula:
    """An imputer's network saw the centred cells, their mask, and waves of them."""
    scaling = model.schema.scaling
    mean, low, high = map(as_tensor, (scaling.mean, scaling.low, scaling.high))
    loss = row_loss(model.spec.loss, model.spec.output, scaling.n_numbers, scaling.category_sizes)

    def guess(rows: Tensor) -> dict[str, Tensor]:
        known, cells = known_cells(rows), fill_gaps(rows, mean) - mean
        waves = [
            wave for f in frequencies for wave in ((cells * f).sin(), (cells * f).cos() * known)
        ]
        logits = model.network.formula(torch.cat([cells, known, *waves], 1))
        return {"guess": loss.predict(logits).maximum(low).minimum(high)}

    return record(guess)
