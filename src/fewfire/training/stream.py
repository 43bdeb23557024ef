"""Training an autoencoder on a stream of rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np
from torch import Tensor

from fewfire.conflicts import check
from fewfire.data.layout import Layout
from fewfire.data.rows import WINDOW_VALUES, gathered
from fewfire.data.schema import Schema, StreamedDataset, infer_layout
from fewfire.data.targets import targets_for
from fewfire.errors import FewfireError
from fewfire.io.matrices import Recording, as_tensor
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.rules import COUNT
from fewfire.settings import SELECTIONS, AutoencoderSettings, chosen
from fewfire.spec import Callback, is_dictionary
from fewfire.training.resolve import designed, resolve
from fewfire.training.train import Keep, train


def fit_stream(
    s: AutoencoderSettings,
    batches: Iterable[Any],
    n_rows: int | None,
    keep: Keep = id,
    callback: Callback | None = None,
) -> Model:
    s, rows, _ = opened(s, batches, n_rows)
    return train(replace(resolve(s, rows), callback=callback), rows, keep=keep)


def opened(
    s: AutoencoderSettings, batches: Iterable[Any], n_rows: int | None, is_paired: bool = False
) -> tuple[AutoencoderSettings, StreamedDataset, Layout]:
    """The first chunk decides the columns, and the first window the scaling.

    The last result is the targets' layout.
    """
    check(s)
    s = chosen(s, max_iter=1)
    _require_streamable(s, batches, n_rows)
    rest = _chunks(batches, is_paired)
    if (head := next(rest, None)) is None:
        raise FewfireError("The stream is empty.")
    layout = infer_layout(head[0], s)
    wanted = targets_for(head[0], head[1], layout)[0] if is_paired else layout
    if isinstance(batches, Recording):
        wanted = replace(wanted, origin={"hook_name": batches.origin.get("hook_name_out")})
        layout, n_rows = replace(layout, origin=batches.origin), n_rows or batches.n_rows

    def tensors(chunk: Sequence[Any]) -> list[Tensor]:
        rows = layout.matrix(layout.intake(chunk[0]))
        targets = [targets_for(chunk[0], it, layout, wanted)[1] for it in chunk[1:]]
        return [as_tensor(it[:]) for it in (rows, *targets)]

    unread = gathered(map(tensors, chain([head], rest)))
    first = next(unread)
    later = (gathered(map(tensors, _chunks(it, is_paired))) for it in repeat(batches))
    passes = chain([chain([first], unread)], later)
    schema = Schema.measured(layout, first[0], s, more=True)
    # Allowing for gaps would slow a dictionary's step, and activations have none.
    schema.scaling.has_gaps |= bool(layout.shares) or not is_dictionary(s, schema.width)
    is_all = first[0].numel() < WINDOW_VALUES and Ranks.join().size == 1
    if s.sparsity in SELECTIONS and (count := len(first[0]) if is_all else n_rows):
        spec = designed(s, replace(schema, provisional=None), count)
        s = chosen(s, hidden=spec.hidden, k=spec.k)
    return s, StreamedDataset(schema, *first, windows=passes.__next__, n_rows=n_rows), wanted


def _require_streamable(s: AutoencoderSettings, batches: Iterable[Any], n_rows: int | None) -> None:
    if s.solver == "lbfgs" or s.early_stopping:
        setting = "solver='lbfgs'" if s.solver == "lbfgs" else "early_stopping=True"
        raise FewfireError(f"fit_stream cannot be used with {setting}, which needs all rows.")
    if isinstance(batches, Iterator) and s.max_iter != 1:
        raise FewfireError(
            f"max_iter={s.max_iter} needs that many passes, but a generator can be read "
            "only once. Pass a list or a DataLoader, or leave max_iter at 'auto'."
        )
    if n_rows is not None and not COUNT.accepts(n_rows):
        raise FewfireError(f"n_rows must be {COUNT.text}, not {n_rows!r}.")


def _chunks(batches: Iterable[Any], is_paired: bool) -> Iterator[Sequence[Any]]:
    for batch in batches:
        is_several = isinstance(batch, tuple | list) and batch and np.ndim(batch[0]) > 1
        parts = batch if is_several else [batch]
        if is_paired and len(parts) < 2:
            raise FewfireError("A transcoder needs pairs (X, Y); of a language model, site='mlp'.")
        if np.shape(parts[0])[0]:
            yield parts[: 1 + is_paired]
