"""Places in a language model, by the names that fewfire, SAELens and sparsify give them."""

import re
from typing import Any

from fewfire.errors import FewfireError

#: For each ``site``, its hook in a block, as TransformerLens and SAELens call it.
HOOKS = {
    "residual": "hook_resid_post",
    "mlp": "mlp.hook_in",
    "mlp_out": "hook_mlp_out",
    "attention_out": "hook_attn_out",
    "heads": "attn.hook_z",
}
#: What architectures call a block's parts.
MLP, ATTENTION = ("mlp", "feed_forward"), ("attn", "self_attn", "attention", "self_attention")


def origin_of(layer: int, site: str) -> dict[str, Any]:
    """Return the hook of a site. An MLP has two: its input's, and its output's."""
    if site not in HOOKS:
        raise FewfireError(f"site must be one of {list(HOOKS)}, not {site!r}.")
    hooks = {"hook_name": site} | ({"hook_name_out": "mlp_out"} if site == "mlp" else {})
    return {key: f"blocks.{layer}.{HOOKS[name]}" for key, name in hooks.items()}


def origin_at(module: str, transcodes: bool) -> dict[str, Any]:
    """Return the hooks of a module that is named as by sparsify, such as ``layers.3.mlp``."""
    found = re.fullmatch(r"(?:\w+\.)*?(?:h|layers)\.(\d+)(?:\.(\w+))?", module)
    sites: dict[str | None, str] = dict.fromkeys(MLP, "mlp" if transcodes else "mlp_out")
    if not transcodes:
        sites.update([(None, "residual"), *((name, "attention_out") for name in ATTENTION)])
    if not (found and found[2] in sites):
        return {}
    # Some blocks put a norm between a part and the hook that is named after it.
    return origin_of(int(found[1]), sites[found[2]]) | ({"is_raw": True} if found[2] else {})
