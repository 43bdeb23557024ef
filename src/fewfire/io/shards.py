"""Many .npy or .safetensors files as one matrix, read from disk only as rows are asked for."""

import json
import math
from dataclasses import dataclass
from io import FileIO
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import safetensors
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.arrays import chosen_variable
from fewfire.io.matrices import Array, OnDisk

SUFFIXES = (".npy", ".safetensors")

_SAFETENSORS_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "U8": "uint8",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
}


@dataclass
class Shard:
    """Where in a file the rows lie, one after another."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of_npy(cls, path: Path) -> Self:
        mapped = np.lib.format.open_memmap(path, "r")
        if (
            not mapped.flags.c_contiguous
            or not mapped.dtype.isnative
            or mapped.dtype.kind not in "biuf"
        ):
            raise ValueError("a shard must hold numbers in C order; save np.ascontiguousarray(X)")
        return cls(path, mapped.offset, mapped.shape, getattr(torch, mapped.dtype.name))

    @classmethod
    def of_safetensors(cls, path: Path, variable: str | None) -> Self:
        # The library checks the header, but maps the file, and does not tell where tensors lie.
        with safetensors.safe_open(path, "pt"), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
        shards = {
            name: cls(
                path,
                8 + length + entry["data_offsets"][0],
                tuple(entry["shape"]),
                getattr(torch, _SAFETENSORS_TYPES[entry["dtype"]]),
            )
            for name, entry in header.items()
            if entry.get("dtype") in _SAFETENSORS_TYPES
        }
        return chosen_variable(shards, variable, path)


class Shards(OnDisk):
    """A matrix whose rows are those of its shards in order. Plain reads keep memory flat."""

    def __init__(self, shards: list[Shard]) -> None:
        first = shards[0]
        for shard in shards:
            if len(shard.shape) < 2:
                raise FewfireError(f"{shard.path} has shape {shard.shape}, not rows × features.")
            if (shard.shape[1:], shard.dtype) != (first.shape[1:], first.dtype):
                raise FewfireError(
                    f"The shards differ: {first.path.name} has {first.dtype} rows of shape "
                    f"{first.shape[1:]}, {shard.path.name} {shard.dtype} of {shard.shape[1:]}."
                )
        self.shards, self.dtype = shards, first.dtype
        self.starts = np.cumsum([0, *(shard.shape[0] for shard in shards)])
        self.shape = int(self.starts[-1]), math.prod(first.shape[1:])
        self.example_shape = first.shape[1:]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Shards({len(self.shards)} files, shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        rows = self[:]
        return np.asarray(rows.float() if self.dtype == torch.bfloat16 else rows, dtype)

    def __getitem__(self, index: slice | Array) -> Tensor:
        """Read rows, with one read for each run of adjacent ones."""
        numbers = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        rows = torch.empty(len(numbers), self.shape[1], dtype=self.dtype)
        if not len(numbers):
            return rows
        target = rows.view(torch.uint8).numpy()
        owners = np.searchsorted(self.starts, numbers, side="right") - 1
        for first, last in _runs(np.diff(owners) != 0):
            shard, own = (
                self.shards[owners[first]],
                numbers[first:last] - self.starts[owners[first]],
            )
            with shard.path.open("rb", buffering=0) as file:
                for start, stop in _runs(np.diff(own) != 1):
                    file.seek(shard.offset + int(own[start]) * target.shape[1])
                    _fill(file, target[first + start : first + stop].reshape(-1))
        return rows


def _runs(breaks: Array) -> "pairwise[tuple[int, int]]":
    return pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1])


def _fill(file: FileIO, target: Array) -> None:
    while len(target):
        count = file.readinto(target.data)
        if not count:
            raise FewfireError(f"{file.name} was cut short while it was being read.")
        target = target[count:]
