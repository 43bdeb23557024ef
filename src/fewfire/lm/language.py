"""A Hugging Face model with its tokenizer."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fewfire.errors import FewfireError, extra
from fewfire.machine import hardware


class LanguageModel:
    """A causal language model: a name on the Hugging Face hub, a folder, or one that is loaded.

    A loaded one stays on its device, and by default takes the ``tokenizer`` of its own name. No
    code from a repository is run.
    """

    def __init__(self, model: Any, tokenizer: Any = None, device: Any = "auto") -> None:
        transformers = extra("transformers", "lm")
        is_named = isinstance(model, str | os.PathLike)
        if model == "":
            raise FewfireError("The language model has no name. Pass it as language_model.")
        name = os.fspath(model) if is_named else model.name_or_path
        self.name = str(Path(name).absolute()) if name and Path(name).is_dir() else name
        if not (name or tokenizer):
            raise FewfireError("This model has no name, so give its tokenizer too.")
        try:
            self.tokenizer = tokenizer or name
            if isinstance(self.tokenizer, str | os.PathLike):
                self.tokenizer = _loaded(transformers.AutoTokenizer, os.fspath(self.tokenizer))
            if is_named:
                place = hardware.choose_device(device, hardware.CPU, float("inf"))
                dtype = torch.float32 if place.type == "cpu" else "auto"
                model = _loaded(transformers.AutoModelForCausalLM, name, dtype=dtype).to(place)
        except (OSError, ValueError) as error:
            raise FewfireError(f"Cannot load the language model {name}: {error}") from None
        self.model = model

    @classmethod
    def of(cls, given: Any, device: Any = "auto") -> LanguageModel:
        return given if isinstance(given, cls) else cls(given, device=device)

    def __repr__(self) -> str:
        return f"LanguageModel({self.name!r})"

    @cached_property
    def blocks(self) -> nn.ModuleList:
        count = self.model.config.get_text_config().num_hidden_layers
        lists = [it for it in self.model.modules() if isinstance(it, nn.ModuleList)]
        found = [it for it in lists if len(it) == count]
        if not found:
            raise FewfireError(f"Cannot find the {count} blocks of {self.name}.")
        return found[0]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Switch off dropout and gradients."""
        was_training = self.model.training
        try:
            with torch.no_grad():
                self.model.eval()
                yield
        finally:
            self.model.train(was_training)

    def logits(self, tokens: Tensor, counts: Tensor) -> Tensor:
        """``counts`` marks the tokens after the first that are not padding."""
        mask = counts.long().index_fill(1, counts.new_zeros(1).long(), 1).to(self.model.device)
        outputs = self.model(tokens.to(mask.device), attention_mask=mask, use_cache=False)
        if "logits" not in outputs:
            raise FewfireError("This model predicts no tokens. Load it by AutoModelForCausalLM.")
        return outputs.logits

    def generate(self, prompt: str, n_tokens: int = 40, **options: Any) -> str:
        """Return the likeliest continuation; ``options`` are those of the model's ``generate``."""
        if not isinstance(prompt, str):
            raise FewfireError("Give one prompt, as a string.")
        ids = self.start + self.tokenizer(prompt, add_special_tokens=False).input_ids
        tokens = torch.tensor([ids], device=self.model.device)
        usual = {"do_sample": False, "pad_token_id": self.tokenizer.eos_token_id}
        options = usual | {"max_new_tokens": n_tokens} | options
        with self.reading():
            mask = torch.ones_like(tokens)
            made = self.model.generate(tokens, attention_mask=mask, **options)
        return self.tokenizer.decode(made[0, len(ids) :], skip_special_tokens=True)

    @property
    def start(self) -> list[int]:
        """The token that begins a passage, if there is one."""
        first = self.tokenizer.bos_token_id
        first = self.tokenizer.eos_token_id if first is None else first
        return [] if first is None else [first]

    def readout(self) -> Tensor:
        """Return width × tokens: what a direction of the residual stream adds to the logits.

        That is through the last norm, but for the length by which it divides.
        """
        head = self.model.get_output_embeddings().weight.detach().float()[: len(self.tokenizer)]
        norms = [
            it for n, it in self.model.base_model.named_children() if re.search("norm|ln_f", n)
        ]
        if norms:
            axes = torch.eye(head.shape[1], device=head.device, dtype=self.model.dtype)
            with self.reading():
                head = head @ (norms[-1](axes) - norms[-1](-axes)).float().T
        return (head - head.mean(0)).T

    def pieces(self, tokens: list[int]) -> list[bytes]:
        """Return each token's bytes, which may be only a part of a character."""
        decode, names = self.tokenizer.decode, self.tokenizer.convert_ids_to_tokens(tokens)
        # After another token, one keeps the space before it.
        lead = self.tokenizer("a", add_special_tokens=False).input_ids
        options, n_lead = {"clean_up_tokenization_spaces": False}, len(decode(lead))
        texts = (decode([*lead, token], **options)[n_lead:] for token in tokens)
        return [
            _bytes_of(name) if "\ufffd" in text else text.encode()
            for name, text in zip(names, texts, strict=True)
        ]


def _loaded(kind: Any, name: str, **options: Any) -> Any:
    logging = extra("transformers", "lm").utils.logging
    draws = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return kind.from_pretrained(name, trust_remote_code=False, **options)
    finally:
        if draws:
            logging.enable_progress_bar()


def _bytes_of(name: str) -> bytes:
    """SentencePiece writes a byte as <0xE2>. GPT-2 moves the unprintable ones up to U+0100."""
    if found := re.fullmatch(r"<0x(\w\w)>", name):
        return bytes.fromhex(found[1])
    moved = [*range(33), *range(127, 161), 173]
    if any(ord(it) >= 256 + len(moved) for it in name):
        return name.encode()
    return bytes(ord(it) if ord(it) < 256 else moved[ord(it) - 256] for it in name)
