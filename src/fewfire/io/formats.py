"""Telling files by their names, and naming them in what goes wrong."""

import errno
import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewfire.errors import FewfireError
from fewfire.io.atomic import PathLike, require_writable

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
TIFFS = (".tif", ".tiff")
PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", *TIFFS)
SHARDS = (".npy", ".safetensors")
WRITTEN_TEXTS = (".csv", ".tsv")
WRITTEN_TABLES = (*WRITTEN_TEXTS, ".parquet", ".xlsx")
WRITTEN = (".npy", ".npz", ".mat", *WRITTEN_TABLES)


def suffix_of(path: PathLike) -> str:
    """Return the extension in lower case; of gzipped text, the one before ``.gz``."""
    name = Path(Path(path).name.lower())
    inner = Path(name.stem).suffix
    return inner if name.suffix == ".gz" and inner in TEXT_SUFFIXES else name.suffix


def is_on_hub(path: PathLike) -> bool:
    """Only such an address goes to the network. As a `Path`, it has lost a slash."""
    return os.fspath(path).startswith(("hf:/", "hf:\\"))


def is_table_file(path: Path) -> bool:
    return suffix_of(path) in (*TEXT_SUFFIXES, ".parquet", ".xlsx")


@contextmanager
def explained(path: Path, *damage: type[BaseException]) -> Iterator[None]:
    """Name the file in its reader's errors. ``damage`` is what a library raises on a broken one."""
    try:
        yield
    except FileNotFoundError, PermissionError, MemoryError:
        raise
    except FewfireError as error:
        named = FewfireError(f"Cannot read {path}: {str(error).removesuffix('.')}.")
        raise (error if str(path) in str(error) else named) from None
    except UnicodeError as error:
        raise FewfireError(f"Cannot read {path}: {error}. Give the right --encoding.") from None
    except damage as error:
        raise FewfireError(
            f"Cannot read {path}, which is damaged, cut short or of another format: {error}."
        ) from None


def files_at(path: PathLike) -> list[Path]:
    """Return the file itself, or a folder's or a glob's files in order of name."""
    path = Path(path)
    if path.is_dir():
        found = [
            p
            for p in path.rglob("*")
            if not any(part.startswith(".") for part in p.relative_to(path).parts)
        ]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not found and not path.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return sorted((p for p in found if p.is_file()), key=_natural_order)


def _natural_order(path: Path) -> list[Any]:
    """shard2 comes before shard10."""
    return [
        int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))
    ]


def require_under_2_gb(holder: str, n_bytes: int) -> None:
    if n_bytes > 2_100_000_000:  # 2³¹, less room for all but the weights.
        raise FewfireError(
            f"{holder} holds at most 2 GB, and this model needs {n_bytes / 1e9:.1f} GB. Save it "
            "as a model file, or export it to SAELens or sparsify."
        )


def require_no_shards(folder: Path) -> None:
    if folder.is_file() or any(suffix_of(it) in SHARDS for it in folder.rglob("*")):
        raise FewfireError(f"{folder} is a file, or holds shards already. Choose a new folder.")


def require_format(path: PathLike, suffixes: tuple[str, ...] = WRITTEN) -> None:
    """Raise now the error that writing would raise about the name."""
    if suffix_of(path) not in suffixes:
        raise FewfireError(
            f"Cannot write {path}: its extension must be one of {', '.join(suffixes)}."
        )
    require_writable(path)
