"""Any file that fewfire reads, by its name."""

import warnings
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from safetensors import SafetensorError

from fewfire import settings
from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io import arrays, shards
from fewfire.io.atomic import PathLike
from fewfire.io.formats import PICTURES, SHARDS, explained, files_at, is_table_file, suffix_of
from fewfire.io.matrices import is_sparse
from fewfire.io.pictures import stacks
from fewfire.settings import ReadOptions

#: What the libraries that read arrays raise on a damaged file.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, EOFError, OverflowError, SyntaxError, TokenError),
    *(zlib.error, zipfile.BadZipFile, SafetensorError, NotImplementedError, OSError),
)


def read(path: PathLike, **options: Any) -> Any:
    """Return a file's data: a DataFrame for a table, and otherwise an array.

    ``path`` is a table (.csv, .tsv, .txt, each perhaps gzipped; .parquet, .xlsx), an array file
    (.npy, .npz, .mat, IDX, .safetensors), a picture, or a folder or glob of pictures, of shards or
    of a table's parts. Shards and .npy files over 1 GB stay on disk, and every estimator takes them
    as they are. All that is left out or assumed is told in a `FewfireWarning`.

    The options are ``header``, ``skip_lines``, ``separator``, ``decimal``, ``encoding``, ``sheet``,
    ``default_missing``, ``transpose`` and ``variable``; most are needed only where an error asks.
    """
    content = open_content(path, given := ReadOptions(**options))
    if not tables_at(path):
        return content
    from fewfire.io.tables.frames import to_frame
    from fewfire.io.tables.numbers import GAPS

    with explained(Path(path)):
        frame = to_frame(table := content.whole(), GAPS if given.default_missing else ("",))
    is_guess = not table.header and given.header is None
    for note in content.notes + ["Found no header; header=False says so."] * is_guess:
        warnings.warn(f"{path}: {note}", FewfireWarning, stacklevel=2)
    return frame


def tables_at(path: PathLike) -> list[Path]:
    """Return a table's file or parts. Beside shards or pictures, a table is only their labels."""
    files = [file for file in files_at(path) if file.name[0] != "_" or file == Path(path)]
    if any(file.suffix.lower() in (*SHARDS, *PICTURES) for file in files):
        return []
    tables = [file for file in files if is_table_file(file) and not arrays.is_idx(file)]
    kinds = {suffix_of(file) for file in tables}
    kinds -= {".txt"} if len(kinds) > 1 else set()  # A README.
    if len(kinds) > 1:
        raise FewfireError(
            f"{path} holds {' and '.join(sorted(kinds))} files. Name the parts with a glob."
        )
    return [file for file in tables if suffix_of(file) in kinds]


def open_content(path: PathLike, options: ReadOptions) -> Any:
    """Return an array, shards, or a `TableFile` that has yet to be read."""
    settings.check(options)
    if tables := tables_at(path):
        from fewfire.io.tables.source import TableFile

        return TableFile(tables, options, Path(path))
    files, path = files_at(path), Path(path)
    if not path.is_file() and (len(files) != 1 or path.is_dir()):
        return _read_many(path, files, options)
    with explained(files[0], *_DAMAGE):
        array = _read_array(files[0], files[0].suffix.lower(), options.variable)
    if isinstance(array, np.ndarray) and array.dtype.names:
        raise FewfireError(f"{path} holds records with fields. Save a plain array, or a table.")
    if options.transpose:
        return array.T if is_sparse(array) else np.moveaxis(np.asarray(array), -1, 0)
    return array


def _read_array(path: Path, suffix: str, variable: str | None) -> Any:
    if suffix == ".npy":
        return arrays.read_npy(path)
    if suffix == ".npz":
        return arrays.read_npz(path, variable)
    if suffix == ".mat":
        from scipy.io.matlab import MatReadError

        from fewfire.io.matlab import read_mat

        with explained(path, MatReadError):
            return read_mat(path, variable)
    if suffix == ".safetensors":
        shard = shards.Shard.of_safetensors(path, variable)
        lazy = shards.Shards(
            [shard if len(shard.shape) > 1 else replace(shard, shape=(*shard.shape, 1))]
        )
        return (
            lazy
            if lazy.origin or path.stat().st_size > arrays.MAPPED_BYTES
            else np.asarray(lazy).reshape(shard.shape)
        )
    if suffix in PICTURES:
        return stacks.read_picture(path)
    if arrays.is_idx(path):
        return arrays.read_idx(path)
    raise FewfireError(
        "its extension is not one of .csv, .tsv, .txt, .parquet, .xlsx, .npy, .npz, .mat, "
        ".safetensors, .png, .jpg, .webp, .bmp and .tif, nor is it named as an IDX file"
    )


def _read_many(path: Path, files: list[Path], options: ReadOptions) -> Any:
    found = []
    for file in files:
        with explained(file, *_DAMAGE):
            if file.suffix.lower() == ".npy":
                found.append(shards.Shard.of_npy(file))
            elif file.suffix.lower() == ".safetensors":
                found.append(shards.Shard.of_safetensors(file, options.variable))
    if options.transpose:
        raise FewfireError("--transpose applies to a single file, not to a folder of them.")
    photographs = stacks.pictures_at(path)
    if bool(found) == bool(photographs):
        holds = "both pictures and" if found else "no tables, pictures or"
        raise FewfireError(
            f"{path} holds {holds} shards (.npy, .safetensors). Name the files with a glob."
        )
    if found:
        return shards.Shards(found)
    stacks.warn_of_others(path)
    return stacks.read_stack(photographs)[0]
