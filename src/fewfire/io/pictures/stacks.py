"""The pictures in a file or a folder, one at a time or as one array."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.atomic import PathLike
from fewfire.io.formats import PICTURES, TIFFS, files_at, suffix_of
from fewfire.io.matrices import Array
from fewfire.io.pictures.files import read_pages

#: A whole picture that is to be one row has at most this many values; larger ones need patches.
MAX_ROW_VALUES = 512 * 512 * 3
#: While their commonest size is being found, so many bytes of pictures are kept; others are reread.
KEPT_BYTES = 2**27


def pictures_at(path: PathLike) -> list[Path]:
    return [file for file in files_at(path) if file.suffix.lower() in PICTURES]


def warn_of_others(path: PathLike) -> None:
    """Name the files beside pictures that will not be read."""
    others = [file for file in files_at(path) if file.suffix.lower() not in PICTURES]
    if others:
        names = [os.path.relpath(it, path) if Path(path).is_dir() else str(it) for it in others]
        message = f"{path}: left out, as not pictures that fewfire reads: {', '.join(names)}."
        warnings.warn(message, FewfireWarning, stacklevel=2)


def read_picture(path: Path) -> Array:
    """Return (pages ×) height × width (× bands)."""
    content = [pages.values for pages in read_pages(path)]
    if len({(values.shape[1:], values.dtype) for values in content}) > 1:
        return read_stack([path])[0]
    values = np.concatenate(content)
    return values.squeeze(tuple(axis for axis in (0, 3) if values.shape[axis] == 1))


def each_page(path: Path) -> Iterator[Array]:
    """Yield a file's pages as height × width (× bands), without transparency."""
    for pages in read_pages(path):
        yield from pages.visible[..., 0] if pages.visible.shape[3] == 1 else pages.visible


@dataclass
class Album(Sequence[Array]):
    """Pages of files, as height × width × bands, each read only when it is asked for."""

    #: Each page's file, and its number there from 1.
    pages: list[tuple[Path, int]]
    convert: Callable[[Array], Array] = np.asarray

    def __post_init__(self) -> None:
        self._read = lru_cache(1)(lambda path: list(each_page(path)))

    @classmethod
    def of(cls, paths: list[Path]) -> Self:
        counts = (len(list(each_page(it))) if suffix_of(it) in TIFFS else 1 for it in paths)
        return cls([(it, i + 1) for it, n in zip(paths, counts, strict=True) for i in range(n)])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), 1

    def __len__(self) -> int:
        return len(self.pages)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return replace(self, pages=self.pages[place])
        path, number = self.pages[place]
        return self.convert(np.atleast_3d(self._read(path)[number - 1]))


def unit_range(picture: Array) -> Array:
    """Return float32 values, with integer pixels divided by their type's maximum."""
    peak = np.iinfo(picture.dtype).max if picture.dtype in (np.uint8, np.uint16) else 1
    return np.divide(picture, peak, dtype=np.float32)


def read_stack(
    paths: list[Path], shape: tuple[int, ...] | None = None
) -> tuple[Array, list[tuple[Path, int]]]:
    """Return all pages as one array, and for each its file and its number there, from 1.

    They have ``shape``, or else the commonest size, in colour if any is. Pictures of
    one type keep it; otherwise integers become float32 in [0, 1].
    """
    found, kept, n_bytes = [], {}, 0
    for path in paths:
        pages = list(each_page(path))
        found += [(path, number, page.shape, page.dtype) for number, page in enumerate(pages, 1)]
        if (n_bytes := n_bytes + sum(page.nbytes for page in pages)) < KEPT_BYTES:
            kept[path] = pages
    if shape is None:
        size = Counter(it[2][:2] for it in found).most_common(1)[0][0]
        shape = (*size, *max(it[2][2:] for it in found))
    if np.prod(shape) > MAX_ROW_VALUES:
        raise FewfireError(
            f"Pictures of {shape[0]} × {shape[1]} are past the limit of {MAX_ROW_VALUES:,} values "
            "for training on whole pictures. fewfire train --patch 8 learns from their patches."
        )
    is_mixed = len({it[3] for it in found}) > 1
    stack = np.empty((len(found), *shape), np.float32 if is_mixed else found[0][3])
    pictures = (
        _conformed(page, shape, path)
        for path in paths
        for page in kept.pop(path, None) or each_page(path)
    )
    for index, picture in enumerate(pictures):
        stack[index] = unit_range(picture) if is_mixed else picture
    return stack, [it[:2] for it in found]


def _conformed(picture: Array, shape: tuple[int, ...], path: Path) -> Array:
    """Return a picture with the size and the bands of ``shape``."""
    import cv2

    if picture.shape == shape:
        return picture
    if picture.dtype not in (np.uint8, np.uint16, np.float32):  # OpenCV takes no others.
        return _conformed(picture.astype(np.float32), shape, path).astype(picture.dtype)
    has, needs = (int(np.prod(it[2:])) for it in (picture.shape, shape))
    if (has, needs) == (3, 1):
        picture = cv2.cvtColor(np.ascontiguousarray(picture), cv2.COLOR_RGB2GRAY)
    elif (has, needs) == (1, 3):
        picture = np.dstack([picture] * 3)
    elif has != needs:
        raise FewfireError(f"{path} has {has} bands, where {needs} are needed.")
    return cv2.resize(picture, shape[1::-1], interpolation=cv2.INTER_AREA).reshape(shape)
