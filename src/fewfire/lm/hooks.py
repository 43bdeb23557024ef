"""Reading and changing the activations at a named place in a model."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from fewfire import sites
from fewfire.errors import FewfireError
from fewfire.lm.language import LanguageModel

#: From batch × sequence × width, to what is to take its place.
Change = Callable[[Tensor], Tensor]


@dataclass
class Hook:
    module: nn.Module
    is_input: bool

    @classmethod
    def at(cls, lm: LanguageModel, name: str, is_raw: bool = False) -> Hook:
        """``name`` is TransformerLens's, or a module's own. ``is_raw``: before any closing norm."""
        if module := dict(lm.model.named_modules()).get(name):
            return cls(module, False)
        found = re.fullmatch(r"blocks\.(-?\d+)\.(.+)", name)
        if found and not 0 <= int(found[1]) < len(lm.blocks):
            raise FewfireError(
                f"{lm.name} has the layers 0 to {len(lm.blocks) - 1}, not {found[1]}."
            )
        if found:
            block = lm.blocks[int(found[1])]
            mlp, attention = _part(block, *sites.MLP), _part(block, *sites.ATTENTION)
            # Gemma and OLMo put a norm after each part. In others, the second name is the MLP's.
            mlp_norm = None if is_raw else _part(block, "post_feedforward_layernorm")
            attention_norm = mlp_norm and _part(block, "post_attention_layernorm")
            down = _part(mlp, "c_proj", "down_proj", "dense_4h_to_h")
            out = _part(attention, "c_proj", "o_proj", "dense", "out_proj")
            places = {
                "hook_resid_pre": (block, True),
                "hook_resid_post": (block, False),
                "mlp.hook_in": (mlp, True),
                "mlp.hook_post": (down, True),
                "hook_mlp_out": (mlp_norm or (down if _adds_residual(mlp) else mlp), False),
                "hook_attn_out": (
                    attention_norm or (out if _adds_residual(attention) else attention),
                    False,
                ),
                "attn.hook_z": (out, True),
            }
            module, is_input = places.get(found[2], (None, False))
            if module is not None:
                return cls(module, is_input)
        raise FewfireError(f"fewfire cannot reach {name} in {lm.name}.")

    def applying(self, change: Change) -> RemovableHandle:
        """Return the hook's handle, which is a context that removes it."""

        def changed(values: Any) -> Any:
            is_bare = isinstance(values, Tensor)
            return change(values) if is_bare else (change(values[0]), *values[1:])

        if self.is_input:
            return self.module.register_forward_pre_hook(lambda _, inputs: changed(inputs))
        return self.module.register_forward_hook(lambda _, __, outputs: changed(outputs))


def hooks_of(lm: LanguageModel, origin: dict[str, Any]) -> list[Hook]:
    """Return where a dictionary reads, and then where it writes if that is elsewhere."""
    names = filter(None, [origin["hook_name"], origin.get("hook_name_out")])
    return [Hook.at(lm, name, origin.get("is_raw", False)) for name in names]


def _adds_residual(part: nn.Module | None) -> bool:
    """BLOOM's parts return the stream, and not just what they add to it."""
    return part is not None and "residual" in inspect.signature(part.forward).parameters


def _part(whole: nn.Module | None, *names: str) -> nn.Module | None:
    parts = dict(whole.named_children()) if whole else {}
    return next((parts[name] for name in names if name in parts), None)
