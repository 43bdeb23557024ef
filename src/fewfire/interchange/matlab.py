"""A network's weights for MATLAB and Octave."""

from pathlib import Path

import numpy as np

from fewfire.errors import FewfireError
from fewfire.io.atomic import replacing
from fewfire.io.formats import require_under_2_gb
from fewfire.model.model import Model


def write_mat(model: Model, path: Path) -> None:
    """Layer i computes ``activations{i}(Wi * x + bi)`` on the column that `Scaling` describes."""
    import scipy.io

    model.require_dense("A .mat file")
    if model.schema.targets:
        raise FewfireError("A transcoder is exported to sparsify or ONNX, not as .mat.")
    require_under_2_gb(
        "A matrix in a .mat file", 8 * max(it.numel() for it in model.network.matrices)
    )
    layout, scaling = model.schema.layout, model.schema.scaling
    layers = [layer.fields() for layer in model.network.layers]
    notes = {"activations": [*(layer["activation"] for layer in layers[:-1]), model.spec.output]}
    notes |= model.notes() | ({"inputs": layout.input_names} if layout.columns else {})
    variables = {
        name: np.array(items, object if items and isinstance(items[0], str) else None)
        for name, items in notes.items()
    }
    variables |= {
        "offset": scaling.offset,
        "spread": scaling.spread,
        "pivot": scaling.pivot,
        "knee": scaling.knee,
        "least": scaling.floor,
        "code_layer": np.array(float(model.network.depth)),
    }
    for number, layer in enumerate(layers, 1):
        own = {"W": layer["weight"].T, "b": layer["bias"]}
        if "k" in layer:
            own |= (
                {"k": layer["k"]}
                if layer["activation"] == "topk"
                else {"threshold": layer["thresholds"]}
            )
        variables |= {f"{name}{number}": np.asarray(it, float) for name, it in own.items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        scipy.io.savemat(file, variables, oned_as="column")
