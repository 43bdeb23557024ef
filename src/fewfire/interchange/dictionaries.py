"""Writing SAELens's and sparsify's folders: ``f((x − b_dec) W_enc + b_enc) W_dec + b_dec``."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.atomic import replacing
from fewfire.io.matrices import as_tensor
from fewfire.log import LOGGER
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.model.transcoder import Transcoder

SAELENS_WEIGHTS, SPARSIFY_WEIGHTS, CONFIG = "sae_weights.safetensors", "sae.safetensors", "cfg.json"
FILES = {"saelens": (CONFIG, SAELENS_WEIGHTS), "sparsify": (CONFIG, SPARSIFY_WEIGHTS)}


def write_saelens(model: Model, folder: Path) -> None:
    if isinstance(model, Transcoder):
        raise FewfireError("A transcoder is exported to sparsify or ONNX, not to SAELens.")
    # An autoencoder of an MLP's input writes where it reads.
    origin = {n: it for n, it in model.schema.layout.origin.items() if n != "hook_name_out"}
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
        "reshape_activations": "hook_z" if "hook_z" in str(origin.get("hook_name")) else "none",
        # Without a version, SAELens takes the folder for its old format.
        "metadata": {"sae_lens_version": "6.0.0", **origin},
    }
    if architecture == "topk":
        config["k"] = encoder["k"]
    elif architecture == "jumprelu":
        tensors["threshold"] = encoder["thresholds"]
    _write(folder, SAELENS_WEIGHTS, tensors, config)
    if not origin.get("hook_name"):
        LOGGER.warning(  # For embeddings this is no fault, so it is not a FewfireWarning.
            "SAELens will skip this dictionary in a language model, since it has no hook_name. "
            "If it is of activations, export it with hook_name and model_name."
        )


def write_sparsify(model: Model, folder: Path) -> None:
    encoder, tensors = _in_user_units(model, "sparsify", ("topk",))
    tensors |= {"encoder.weight": encoder["weight"].T, "encoder.bias": encoder["bias"]}
    config = {"activation": "topk", "d_in": model.schema.width, "num_latents": model.n_units}
    config |= {"k": encoder["k"], "normalize_decoder": False}
    config |= {"transcode": isinstance(model, Transcoder), "skip_connection": "W_skip" in tensors}
    config |= {"metadata": origin} if (origin := model.schema.layout.origin) else {}
    _write(folder, SPARSIFY_WEIGHTS, tensors, config)


def _in_user_units(
    model: Model, tool: str, codes: tuple[str, ...]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Fold the scaling into both layers. The codes stay the same; the decoder's norms change."""
    model.require_numbers(tool)
    if not isinstance(model, Reconstructor | Transcoder) or len(model.network.layers) != 2:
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
    if isinstance(model, Transcoder):
        return _transcoding(model, offset, spread)
    encoder = encoder.after(decoder.bias.double(), 1 / spread)
    decoder = decoder.before(offset, spread)
    return encoder.fields(), {"W_dec": decoder.weight, "b_dec": decoder.bias}


def _transcoding(
    model: Transcoder, offset: Tensor, spread: Tensor
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Such an encoder does not subtract ``b_dec``."""
    encoder, decoder = model.network.layers
    skip = model.network.bypass
    scaling = model.scaling_of_targets
    if scaling.width != len(offset):
        raise FewfireError("sparsify holds only transcoders with as many outputs as inputs.")
    inputs, outputs = (-offset / spread, 1 / spread), as_tensor(scaling.spread)
    decoder = decoder.before(as_tensor(scaling.offset), outputs)
    tensors = {"W_dec": decoder.weight, "b_dec": decoder.bias}
    if skip:
        skip = skip.after(*inputs).before(0 * outputs, outputs)
        tensors |= {"W_skip": skip.weight.T, "b_dec": decoder.bias + skip.bias}
    return encoder.after(*inputs).fields(), tensors


def _write(folder: Path, name: str, tensors: dict[str, Tensor], config: dict[str, Any]) -> None:
    for other in {SAELENS_WEIGHTS, SPARSIFY_WEIGHTS} - {name}:
        if (folder / other).exists():
            raise FewfireError(f"{folder} holds {other}, whose {CONFIG} would be lost.")
    folder.mkdir(parents=True, exist_ok=True)
    contiguous = {key: tensor.float().contiguous() for key, tensor in tensors.items()}
    with ExitStack() as both:
        both.enter_context(replacing(folder / CONFIG)).write_text(json.dumps(config, indent=2))
        both.enter_context(replacing(folder / name)).write_bytes(safetensors.torch.save(contiguous))
