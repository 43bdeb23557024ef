"""Many .npy or .safetensors files as one matrix, read from disk only as rows are asked for."""

import json
import math
import re
from dataclasses import dataclass, replace
from io import FileIO
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.arrays import chosen_variable
from fewfire.io.atomic import replacing
from fewfire.io.matrices import Array, OnDisk

#: The entry of a shard's metadata that names the language model and the place in it.
ORIGIN = "fewfire_origin"

_SAFETENSORS_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"{kind[0].upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{"BF16": "bfloat16", "BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"},
}
#: torch can hardly compute with these types, so their rows become floats as they are read.
_WIDENED = {
    "float8_e4m3fn": "float32",
    "float8_e5m2": "float32",
    "uint32": "float64",
    "uint64": "float64",
}


@dataclass
class Shard:
    """Where in a file the rows lie, one after another."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    #: torch's name for the type.
    kind: str
    #: False if the values are in Fortran's order, or their bytes in another machine's.
    is_plain: bool = True
    #: JSON, in a shard that `write_shard` wrote.
    origin: str = "{}"

    @classmethod
    def of_npy(cls, path: Path) -> Self:
        mapped = np.lib.format.open_memmap(path, "r")
        if mapped.dtype.kind not in "biuf" or mapped.itemsize > 8:
            raise FewfireError(f"a shard must hold numbers, not {mapped.dtype}")
        is_plain = mapped.flags.c_contiguous and mapped.dtype.isnative
        return cls(path, mapped.offset, mapped.shape, mapped.dtype.name, is_plain)

    @classmethod
    def of_safetensors(cls, path: Path, variable: str | None) -> Self:
        """The library does not tell where tensors lie, but checks that they fill the file's end."""
        shards, offset = {}, path.stat().st_size
        with safetensors.safe_open(path, "pt") as file:
            origin = (file.metadata() or {}).get(ORIGIN, "{}")
            for name in reversed(file.offset_keys()):
                shape, kind = tuple((part := file.get_slice(name)).get_shape()), part.get_dtype()
                offset -= math.prod(shape) * int([*re.findall(r"\d+", kind), 8][0]) // 8
                shards[name] = cls(
                    path, offset, shape, _SAFETENSORS_TYPES.get(kind, kind), True, origin
                )
        variable = variable or ("activations" if origin != "{}" else None)
        shard: Self = chosen_variable(dict(sorted(shards.items())), variable, path)
        if shard.kind not in _SAFETENSORS_TYPES.values():
            raise FewfireError(f"its tensor is of the type {shard.kind}, which fewfire cannot read")
        return shard

    def read(self, numbers: Array, target: Array) -> None:
        """Put the bytes of some rows in ``target``, with one read for each run of adjacent ones."""
        if not self.is_plain:
            rows = np.lib.format.open_memmap(self.path, "r")[numbers]
            target.view(self.kind)[:] = rows.reshape(len(rows), -1)
            return
        with self.path.open("rb", buffering=0) as file:
            for start, stop in _runs(np.diff(numbers) != 1):
                file.seek(self.offset + int(numbers[start]) * target.shape[1])
                _fill(file, target[start:stop].reshape(-1))


class Shards(OnDisk):
    """A matrix whose rows are those of its shards in order. Plain reads keep memory flat."""

    def __init__(self, shards: list[Shard]) -> None:
        first = shards[0]
        for shard in shards:
            if len(shard.shape) < 2:
                raise FewfireError(f"{shard.path} has shape {shard.shape}, not rows × features.")
            if (shard.shape[1:], shard.kind) != (first.shape[1:], first.kind):
                raise FewfireError(
                    f"The shards differ: {first.path.name} has {first.kind} rows of shape "
                    f"{first.shape[1:]}, {shard.path.name} {shard.kind} of {shard.shape[1:]}."
                )
            if shard.origin != first.origin:
                raise FewfireError(
                    f"{first.path.name} and {shard.path.name} are of different models or layers."
                )
        self.origin = json.loads(first.origin)
        self.shards, self.dtype = shards, getattr(torch, _WIDENED.get(first.kind, first.kind))
        self.starts = np.cumsum([0, *(shard.shape[0] for shard in shards)])
        self.shape = int(self.starts[-1]), math.prod(first.shape[1:])
        self.example_shape = first.shape[1:]

    def flattened(self, width: int) -> Shards:
        if not all(shard.is_plain for shard in self.shards):
            raise FewfireError("Shards of sequences must be in C order, to be read by token.")
        return Shards(
            [replace(it, shape=(math.prod(it.shape) // width, width)) for it in self.shards]
        )

    def beside(self, name: str) -> Shards | None:
        if not self.origin or (name == "targets" and "hook_name_out" not in self.origin):
            return None
        found = [Shard.of_safetensors(shard.path, name) for shard in self.shards]
        shards = Shards([replace(it, shape=(it.shape[0], math.prod(it.shape[1:]))) for it in found])
        if name == "targets":
            shards.origin["hook_name"] = shards.origin.pop("hook_name_out")
        return shards

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Shards({len(self.shards)} files, shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        rows = self[:]
        return np.asarray(rows.float() if self.dtype == torch.bfloat16 else rows, dtype)

    def __getitem__(self, index: slice | Array) -> Tensor:
        numbers = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        rows = torch.empty(len(numbers), self.shape[1], dtype=getattr(torch, self.shards[0].kind))
        if not len(numbers):
            return rows.to(self.dtype)
        target = rows.view(torch.uint8).numpy()
        owners = np.searchsorted(self.starts, numbers, side="right") - 1
        for first, last in _runs(np.diff(owners) != 0):
            own = numbers[first:last] - self.starts[owners[first]]
            self.shards[owners[first]].read(own, target[first:last])
        return rows.to(self.dtype)


def write_shard(path: Path, tensors: dict[str, Tensor], origin: dict[str, Any]) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {ORIGIN: json.dumps(origin)}))


def _runs(breaks: Array) -> pairwise[tuple[int, int]]:
    return pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1])


def _fill(file: FileIO, target: Array) -> None:
    while len(target):
        count = file.readinto(target.data)
        if not count:
            raise FewfireError(f"{file.name} was cut short while it was being read.")
        target = target[count:]
