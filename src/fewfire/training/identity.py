"""Which run a checkpoint belongs to."""

from pathlib import Path
from typing import Any

import numpy as np

from fewfire import settings
from fewfire.data.rows import checksum, own_rows
from fewfire.data.schema import Dataset
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import as_tensor
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.solvers.checkpoint import Checkpoint


def checkpoint_for(
    folder: PathLike | None, s: settings.RunSettings, rows: Dataset
) -> Checkpoint | None:
    """Return a place for checkpoints that only this data and these settings can resume from."""
    if folder is None:
        return None
    ranks = Ranks.join()
    shares = [own_rows([matrix], ranks) for matrix in rows.matrices]
    total = ranks.count(checksum(block.inputs for share in shares for block in share.in_order()))
    shape = f"{ranks.count(len(shares[0]))} × {shares[0].width}"
    identity = {"the model": s.kind, **_identity(s), "the number of processes": str(ranks.size)}
    identity["the data"] = f"{shape} with checksum {total % 2**32:08x}"
    return Checkpoint(Path(folder), identity)


def _identity(value: Any, prefix: str = "") -> dict[str, str]:
    """Flatten the parameters that shape the result."""
    items: dict[Any, Any]
    if isinstance(value, Model):
        scaling = value.schema.scaling
        tensors = [
            *map(as_tensor, (scaling.offset, scaling.spread, scaling.knee)),
            *value.network.parameters,
        ]
        return {prefix: f"a frozen model with checksum {checksum(tensors):08x}"}
    if isinstance(value, settings.RunSettings):
        items = settings.parameters(value)
    elif isinstance(value, list | tuple) and any(
        isinstance(v, settings.RunSettings) for v in value
    ):
        items = dict(enumerate(value))
    else:
        is_state = isinstance(value, np.random.RandomState)
        return {prefix: "a RandomState" if is_state else repr(np.asarray(value).tolist())}
    flat: dict[str, str] = {}
    for name, item in items.items():
        if name not in ("verbose", "device"):
            flat |= _identity(item, f"{prefix}.{name}".lstrip("."))
    return flat
