"""SAELens's and sparsify's folders: ``f((x − b_dec) W_enc + b_enc) W_dec + b_dec``."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fewfire.data.layout import Layout
from fewfire.data.moments import Moments
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Schema
from fewfire.errors import FewfireError
from fewfire.io.atomic import replacing
from fewfire.io.matrices import as_tensor
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.layers import layer_of
from fewfire.network.network import Network
from fewfire.settings import SparseSettings
from fewfire.spec import Spec

SAELENS_WEIGHTS, SPARSIFY_WEIGHTS, CONFIG = "sae_weights.safetensors", "sae.safetensors", "cfg.json"
FILES = {"saelens": (CONFIG, SAELENS_WEIGHTS), "sparsify": (CONFIG, SPARSIFY_WEIGHTS)}

#: Configuration that fewfire cannot express, with the only values that it can.
_PLAIN = {
    "architecture": ("standard", "topk", "jumprelu"),
    "activation": ("topk",),
    "activation_fn_str": ("relu", "topk"),
    "normalize_activations": ("none", None, False),
    "reshape_activations": ("none",),
    "finetuning_scaling_factor": (False,),
    "skip_connection": (False,),
    "transcode": (False,),
}


def write_saelens(model: Model, folder: Path) -> None:
    encoder, tensors = _in_user_units(model, "SAELens", ("relu", "topk", "batch_topk", "jumprelu"))
    architecture = {"relu": "standard", "topk": "topk"}.get(encoder["activation"], "jumprelu")
    tensors |= {"W_enc": encoder["weight"], "b_enc": encoder["bias"]}
    config = {
        "architecture": architecture,
        "d_in": model.schema.width,
        "d_sae": model.n_units,
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        # Without a version, SAELens takes the folder for its old format.
        "metadata": {"sae_lens_version": "6.0.0"},
    }
    if architecture == "topk":
        config["k"] = encoder["k"]
    elif architecture == "jumprelu":
        tensors["threshold"] = encoder["thresholds"]
    _write(folder, SAELENS_WEIGHTS, tensors, config)


def write_sparsify(model: Model, folder: Path) -> None:
    encoder, tensors = _in_user_units(model, "sparsify", ("topk",))
    tensors |= {"encoder.weight": encoder["weight"].T, "encoder.bias": encoder["bias"]}
    config = {"activation": "topk", "d_in": model.schema.width, "num_latents": model.n_units}
    config |= {"k": encoder["k"], "normalize_decoder": False}
    _write(folder, SPARSIFY_WEIGHTS, tensors, config)


def _in_user_units(
    model: Model, tool: str, codes: tuple[str, ...]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Fold the scaling into both layers. The codes stay the same; the decoder's norms change."""
    model.require_numbers(tool)
    if not isinstance(model, Reconstructor) or len(model.network.layers) != 2:
        raise FewfireError(f"{tool} holds only autoencoders with one hidden layer.")
    (encoder, decoder), scaling = model.network.layers, model.schema.scaling
    if encoder.activation.name not in codes or model.spec.output != "linear":
        raise FewfireError(
            f"{tool} holds only {' or '.join(codes)} codes with a linear output; this model has a "
            f"{encoder.activation.name} code and a {model.spec.output} output."
        )
    if scaling.knee.any():
        raise FewfireError(
            f"{tool} cannot hold the warp of skewed columns. Train with scale='standard'."
        )
    offset, spread = as_tensor(scaling.offset), as_tensor(scaling.spread)
    encoder, decoder = (
        encoder.after(decoder.bias.double(), 1 / spread),
        decoder.before(offset, spread),
    )
    return encoder.fields(), {"W_dec": decoder.weight, "b_dec": decoder.bias}


def _write(folder: Path, name: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    contiguous = {key: tensor.float().contiguous() for key, tensor in tensors.items()}
    with ExitStack() as both:
        both.enter_context(replacing(folder / CONFIG)).write_text(json.dumps(config, indent=2))
        both.enter_context(replacing(folder / name)).write_bytes(safetensors.torch.save(contiguous))


def read(folder: Path) -> Model:
    found = [
        folder / name for name in (SAELENS_WEIGHTS, SPARSIFY_WEIGHTS) if (folder / name).exists()
    ]
    if not found or not (folder / CONFIG).exists():
        raise FewfireError(
            f"{folder} is a folder, but not one of SAELens or sparsify, which hold {CONFIG} and "
            f"{SAELENS_WEIGHTS} or {SPARSIFY_WEIGHTS}."
        )
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        for name, allowed in _PLAIN.items():
            if name in config and config[name] not in allowed:
                raise FewfireError(f"{folder} uses {name}={config[name]!r}, which fewfire lacks.")
        weights = max(found, key=lambda path: path.stat().st_mtime)
        tensors = {k: v.float().clone() for k, v in safetensors.torch.load_file(weights).items()}
        return _assembled(config, tensors)
    except FewfireError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FewfireError(f"{folder} is damaged or incomplete: {error!r}.") from None


def _assembled(config: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    is_sparsify = "encoder.weight" in tensors
    coef = tensors["encoder.weight"].T if is_sparsify else tensors["W_enc"]
    bias, atoms, centre = (
        tensors["encoder.bias" if is_sparsify else "b_enc"],
        tensors["W_dec"],
        tensors["b_dec"],
    )
    if coef.shape != atoms.shape[::-1] or (*centre.shape, *bias.shape) != coef.shape:
        raise ValueError("the weights' shapes do not agree")
    if config.get("apply_b_dec_to_input", True) is False:
        bias = bias + centre @ coef
    if config.get("rescale_acts_by_decoder_norm"):
        norms = atoms.norm(dim=1)
        coef, bias, atoms = coef * norms, bias * norms, atoms / norms[:, None]
    k = config.get("k") or config.get("activation_fn_kwargs", {}).get("k") or 0
    settings = SparseSettings(hidden=len(bias), sparsity="l1", k=k or "auto", output="linear")
    if config.get("architecture") == "jumprelu":
        thresholds = (
            tensors["threshold"] if "threshold" in tensors else tensors["log_threshold"].exp()
        )
        encoder = layer_of(coef, bias, "jumprelu", k or min(32, len(bias)), thresholds.clip(0))
    else:
        encoder = layer_of(coef, bias, *(("topk", k, 0 * bias) if k else ("relu",)))
    settings.sparsity = encoder.activation.name if encoder.k else "l1"
    encoder = encoder.after(-centre.double(), torch.ones_like(centre))
    network = Network([encoder, layer_of(atoms, centre, "linear")], depth=1)
    spec = Spec(settings, (), (), "relu", sparsity=settings.sparsity).for_network(network)
    zero, scaling = np.zeros(len(centre)), Scaling.identity(centre.double().numpy())
    unseen = Moments(zero, zero, zero, zero + np.inf, zero - np.inf, zero, zero)
    return Reconstructor(Schema(Layout((len(centre),)), scaling, None, unseen), spec, network)
