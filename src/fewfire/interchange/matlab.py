"""A network's weights for MATLAB and Octave."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from fewfire.io.atomic import replacing


def write_mat(model: Any, path: Path) -> None:
    """Layer i computes ``activations{i}(Wi * x + bi)`` on the column ``(x - offset) ./ spread``."""
    scaling, recipe = (
        model.scaling_,
        getattr(getattr(model, "autoencoders_", [model])[-1], "recipe_", None),
    )
    names = [layer.activation for layer in model.weights_[:-1]] + [
        recipe.output if recipe else "softmax"
    ]
    variables = {
        "offset": scaling.offset,
        "spread": scaling.spread,
        "activations": np.array(names, dtype=object),
        "code_layer": float(model.depth_),
    }
    for number, layer in enumerate(model.weights_, 1):
        variables |= {
            f"W{number}": layer.coef.T.astype(float),
            f"b{number}": layer.intercept.astype(float),
        }
        if layer.thresholds is not None:
            rule = (
                {"k": float(layer.k)}
                if layer.activation == "topk"
                else {"threshold": layer.thresholds}
            )
            variables |= {f"{name}{number}": value for name, value in rule.items()}
    if hasattr(model, "frequencies_"):
        variables |= {"frequencies": np.array(model.frequencies_), "mean": scaling.mean}
    if model.columns_:
        variables["inputs"] = np.array(model.columns_.input_names, dtype=object)
    if hasattr(model, "classes_"):
        variables["classes"] = np.array(
            model.classes_.tolist(), dtype=object if model.classes_.dtype.kind in "OU" else None
        )
    with replacing(path) as temporary, temporary.open("wb") as file:
        scipy.io.savemat(file, variables, oned_as="column")
