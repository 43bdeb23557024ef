"""Picture files, at their own bit depth, as height × width or height × width × channels."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fewfire.errors import FewfireError
from fewfire.io.atomic import replacing
from fewfire.io.formats import PICTURES
from fewfire.io.matrices import Array

#: A whole picture that is to be one row has at most this many values; larger ones need patches.
MAX_ROW_VALUES = 512 * 512 * 3


def read_picture(path: Path) -> Array:
    """Return grey, RGB or RGBA values. A JPEG is turned as its camera noted."""
    import cv2

    is_jpeg = path.suffix.lower() in (".jpg", ".jpeg")
    mode = cv2.IMREAD_ANYCOLOR if is_jpeg else cv2.IMREAD_UNCHANGED
    logging: Any = getattr(cv2.utils, "logging", cv2)  # Where OpenCV 5 and OpenCV 4 keep it.
    level = logging.setLogLevel(0)
    try:
        picture = cv2.imdecode(np.fromfile(path, np.uint8), mode)
    except cv2.error:
        picture = None
    finally:
        logging.setLogLevel(level)
    if picture is None:
        raise FewfireError(f"{path} is not a whole picture, or has more than 2**30 pixels.")
    return _swapped(picture)


def write_picture(path: Path, picture: Array) -> None:
    import cv2

    suffix = path.suffix.lower()
    depths = {".png": ("uint8", "uint16"), ".jpg": ("uint8",), ".jpeg": ("uint8",)}
    if suffix not in PICTURES or picture.dtype.name not in depths.get(suffix, [picture.dtype.name]):
        raise FewfireError(f"{path} cannot hold a picture of {picture.dtype}. Name a .tif file.")
    with replacing(path) as temporary:
        cv2.imencode(suffix, _swapped(picture))[1].tofile(temporary)


def _swapped(picture: Array) -> Array:
    """OpenCV keeps blue first."""
    return picture if picture.ndim == 2 else picture[..., [2, 1, 0, 3][: picture.shape[2]]]


def unit_range(picture: Array) -> Array:
    """Return float32 values, with integer pixels divided by their type's maximum."""
    peak = np.iinfo(picture.dtype).max if picture.dtype in (np.uint8, np.uint16) else 1
    return np.divide(picture, peak, dtype=np.float32)


def conformed(picture: Array, shape: tuple[int, ...]) -> Array:
    """Return a picture with the size and the channels of ``shape``, and no transparency."""
    import cv2

    if picture.shape == shape:
        return picture
    if picture.dtype not in (np.uint8, np.uint16, np.float32):  # OpenCV takes no others.
        return conformed(picture.astype(np.float32), shape).astype(picture.dtype)
    if picture.ndim == 3 and len(shape) == 2:
        picture = cv2.cvtColor(picture[..., :3], cv2.COLOR_RGB2GRAY)
    elif len(shape) == 3:
        picture = np.dstack([picture] * 3) if picture.ndim == 2 else picture[..., :3]
    if picture.shape[:2] == shape[:2]:
        return picture
    return cv2.resize(picture, shape[1::-1], interpolation=cv2.INTER_AREA)


def read_stack(paths: list[Path], shape: tuple[int, ...] | None = None) -> Array:
    """Return pictures as one array: of ``shape``, else of the commonest size, in colour if any is.

    Integer pictures of one type keep it; otherwise the values are float32 in [0, 1].
    """
    pictures = (read_picture(path) for path in paths)
    kinds = [(picture.shape, picture.dtype) for picture in pictures]
    if shape is None:
        size = Counter(found[:2] for found, _ in kinds).most_common(1)[0][0]
        shape = (*size, 3) if any(len(found) == 3 for found, _ in kinds) else size
    if np.prod(shape) > MAX_ROW_VALUES:
        raise FewfireError(
            f"Pictures of {shape[0]} × {shape[1]} are past the limit of {MAX_ROW_VALUES:,} values "
            "for training on whole pictures. fewfire train --patch 8 learns from their patches."
        )
    mixed = len({dtype for _, dtype in kinds}) > 1
    stack = np.empty((len(paths), *shape), np.float32 if mixed else kinds[0][1])
    for index, path in enumerate(paths):
        picture = conformed(read_picture(path), shape)
        stack[index] = unit_range(picture) if mixed else picture
    return stack


class Pictures:
    """Picture files as a sequence that reads one at a time."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Array]:
        return map(read_picture, self.paths)
