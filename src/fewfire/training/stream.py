"""Training an autoencoder on a stream of rows."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np
from torch import Tensor

from fewfire.conflicts import check
from fewfire.data.rows import gathered
from fewfire.data.schema import Schema, StreamedDataset, infer_layout
from fewfire.errors import FewfireError
from fewfire.io.matrices import as_tensor
from fewfire.model.model import Model
from fewfire.rules import COUNT
from fewfire.settings import AutoencoderSettings, chosen
from fewfire.spec import is_dictionary
from fewfire.training.resolve import resolve
from fewfire.training.train import Keep, train


def fit_stream(
    s: AutoencoderSettings, batches: Iterable[Any], n_rows: int | None, keep: Keep = id
) -> Model:
    """The first chunk decides the columns, and the first window the scaling."""
    check(s)
    s = chosen(s, max_iter=1)
    _require_streamable(s, batches, n_rows)
    rest = _chunks(batches)
    if (head := next(rest, None)) is None:
        raise FewfireError("The stream is empty.")
    layout = infer_layout(head, s)

    def windows(chunks: Iterable[Any]) -> Iterator[Tensor]:
        return gathered(as_tensor(layout.matrix(layout.intake(chunk))[:]) for chunk in chunks)

    unread = windows(chain([head], rest))
    first = next(unread)
    passes = chain([chain([first], unread)], map(windows, map(_chunks, repeat(batches))))
    schema = Schema.measured(layout, first, s, more=True)
    # Allowing for gaps would slow a dictionary's step, and activations have none.
    schema.scaling.has_gaps |= not is_dictionary(s, schema.width)
    rows = StreamedDataset(schema, first, windows=passes.__next__, n_rows=n_rows)
    return train(resolve(s, rows), rows, keep=keep)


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


def _chunks(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        is_several = isinstance(batch, tuple | list) and batch and np.ndim(batch[0]) > 1
        chunk = batch[0] if is_several else batch
        if np.shape(chunk)[0]:
            yield chunk
