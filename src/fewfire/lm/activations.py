"""A model's activations on some text: as a shuffled stream, or as shards."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire import sites
from fewfire.data.rows import gathered
from fewfire.io import shards
from fewfire.io.atomic import PathLike
from fewfire.io.formats import require_no_shards
from fewfire.io.matrices import Recording
from fewfire.lm.hooks import hooks_of
from fewfire.lm.language import LanguageModel
from fewfire.lm.passages import Passages, Text
from fewfire.solvers.progress import progress_bar
from fewfire.training.resolve import draw_seed

#: The tokens that go through the model at a time, on a CPU and on a GPU.
BATCH_TOKENS = {True: 1024, False: 16_384}
#: The values in the pool from which a stream draws. More would mix more passages into each batch.
POOL_VALUES = 2**26


class _Reached(Exception):
    """The layers after the hook need not run."""


class Activations(Recording):
    """The activations at one place in a language model, one row for each token of a text.

    Iterating yields well shuffled chunks for ``fit_stream``, with nothing written to disk. Padding
    and each passage's first token, whose activations are huge, are left out.

    Parameters
    ----------
    model : str, LanguageModel or a model of transformers
    text : path or iterable of str
        A text file, a folder or glob of them, or the documents themselves.
    layer : int
        The block, from 0.
    site : str
        "residual" is the block's output. "mlp" is its MLP's input and output, for a `Transcoder`.
        The others are "mlp_out", "attention_out" and "heads".
    context : int
        The longest passage, in tokens.
    n_tokens : int or None
        Stop after this many of the text's first tokens.
    """

    def __init__(
        self,
        model: Any,
        text: Text,
        layer: int,
        site: str = "residual",
        *,
        context: int = 128,
        n_tokens: int | None = None,
        encoding: str | None = None,
        device: Any = "auto",
        random_state: Any = None,
    ) -> None:
        hooks, self.lm = sites.origin_of(layer, site), LanguageModel.of(model, device)
        self.origin = {"model_name": self.lm.name, **hooks, "context_size": int(context)}
        self.origin["prepend_bos"] = bool(self.lm.start)
        # Or TransformerLens would take the mean from each vector.
        self.origin["model_from_pretrained_kwargs"] = {"center_writing_weights": False}
        self._hooks = hooks_of(self.lm, self.origin)
        self._passages = Passages(self.lm, text, context, n_tokens, encoding)
        self.n_rows = self._passages.n_tokens
        self._random = np.random.default_rng(draw_seed(random_state))

    def __repr__(self) -> str:
        return f"Activations({self.lm.name!r}, {self.origin['hook_name']}, {self.n_rows:,} tokens)"

    def __iter__(self) -> Iterator[Any]:
        """Passages come in random order, and each new row pushes a random one out of a pool."""
        batches = (batch[:-2] for batch in self._batches(self._random))
        for parts in _mixed(batches, self.n_rows, self._random):
            yield tuple(parts) if len(parts) > 1 else parts[0]

    def save(self, folder: PathLike, verbose: bool | str = "auto") -> None:
        """Write shards in the text's order, with each row's token and place in its passage."""
        require_no_shards(folder := Path(folder))
        folder.mkdir(parents=True, exist_ok=True)
        names = [*["activations", "targets"][: len(self._hooks)], "tokens", "positions"]
        with progress_bar("Collecting", verbose) as report:

            def reported() -> Iterator[list[Tensor]]:
                done = 0
                for batch in self._batches():
                    yield batch
                    done += len(batch[0])
                    report(done / self.n_rows, f"{done:,} of {self.n_rows:,} tokens")

            for number, parts in enumerate(gathered(reported())):
                tensors = dict(zip(names, parts, strict=True))
                shards.write_shard(folder / f"{number:05}.safetensors", tensors, self.origin)

    def _batches(self, random: np.random.Generator | None = None) -> Iterator[list[Tensor]]:
        """Yield each hook's rows, their tokens and their positions."""
        size = BATCH_TOKENS[self.lm.model.device.type == "cpu"]
        for tokens, counts in self._passages.batches(size, random):
            rows = [it[counts.to(it.device)].cpu() for it in self._at_hooks(tokens, counts)]
            yield [*rows, tokens[counts].int(), counts.nonzero()[:, 1].int()]

    def _at_hooks(self, tokens: Tensor, counts: Tensor) -> list[Tensor]:
        seen: list[Tensor] = []

        def note(values: Tensor) -> Tensor:
            seen.append(values.view(*tokens.shape, -1))
            if len(seen) == len(self._hooks):
                raise _Reached
            return values

        with ExitStack() as hooked, self.lm.reading(), suppress(_Reached):
            for hook in self._hooks:
                hooked.enter_context(hook.applying(note))
            self.lm.logits(tokens, counts)
        return seen


def _mixed(
    batches: Iterator[list[Tensor]], n_rows: int, random: np.random.Generator
) -> Iterator[list[Tensor]]:
    pool, n_held = list[Tensor](), 0
    for parts in batches:
        size = min(n_rows, max(POOL_VALUES // parts[0].shape[1], 2**16))
        pool = pool or [part.new_empty(size, part.shape[1]) for part in parts]
        n_kept = min(len(parts[0]), size - n_held)
        for held, part in zip(pool, parts, strict=True):
            held[n_held : n_held + n_kept] = part[:n_kept]
        n_held += n_kept
        if n_kept < len(parts[0]):
            places = torch.from_numpy(random.choice(size, len(parts[0]) - n_kept, replace=False))
            yield [held[places] for held in pool]
            for held, part in zip(pool, parts, strict=True):
                held[places] = part[n_kept:]
    for places in torch.from_numpy(random.permutation(n_held)).split(1024):
        yield [held[places] for held in pool]
