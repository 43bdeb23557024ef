"""A fitted model in words."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from fewfire.estimators.base import Model
from fewfire.estimators.weights import LayerWeights

_KINDS = {
    "number": "Numbers",
    "category": "Categories",
    "id": "Ids, not learnt from",
    "date": "Dates, not learnt from",
    "text": "Free text, not learnt from",
    "empty": "Empty columns",
    "ignored": "Ignored",
}
_SCALES = {
    None: "none",
    "pixels": "pixels divided by their type's maximum",
    "minmax": "each column to [0, 1]",
    "standard": "each column to mean 0 and variance 1",
    "global": "centred, then divided by one factor",
}


def facts(model: Model) -> dict[str, str]:
    """Return what a model is and how it was trained, with every "auto" decided."""
    trained: Any = getattr(model, "autoencoders_", [model])[-1]
    recipe = getattr(trained, "recipe_", None)
    shape = " × ".join(map(str, model.image_shape_ or [model.n_features_in_]))
    last = recipe.output if recipe else "softmax"
    widths = [_layer(layer) for layer in model.weights_[:-1]]
    found = {
        "Model": type(model).__name__,
        "Input": shape,
        "Layers": " → ".join(
            [str(len(model.coefs_[0])), *widths, f"{len(model.intercepts_[-1])} {last}"]
        ),
        "Weights": f"{sum(coef.size for coef in model.coefs_):,}",
        "Scaling": _SCALES[model.scaling_.method],
    }
    if recipe:
        unused = {"output"} | ({"noise_level"} if not recipe.noise else set())
        unused |= {"sparsity_target"} if recipe.sparsity not in ("kl", "squared") else set()
        parts = {
            name: value for name, value in asdict(recipe).items() if value and name not in unused
        }
        found["Objective"] = ", ".join(f"{name}={_short(value)}" for name, value in parts.items())
    if hasattr(model, "classes_"):
        found["Classes"] = listing(model.classes_.tolist())
    if getattr(trained, "history_", None):
        unit = "iterations" if getattr(trained, "solver_", "") == "lbfgs" else "epochs"
        final = trained.history_["objective"][-1]
        found["Training"] = f"{trained.n_iter_} {unit} of {trained.solver_}, ending at {final:.5g}"
    return found


def column_facts(columns: Any) -> dict[str, str]:
    """Return the names of a table's columns under each kind."""
    names = defaultdict(list)
    for column in columns.columns:
        levels = f" ({len(column.levels)})" if column.kind == "category" else ""
        names[column.kind].append(f"{column.name}{levels}")
    return {title: listing(names[kind]) for kind, title in _KINDS.items() if kind in names}


def listing(items: list[Any], most: int = 30) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def _layer(layer: LayerWeights) -> str:
    return f"{len(layer.intercept)} {layer.activation}" + (f" (k={layer.k})" if layer.k else "")


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
