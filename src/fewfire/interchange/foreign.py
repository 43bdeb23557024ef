"""Reading other tools' dictionaries. Every setting and tensor is honoured, or refused by name."""

import json
import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fewfire import sites
from fewfire.data.layout import Layout
from fewfire.data.moments import Moments
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Schema
from fewfire.errors import FewfireError
from fewfire.interchange.dictionaries import CONFIG, SAELENS_WEIGHTS, SPARSIFY_WEIGHTS
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.model.transcoder import Transcoder
from fewfire.network.layers import Layer, layer_of
from fewfire.network.network import Network
from fewfire.settings import SparseSettings, TranscoderSettings
from fewfire.spec import Spec

GEMMA_SCOPE, RUN_CONFIG = "params.npz", "config.json"
WEIGHTS = SAELENS_WEIGHTS, SPARSIFY_WEIGHTS, GEMMA_SCOPE

Config = dict[str, Any]

#: Settings that change what a dictionary computes, with the values that fewfire can express.
_CHOICES: dict[str, tuple[Any, ...]] = {
    "architecture": ("standard", "topk", "jumprelu"),
    "activation": ("topk",),
    **dict.fromkeys(("activation_fn", "activation_fn_str"), ("relu", "topk")),
    "normalize_activations": ("none", None, False),
    "reshape_activations": ("none", "hook_z"),
    "signed": (False,),
    **dict.fromkeys(("apply_b_dec_to_input", "rescale_acts_by_decoder_norm"), (False, True)),
    **dict.fromkeys(("finetuning_scaling_factor", "skip_connection", "transcode"), (False, True)),
}
#: Where SAELens before 6.0 kept what is now its ``metadata``.
_ORIGIN = {
    **{it: it for it in ("model_name", "hook_name", "hook_head_index", "model_class_name")},
    **{it: it for it in ("context_size", "prepend_bos", "model_from_pretrained_kwargs")},
    **{"hook_point": "hook_name", "hook_point_head_index": "hook_head_index"},
}
#: Patterns of the settings that the tensors repeat, or that mattered only in training.
_HARMLESS = """
    k metadata d_in d_sae num_latents expansion_factor dtype *device seed verbose resume run_name
    sae_lens_* neuronpedia_id hook_layer hook_point_layer hook_eval model_kwargs seqpos_slice
    exclude_special_tokens dataset_* is_dataset_tokenized streaming *cached_activations*
    from_pretrained_path *checkpoint* *wandb* *batch_size* *_tokens tokens_per_buffer n_*batches*
    lr lr_* adam_beta? n_restart_cycles autocast* compile_* *_compilation_mode noise_scale
    *_coefficient *_warm_up_steps lp_norm mse_loss_normalization scale_sparsity_penalty_* target_l0
    normalize_decoder normalize_sae_decoder b_dec_init_method decoder_*init* init_encoder_as_*
    use_ghost_grads use_sparse_activations multi_topk finetuning_method dead_feature_*
    feature_sampling_* feature_reinit_scale resample_batches jumprelu_*
""".split()  # noqa: SIM905


def read(path: Path) -> Model:
    """Open a folder of SAELens, sparsify or Gemma Scope, or the last one's ``params.npz``."""
    found = [path] if path.is_file() else [path / it for it in WEIGHTS if (path / it).exists()]
    weights = max(found, key=lambda it: it.stat().st_mtime, default=path)
    if not found or not (weights.suffix == ".npz" or (path / CONFIG).exists()):
        raise FewfireError(
            f"{path} is a folder, but not one of SAELens or sparsify, which hold {CONFIG} and "
            f"{SAELENS_WEIGHTS} or {SPARSIFY_WEIGHTS}, nor Gemma Scope's, with {GEMMA_SCOPE}."
        )
    try:
        config, tensors = (_gemma_scope if weights.suffix == ".npz" else _folder)(weights)
        model = _assembled(config, tensors)
    except FewfireError:
        raise
    except (
        safetensors.SafetensorError,
        BadZipFile,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise FewfireError(f"{path} is damaged or incomplete: {error!r}.") from None
    for name in tensors:
        raise FewfireError(f"{path} holds the tensor {name}, which fewfire has no use for.")
    return model


def _folder(weights: Path) -> tuple[Config, dict[str, Tensor]]:
    folder = weights.absolute().parent
    config, origin = _checked(json.loads((folder / CONFIG).read_bytes()), folder), {}
    if weights.name == SPARSIFY_WEIGHTS:
        config = {"activation": "topk"} | config
        origin = sites.origin_at(folder.name, config.get("transcode", False)) | _run(folder, config)
    origin |= {new: config[old] for old, new in _ORIGIN.items() if old in config}
    origin |= config.get("metadata") or {}
    config["metadata"] = {n: it for n, it in origin.items() if not n.startswith("sae_lens")}
    return config, {n: it.float().clone() for n, it in safetensors.torch.load_file(weights).items()}


def _checked(config: Config, folder: Path) -> Config:
    config = config | (config.pop("activation_fn_kwargs", None) or {})
    for name, value in config.items():
        is_harmless = name in _ORIGIN or any(fnmatchcase(name, it) for it in _HARMLESS)
        if not (value in _CHOICES[name] if name in _CHOICES else is_harmless):
            raise FewfireError(f"{folder} uses {name}={value!r}, which fewfire lacks.")
    return config


def _run(folder: Path, config: Config) -> Config:
    """sparsify keeps its run's settings a folder above. Return what they add to the origin."""
    path = folder.parent / RUN_CONFIG
    run = json.loads(path.read_bytes()) if path.is_file() else {}
    if not isinstance(run, dict) or not {"sae", "transcode"} & set(run):
        return {}
    own = _checked(run.get("sae") or {}, path)
    if (run.get("transcode") or own.get("transcode")) and "transcode" not in config:
        # Releases of that time differ in whether they subtract b_dec from the input.
        raise FewfireError(f"{path} uses transcode=True, of which {folder} does not say enough.")
    return {"model_name": run["model"]} if isinstance(run.get("model"), str) else {}


def _gemma_scope(weights: Path) -> tuple[Config, dict[str, Tensor]]:
    """Only the path tells what such a dictionary is of."""
    with weights.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        tensors = {name: torch.from_numpy(arrays[name]).float() for name in arrays}
    place = weights.absolute().as_posix()
    config: Config = {"architecture": "jumprelu", "apply_b_dec_to_input": False, "metadata": {}}
    config["transcode"] = bool(re.search(r"gemma-scope-[\w-]+-transcoders", place))
    if found := re.search(r"gemma-scope-(\d+b)-(pt|it)-(res|mlp|att)\b.*/layer_(\d+)/", place):
        site = {"res": "residual", "mlp": "mlp_out", "att": "heads"}[found[3]]
        name = f"google/gemma-2-{found[1]}{'-it' * (found[2] == 'it')}"
        config["metadata"] = {"model_name": name, **sites.origin_of(int(found[4]), site)}
    return config, tensors


def _assembled(config: Config, tensors: dict[str, Tensor]) -> Model:
    """Take from ``tensors`` all that the settings call for."""
    encoder, decoder = _layers(config, tensors)
    centre, n_inputs = decoder.bias.double().numpy(), encoder.widths[0]
    layout = Layout((n_inputs,), by_token=True, origin=config["metadata"])
    shape: Any = {"hidden": len(encoder.bias), "k": config.get("k") or "auto"}
    shape["sparsity"] = sparsity = encoder.activation.name if encoder.k else "l1"
    skip = None
    if config.get("skip_connection"):
        skip = layer_of(tensors.pop("W_skip").T, 0 * decoder.bias, "linear")
    network = Network([encoder, decoder], 1, skip)
    spec = Spec(SparseSettings(**shape, output="linear"), (), (), "relu", sparsity=sparsity)
    if skip or config.get("transcode"):
        targets = Schema(Layout(centre.shape), Scaling.identity(centre))
        schema = Schema(layout, Scaling.identity(np.zeros(n_inputs)), targets=targets)
        spec = replace(spec, settings=TranscoderSettings(**shape, skip=bool(skip)))
        return Transcoder(schema, spec.for_network(network), network)
    zero = np.zeros(n_inputs)
    unseen = Moments(zero, zero, zero, zero + np.inf, zero - np.inf, zero, zero)
    schema = Schema(layout, Scaling.identity(centre), None, unseen)
    return Reconstructor(schema, spec.for_network(network), network)


def _layers(config: Config, tensors: dict[str, Tensor]) -> tuple[Layer, Layer]:
    take, is_sparsify = tensors.pop, "encoder.weight" in tensors
    coef = take("encoder.weight").T if is_sparsify else take("W_enc")
    bias, atoms, centre = map(take, ("encoder.bias" if is_sparsify else "b_enc", "W_dec", "b_dec"))
    if coef.shape != atoms.shape[::-1] or (*centre.shape, *bias.shape) != coef.shape:
        raise ValueError("the weights' shapes do not agree")
    if config.get("apply_b_dec_to_input", not config.get("transcode")):
        bias = (bias.double() - centre.double() @ coef.double()).float()
    if config.get("rescale_acts_by_decoder_norm"):
        norms = atoms.norm(dim=1)
        coef, bias, atoms = coef * norms, bias * norms, atoms / norms[:, None].clamp(min=1e-30)
    for name in {"scaling_factor", "finetuning_scaling_factor"} & set(tensors):
        atoms = atoms * take(name)[:, None]
    names = "architecture", "activation", "activation_fn", "activation_fn_str"
    rule: tuple[Any, ...] = ("relu",)
    if config.get("architecture") == "jumprelu":
        thresholds = take("threshold") if "threshold" in tensors else take("log_threshold").exp()
        rule = "jumprelu", config.get("k") or min(32, len(bias)), thresholds.clip(0)
    elif "topk" in map(config.get, names):
        rule = "topk", config["k"], 0 * bias
    return layer_of(coef, bias, *rule), layer_of(atoms, centre, "linear")
