"""SAELens's and sparsify's folders: ``f((x − b_dec) W_enc + b_enc) W_dec + b_dec``."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch

from fewfire.errors import FewfireError
from fewfire.estimators.autoencoder import SparseAutoencoder
from fewfire.estimators.recipe import Recipe
from fewfire.estimators.scaling import Scaling
from fewfire.estimators.weights import LayerWeights
from fewfire.io.atomic import replacing
from fewfire.io.matrices import Array

SAELENS_WEIGHTS, SPARSIFY_WEIGHTS, CONFIG = "sae_weights.safetensors", "sae.safetensors", "cfg.json"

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


def write_saelens(model: Any, folder: Path) -> None:
    encoder, decoder = _in_user_units(model, "SAELens", ("relu", "topk", "batch_topk", "jumprelu"))
    architecture = {"relu": "standard", "topk": "topk"}.get(encoder.activation, "jumprelu")
    tensors = {
        "W_enc": encoder.coef,
        "b_enc": encoder.intercept,
        "W_dec": decoder.coef,
        "b_dec": decoder.intercept,
    }
    config = {
        "architecture": architecture,
        "d_in": len(encoder.coef),
        "d_sae": len(decoder.coef),
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        # Without a version, SAELens takes the folder for its old format.
        "metadata": {"sae_lens_version": "6.0.0"},
    }
    if architecture == "topk":
        config["k"] = encoder.k
    elif encoder.thresholds is not None:
        tensors["threshold"] = encoder.thresholds
    _write(folder, SAELENS_WEIGHTS, tensors, config)


def write_sparsify(model: Any, folder: Path) -> None:
    encoder, decoder = _in_user_units(model, "sparsify", ("topk",))
    tensors = {
        "encoder.weight": encoder.coef.T,
        "encoder.bias": encoder.intercept,
        "W_dec": decoder.coef,
        "b_dec": decoder.intercept,
    }
    config = {
        "activation": "topk",
        "d_in": len(encoder.coef),
        "num_latents": len(decoder.coef),
        "k": encoder.k,
        "normalize_decoder": False,
    }
    _write(folder, SPARSIFY_WEIGHTS, tensors, config)


def _in_user_units(
    model: Any, tool: str, codes: tuple[str, ...]
) -> tuple[LayerWeights, LayerWeights]:
    """Fold the scaling into both layers. The codes stay the same; the decoder's norms change."""
    model._require_numbers(tool)
    code, scaling = model.weights_[0].activation, model.scaling_
    if not hasattr(model, "reconstruct") or len(model.weights_) != 2:
        raise FewfireError(f"{tool} holds only autoencoders with one hidden layer.")
    if code not in codes or model.recipe_.output != "linear":
        raise FewfireError(
            f"{tool} holds only {' or '.join(codes)} codes with a linear output; this model has a "
            f"{code} code and a {model.recipe_.output} output."
        )
    encoder, decoder = model.weights_
    bias = decoder.intercept * scaling.spread + scaling.offset
    encoder = encoder.after((bias - scaling.offset) / scaling.spread, 1 / scaling.spread)
    return encoder, LayerWeights(decoder.coef * scaling.spread, bias, "linear")


def _write(folder: Path, name: str, tensors: dict[str, Array], config: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    contiguous = {key: np.ascontiguousarray(tensor, np.float32) for key, tensor in tensors.items()}
    with ExitStack() as both:
        both.enter_context(replacing(folder / CONFIG)).write_text(json.dumps(config, indent=2))
        both.enter_context(replacing(folder / name)).write_bytes(safetensors.numpy.save(contiguous))


def read(folder: Path) -> SparseAutoencoder:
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
        tensors = {
            k: v.float().numpy().copy() for k, v in safetensors.torch.load_file(weights).items()
        }
        return _assembled(config, tensors)
    except FewfireError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FewfireError(f"{folder} is damaged or incomplete: {error!r}.") from None


def _assembled(config: dict[str, Any], tensors: dict[str, Array]) -> SparseAutoencoder:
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
        norms = np.linalg.norm(atoms, axis=1)
        coef, bias, atoms = coef * norms, bias * norms, atoms / norms[:, None]
    k = config.get("k") or config.get("activation_fn_kwargs", {}).get("k") or 0
    zero = np.zeros(len(centre))
    if config.get("architecture") == "jumprelu":
        thresholds = (
            tensors["threshold"] if "threshold" in tensors else np.exp(tensors["log_threshold"])
        )
        encoder = LayerWeights(coef, bias, "jumprelu", k or min(32, len(bias)), thresholds.clip(0))
    else:
        encoder = (
            LayerWeights(coef, bias, "topk", k, np.zeros_like(bias))
            if k
            else LayerWeights(coef, bias, "relu")
        )
    sparsity = encoder.activation if encoder.k else "l1"
    model = SparseAutoencoder(
        hidden=len(bias), sparsity=sparsity, k=encoder.k or "auto", output="linear", scale=None
    )
    model._take_in(zero[None])
    model.depth_ = 1
    model.weights_ = [encoder.after(-centre, zero + 1), LayerWeights(atoms, centre, "linear")]
    model.scaling_ = Scaling(None, zero, zero + 1, [], centre.astype(float), zero, zero, 0.0, False)
    model.recipe_, model.history_, model.n_iter_, model.solver_ = (
        Recipe(sparsity=sparsity),
        {},
        0,
        "",
    )
    return model
