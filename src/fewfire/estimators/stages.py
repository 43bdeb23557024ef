"""Which run a checkpoint belongs to, and which process reads which rows."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.estimators.hardware import CPU
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Matrix
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.rows import Rows


@dataclass
class Stage:
    """A place for checkpoints: a folder, the run that it belongs to, and a part of that run."""

    folder: Path
    identity: dict[str, str]
    name: str = "model"

    @classmethod
    def of(
        cls,
        checkpoint: "Stage | PathLike | None",
        owner: BaseEstimator,
        data: Callable[[], list[Matrix]],
    ) -> "Stage | None":
        """``data`` is called only if a checksum of the run's matrices is needed."""
        if checkpoint is None or isinstance(checkpoint, Stage):
            return checkpoint
        ranks = Ranks.join()
        identity = {"the model": type(owner).__name__, **_settings_of(owner)}
        identity["the number of processes"] = str(ranks.size)
        shares = [own_rows(matrix, ranks) for matrix in data()]
        checksum = ranks.count(_checksum(block for rows in shares for block in rows.in_order()))
        shape = f"{ranks.count(len(shares[0]))} × {shares[0].matrix.shape[1]}"
        identity["the data"] = f"{shape} with checksum {checksum % 2**32:08x}"
        return cls(Path(checkpoint), identity)


def part(stage: Stage | None, name: str) -> Stage | None:
    return stage and replace(stage, name=f"{stage.name}.{name}")


def own_rows(matrix: Matrix, ranks: Ranks, device: torch.device = CPU) -> Rows:
    """Processes that were given the same matrix split it; otherwise each has its own share."""
    n = matrix.shape[0]
    if ranks.size > 1:
        sample = Rows(matrix, range(n), CPU).sample(256)
        marks = ranks.gather(torch.tensor([n, matrix.shape[1], _checksum([sample])]))
        if any(mark[1] != marks[0][1] for mark in marks):
            raise FewfireError("The processes were given data with different numbers of columns.")
        if all(torch.equal(mark, marks[0]) for mark in marks):
            return Rows(matrix, ranks.share(n), device)
    return Rows(matrix, range(n), device)


def require_agreement(description: str, what: str, ranks: Ranks) -> None:
    """Raise an error unless every process has the same description."""
    marks = ranks.gather(torch.tensor(zlib.crc32(description.encode())))
    if any(mark != marks[0] for mark in marks):
        raise FewfireError(f"The processes found different {what}. Give each the whole table.")


def _settings_of(value: Any, prefix: str = "") -> dict[str, str]:
    """Flatten the parameters that shape the result."""
    if isinstance(value, BaseEstimator):
        items = value.get_params(deep=False)
    elif isinstance(value, list | tuple) and any(isinstance(v, BaseEstimator) for v in value):
        items = dict(enumerate(value))
    else:
        return {prefix: "a RandomState" if hasattr(value, "random_sample") else repr(value)}
    flat: dict[str, str] = {}
    for name, item in items.items():
        if name not in ("verbose", "device"):
            flat |= _settings_of(item, f"{prefix}.{name}".lstrip("."))
    return flat


def _checksum(blocks: Iterable[Tensor]) -> int:
    total = 0
    for block in blocks:
        total = zlib.crc32(block.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, total)
    return total
