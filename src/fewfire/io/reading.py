"""Any file that fewfire reads, by its name."""

import errno
import glob
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import scipy.sparse
from safetensors import SafetensorError
from scipy.io.matlab import MatReadError

from fewfire import settings
from fewfire.errors import FewfireError
from fewfire.io import arrays, pictures, shards
from fewfire.io.atomic import PathLike
from fewfire.settings import ReadOptions

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")

_DAMAGE = (
    *(ValueError, TypeError, LookupError, EOFError, OverflowError, SyntaxError, TokenError),
    *(zlib.error, zipfile.BadZipFile, SafetensorError, MatReadError, NotImplementedError, OSError),
)


def read(path: PathLike, **options: Any) -> Any:
    """Return a file's data: a DataFrame for a table, and otherwise an array.

    ``path`` is a table (.csv, .tsv, .txt, .parquet, .xlsx), an array file (.npy, .npz, .mat, IDX,
    .safetensors), a picture, or a folder or glob of pictures or of shards. Shards and .npy files
    over 1 GB stay on disk, and every estimator takes them as they are.

    The options are ``header``, ``skip_lines``, ``separator``, ``decimal``, ``encoding``,
    ``transpose`` and ``variable``; they are needed only where an error asks for them.
    """
    content = read_content(path, ReadOptions(**options))
    return content.values if is_table(content) else content


def is_table(content: Any) -> bool:
    """Arrays never wait for the table readers to be imported."""
    module = sys.modules.get("fewfire.io.tables.table")
    return module is not None and isinstance(content, module.Table)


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


def pictures_at(path: PathLike) -> list[Path]:
    return [file for file in files_at(path) if file.suffix.lower() in pictures.SUFFIXES]


def read_content(path: PathLike, options: ReadOptions, keep_empty_rows: bool = False) -> Any:
    """Return an array, shards, or a `Table` that can be written back."""
    settings.check(options)
    files, path = files_at(path), Path(path)
    if not path.is_file() and (len(files) != 1 or path.is_dir()):
        return _read_many(path, files, options)
    path, suffix = files[0], files[0].suffix.lower()
    with explained(path):
        if suffix in (*TEXT_SUFFIXES, ".parquet", ".xlsx") and not arrays.is_idx(path):
            from fewfire.io.tables.delimited import read_delimited
            from fewfire.io.tables.typed import read_parquet, read_workbook

            readers = {".parquet": read_parquet, ".xlsx": read_workbook}
            return readers.get(suffix, read_delimited)(path, options, keep_empty_rows)
        array = _read_array(path, suffix, options.variable)
        if options.transpose:
            return (
                array.T if scipy.sparse.issparse(array) else np.moveaxis(np.asarray(array), -1, 0)
            )
        return array


def _read_array(path: Path, suffix: str, variable: str | None) -> Any:
    if suffix == ".npy":
        return arrays.read_npy(path)
    if suffix == ".npz":
        return arrays.read_npz(path, variable)
    if suffix == ".mat":
        return arrays.read_mat(path, variable)
    if suffix == ".safetensors":
        shard = shards.Shard.of_safetensors(path, variable)
        lazy = shards.Shards([shard])
        return (
            lazy
            if path.stat().st_size > arrays.MAPPED_BYTES
            else np.asarray(lazy).reshape(shard.shape)
        )
    if suffix in pictures.SUFFIXES:
        return pictures.read_picture(path)
    if arrays.is_idx(path):
        return arrays.read_idx(path)
    raise FewfireError(
        "its extension is not one of .csv, .tsv, .txt, .parquet, .xlsx, .npy, .npz, .mat, "
        ".safetensors, .png, .jpg and .tif, nor is it named as an IDX file"
    )


def _read_many(path: Path, files: list[Path], options: ReadOptions) -> Any:
    found = []
    for file in files:
        with explained(file):
            if file.suffix.lower() == ".npy":
                found.append(shards.Shard.of_npy(file))
            elif file.suffix.lower() == ".safetensors":
                found.append(shards.Shard.of_safetensors(file, options.variable))
    if options.transpose:
        raise FewfireError("--transpose applies to a single file, not to a folder of them.")
    photographs = pictures_at(path)
    if bool(found) == bool(photographs):
        holds = "both pictures and" if found else "neither pictures nor"
        raise FewfireError(
            f"{path} holds {holds} shards (.npy, .safetensors). Name the files with a glob."
        )
    return shards.Shards(found) if found else pictures.read_stack(photographs)


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Name the file in whatever error its reader raises."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except FewfireError as error:
        raise (
            error if str(path) in str(error) else FewfireError(f"Cannot read {path}: {error}.")
        ) from None
    except UnicodeError as error:
        raise FewfireError(f"Cannot read {path}: {error}. Give the right --encoding.") from None
    except _DAMAGE as error:
        raise FewfireError(
            f"Cannot read {path}, which is damaged, cut short or of another format: {error}."
        ) from None
