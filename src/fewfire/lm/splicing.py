"""A dictionary inside its language model: in place of the activations, or adding to them."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire import sites
from fewfire.errors import FewfireError
from fewfire.lm.hooks import hooks_of
from fewfire.lm.language import LanguageModel
from fewfire.lm.passages import Passages, Text
from fewfire.model.model import Fitted
from fewfire.model.reconstructor import Reconstructor
from fewfire.model.transcoder import Transcoder
from fewfire.solvers.progress import progress_bar

#: The tokens whose logits are held at a time.
BATCH_TOKENS = 512


@dataclass
class Fidelity:
    """The model's mean loss on the next token, in nats: as it is, spliced, and with zeros there."""

    loss: float
    spliced_loss: float
    ablated_loss: float
    #: ``(ablated_loss − spliced_loss) / (ablated_loss − loss)``.
    loss_recovered: float
    #: The mean divergence of the spliced model's predictions from the model's own.
    kl: float


def spliced(
    model: Any, dictionary: Fitted, *, layer: int | None = None, site: str | None = None
) -> AbstractContextManager[LanguageModel]:
    """Return a context in which the model computes with the dictionary's reconstructions.

    A transcoder takes the place of its MLP. The first token keeps its own activations. ``layer``
    and ``site`` are needed only if the dictionary does not say where it is from. No gradient
    passes through the dictionary.
    """
    own, origin = _placed(dictionary, layer, site)
    restore = own.predict if isinstance(own, Transcoder) else own.reconstruct
    is_centred = (origin.get("model_from_pretrained_kwargs") or {}).get("center_writing_weights")
    is_centred = is_centred and not origin["hook_name"].endswith(("hook_z", ".hook_post"))

    def replacement(read: Tensor, _: Tensor) -> Tensor:
        rows = read.detach().float()
        mean = rows.mean(-1, keepdim=True) * bool(is_centred)
        return torch.from_numpy(restore(rows - mean)).to(rows) + mean

    return _changed(LanguageModel.of(model), own, origin, replacement)


def steered(
    model: Any,
    dictionary: Fitted,
    unit: int,
    amount: float,
    *,
    layer: int | None = None,
    site: str | None = None,
) -> AbstractContextManager[LanguageModel]:
    """Return a context in which ``amount`` of a unit is added at every token but the first.

    ``amount`` is in the code's units: try one to three times the unit's peak.
    """
    own, origin = _placed(dictionary, layer, site)
    unit = np.asarray(unit.cpu() if isinstance(unit, Tensor) else unit).tolist()
    if not (isinstance(unit, int) and 0 <= unit < own.n_units):
        raise FewfireError(f"unit must be from 0 to {own.n_units - 1}, not {unit!r}.")
    push = torch.from_numpy(own.directions[unit] * float(amount))
    return _changed(LanguageModel.of(model), own, origin, lambda _, it: it + push.to(it))


def evaluate(
    model: Any,
    dictionary: Fitted,
    text: Text,
    *,
    layer: int | None = None,
    site: str | None = None,
    n_tokens: int | None = 10_000,
    verbose: bool | str = "auto",
) -> Fidelity:
    """Measure how much of the model's skill on a text's first tokens survives the splice."""
    lm, (own, origin) = LanguageModel.of(model), _placed(dictionary, layer, site)
    passages = Passages(lm, text, origin.get("context_size") or 128, n_tokens)
    totals, count, done = torch.zeros(4, dtype=torch.float64, device="cpu"), 0, 0
    with lm.reading(), progress_bar("Evaluating", verbose) as report:
        for tokens, counts in passages.batches(BATCH_TOKENS):
            # A prediction counts if it is made at a changed token, and of a real one.
            asked = counts & counts.roll(-1, 1)
            answers = tokens.roll(-1, 1)[asked][:, None].to(lm.model.device)
            found = [_log_probabilities(lm, tokens, counts, asked)]
            with spliced(lm, own, layer=layer, site=site):
                found.append(_log_probabilities(lm, tokens, counts, asked))
            with _changed(lm, own, origin, lambda _, it: torch.zeros_like(it)):
                found.append(_log_probabilities(lm, tokens, counts, asked))
            losses = [-it.gather(1, answers).sum() for it in found]
            kl = found[1].neg_().add_(found[0]).mul_(found[0].exp_()).sum(1).sum()
            totals += torch.stack([*losses, kl]).cpu()
            count, done = count + len(answers), done + int(counts.sum())
            report(done / passages.n_tokens, f"{done:,} of {passages.n_tokens:,} tokens")
    if not count:
        raise FewfireError("The text has no passage of two tokens or more.")
    loss, changed, ablated, kl = totals / count
    recovered = (ablated - changed) / (ablated - loss)
    return Fidelity(*map(float, (loss, changed, ablated, recovered, kl)))


def _log_probabilities(lm: LanguageModel, tokens: Tensor, counts: Tensor, asked: Tensor) -> Tensor:
    logits = lm.logits(tokens, counts)
    return logits[asked.to(logits.device)].float().log_softmax(1)


def _placed(
    dictionary: Fitted, layer: int | None, site: str | None
) -> tuple[Reconstructor | Transcoder, dict[str, Any]]:
    if not isinstance(dictionary, Fitted):
        raise FewfireError("Pass a fitted dictionary; for a file, fewfire.load(path).")
    own = dictionary.as_model()
    if not isinstance(own, Reconstructor | Transcoder):
        raise FewfireError(f"This is for autoencoders and transcoders, not {own.settings.kind}.")
    origin, transcodes = dict(own.schema.layout.origin), isinstance(own, Transcoder)
    if layer is not None or site is not None:
        found = re.fullmatch(r"blocks\.(\d+)\.(.+)", origin.get("hook_name") or "")
        if layer is None and not found:
            raise FewfireError("Give layer with site.")
        layer = int(found[1]) if found and layer is None else layer
        if found and site is None and not transcodes:
            origin["hook_name"] = f"blocks.{layer}.{found[2]}"
        else:
            place = sites.origin_of(layer or 0, site or ("mlp" if transcodes else "residual"))
            origin |= place | {"is_raw": False}
    if not origin.get("hook_name") or (transcodes and not origin.get("hook_name_out")):
        raise FewfireError("The dictionary does not say where it is from. Give layer.")
    return own, origin if transcodes else origin | {"hook_name_out": None}


@contextmanager
def _changed(
    lm: LanguageModel,
    own: Reconstructor | Transcoder,
    origin: dict[str, Any],
    change: Callable[[Tensor, Tensor], Tensor],
) -> Iterator[LanguageModel]:
    """``change`` takes what the dictionary reads and what is at the place where it writes."""
    hooks, width = hooks_of(lm, origin), own.schema.layout.n_features
    state: dict[str, Any] = {}

    def begin(_: Any, arguments: Any, named: dict[str, Any]) -> None:
        """With a cache, generation passes only the newest token. Padding may be on the left."""
        cache, mask = named.get("past_key_values"), named.get("attention_mask")
        state["positions"], state["offset"] = named.get("position_ids"), 0
        if isinstance(mask, Tensor) and mask.ndim == 2:
            state["offset"] = -mask.long().argmax(1, True)
        state["offset"] += cache.get_seq_length() if cache is not None else 0
        state["recurs"] = named.get("cache_params") is not None

    def read(values: Tensor) -> Tensor:
        if values.shape[-1] != width:
            raise FewfireError(
                f"The dictionary takes {width} values, but {origin['hook_name']} of {lm.name} "
                f"has {values.shape[-1]}."
            )
        state["read"] = values
        return values

    def write(values: Tensor) -> Tensor:
        if (positions := state["positions"]) is None:
            positions = torch.arange(values.shape[1], device=values.device)[None] + state["offset"]
            positions += state["recurs"] and values.shape[1] == 1
        is_kept = (positions <= 0)[..., None]
        return torch.where(is_kept, values, change(state["read"], values).to(values))

    with ExitStack() as hooked:
        for whole in lm.model, lm.model.base_model:
            hooked.enter_context(whole.register_forward_pre_hook(begin, with_kwargs=True))
        hooked.enter_context(hooks[0].applying(read))
        hooked.enter_context(hooks[-1].applying(write))
        yield lm
