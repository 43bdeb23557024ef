"""A tree of plain values and tensors, kept in one safetensors file. No pickle.

The tree is JSON in the file's metadata. In it, ``{"array": name}`` stands for the tensor of that
name, and ``{"tuple": list}`` for a tuple.
"""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, replacing

FORMAT_VERSION = 2


def _packed(value: Any, name: str, arrays: dict[int, tuple[str, Any]]) -> Any:
    """An array that stands in several places is kept once."""
    from torch import Tensor

    match value:
        case np.generic():
            return value.item()
        case Tensor() | np.ndarray():
            return {"array": arrays.setdefault(id(value), (name.lstrip("."), value))[0]}
        case list():
            return [_packed(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
        case tuple():
            return {"tuple": _packed(list(value), name, arrays)}
        case dict():
            return {key: _packed(item, f"{name}.{key}", arrays) for key, item in value.items()}
    return value


def _unpacked(node: Any, tensors: Mapping[str, Any]) -> Any:
    match node:
        case list():
            return [_unpacked(item, tensors) for item in node]
        case {"array": name}:
            return tensors[name]
        case {"tuple": items}:
            return tuple(_unpacked(items, tensors))
        case dict():
            return {key: _unpacked(item, tensors) for key, item in node.items()}
    return node


def _checksum(text: str, tensors: Mapping[str, Any]) -> str:
    """Types are named as torch names them; saved files depend on it."""
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}torch.{tensor.dtype}{list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def write(path: PathLike, kind: str, tree: Any) -> None:
    """Replace the file ``path``, atomically, by one that holds ``tree``."""
    import safetensors.numpy

    from fewfire.io.matrices import as_tensor

    arrays: dict[int, tuple[str, Any]] = {}
    text = json.dumps({"format_version": FORMAT_VERSION, kind: _packed(tree, "", arrays)})
    tensors = {name: as_tensor(array).cpu().contiguous().numpy() for name, array in arrays.values()}
    metadata = {"fewfire": text, "crc32": _checksum(text, tensors)}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


def read(path: PathLike, kind: str, as_torch: bool = True) -> tuple[int, Any]:
    """Return a file's format version, and the tree that `write` kept in it as ``kind``."""
    Path(path).open("rb").close()  # For the usual error if it is missing or unreadable.
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "fewfire" not in metadata:
                raise FewfireError(f"{path} is a safetensors file, but not a fewfire {kind}.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        content = json.loads(metadata["fewfire"])
        if content["format_version"] > FORMAT_VERSION:
            raise FewfireError(f"{path} was written by a newer fewfire. Upgrade to open it.")
        if metadata["crc32"] != _checksum(metadata["fewfire"], tensors):
            raise FewfireError(f"{path} is damaged: its checksum does not match its contents.")
        if as_torch:
            import torch

            tensors = {name: torch.from_numpy(it).clone() for name, it in tensors.items()}
        return content["format_version"], _unpacked(content[kind], tensors)
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise FewfireError(f"{path} is not a fewfire {kind}, or is cut short ({error}).") from None
