"""Trees of plain values, arrays and known classes, kept in one safetensors file. No pickle.

Arrays are the file's tensors. The rest is JSON in the metadata, under ``fewfire``, in which
every object has one key that says what it stands for.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, replacing

FORMAT_VERSION = 1


def _pack(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    def pack_all(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        return {str(key): _pack(item, f"{name}.{key}".lstrip("."), tensors) for key, item in items}

    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case Tensor():
            tensors[name] = value.to("cpu", copy=True, memory_format=torch.contiguous_format)
            return {"tensor": name}
        case np.ndarray() if value.dtype.kind in "OU":
            return {"labels": [_pack(value.tolist(), name, tensors), value.dtype.kind]}
        case np.ndarray():
            tensors[name] = torch.from_numpy(value.copy(order="C"))
            return {"array": name}
        case list():
            return list(pack_all(enumerate(value)).values())
        case tuple():
            return {"tuple": _pack(list(value), name, tensors)}
        case dict():
            return {"dict": pack_all(value.items())}
        case _ if hasattr(value, "__dict__"):
            fields = {key: item for key, item in vars(value).items() if not key.startswith("_")}
            return {"object": [type(value).__name__, pack_all(fields.items())]}
    raise FewfireError(f"Cannot save {name}: values of type {type(value).__name__} are not kept.")


def _unpack(node: Any, tensors: Mapping[str, Tensor], classes: Mapping[str, type]) -> Any:
    def unpack_all(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _unpack(item, tensors, classes) for key, item in items.items()}

    match node:
        case list():
            return [_unpack(item, tensors, classes) for item in node]
        case {"tensor": name}:
            return tensors[name]
        case {"array": name}:
            return tensors[name].numpy()
        case {"labels": [labels, kind]}:
            return np.array(labels, dtype=object if kind == "O" else str)
        case {"tuple": items}:
            return tuple(_unpack(items, tensors, classes))
        case {"dict": items}:
            return unpack_all(items)
        case {"object": [name, fields]}:
            instance: object = object.__new__(classes[name])
            vars(instance).update(unpack_all(fields))
            return instance
    return node


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def write(path: PathLike, kind: str, tree: Any) -> None:
    """Replace the file ``path``, atomically, by one that holds ``tree``."""
    tensors: dict[str, Tensor] = {}
    text = json.dumps({"format_version": FORMAT_VERSION, kind: _pack(tree, "", tensors)})
    metadata = {"fewfire": text, "crc32": _checksum(text, tensors)}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def read(path: PathLike, kind: str, classes: Iterable[type], device: str = "cpu") -> Any:
    """Return the tree that `write` kept as ``kind``. Only ``classes`` can be instantiated."""
    Path(path).open("rb").close()  # For the usual error if it is missing or unreadable.
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "fewfire" not in metadata:
                raise FewfireError(f"{path} is a safetensors file, but not a fewfire {kind}.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        content = json.loads(metadata["fewfire"])
        if content["format_version"] > FORMAT_VERSION:
            raise FewfireError(f"{path} was written by a newer fewfire. Upgrade to open it.")
        if metadata["crc32"] != _checksum(metadata["fewfire"], tensors):
            raise FewfireError(f"{path} is damaged: its checksum does not match its contents.")
        placed = {name: tensor.to(device) for name, tensor in tensors.items()}
        return _unpack(content[kind], placed, {cls.__name__: cls for cls in classes})
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise FewfireError(f"{path} is not a fewfire {kind}, or is cut short ({error}).") from None
