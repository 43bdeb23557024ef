"""A fitted model in words."""

from typing import Any

from fewfire.log import listing
from fewfire.model.model import Model
from fewfire.network.layers import Layer
from fewfire.settings import TARGETED

_SCALES = {
    None: "none",
    "pixels": "pixels, by the range that they share",
    "minmax": "each column to [0, 1]",
    "standard": "each column to mean 0 and variance 1",
    "global": "centred, then divided by one factor",
}


def facts(model: Model) -> dict[str, str]:
    """Return what a model is and how it was trained, with every "auto" decided."""
    spec, schema = model.spec, model.schema
    layers = [str(spec.widths[0]), *map(_layer, model.network.layers[:-1])]
    names = ["loss", "weight_decay", "sparsity", *["sparsity_target"] * (spec.sparsity in TARGETED)]
    values = {
        n: getattr(spec, n) for n in (*names, "sparsity_weight", "nested", "noise", "noise_level")
    }
    n_warped = int((schema.scaling.knee > 0).sum())
    found = {
        "Model": model.settings.kind,
        "Input": " × ".join(map(str, schema.layout.shape))
        + ", for each row or token" * schema.layout.by_token,
        "Scaling": _SCALES[schema.scaling.method] + f"; {n_warped} warped" * bool(n_warped),
    }
    origin = schema.layout.origin
    if hooks := " to ".join(filter(None, map(origin.get, ("hook_name", "hook_name_out")))):
        found["Activations"] = f"{hooks} of {origin.get('model_name') or 'a language model'}"
    if own := model.facts():
        return found | own
    found |= {
        "Layers": " → ".join([*layers, f"{spec.widths[-1]} {spec.output}"])
        + ", and a linear skip" * bool(model.network.bypass),
        "Weights": f"{model.network.n_weights:,}",
        "Objective": ", ".join(
            f"{name}={_short(value)}" for name, value in values.items() if value
        ),
    }
    if schema.classes is not None:
        found["Classes"] = listing(schema.classes.tolist())
    if model.history:
        unit = "iteration" if model.solver == "lbfgs" else "epoch"
        final = model.history["objective"][-1]
        found["Training"] = f"{model.n_iter} {unit}s of {model.solver}, ending at {final:.5g}"
    return found


def summary(model: Model) -> dict[str, str]:
    return facts(model) | model.schema.layout.facts()


def _layer(layer: Layer) -> str:
    if pools := layer.fields().get("pools"):
        return f"{len(layer.bias)} filters of patches, in {pools} × {pools} pools"
    return f"{layer.widths[1]} {layer.activation.name}" + (f" (k={layer.k})" if layer.k else "")


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
