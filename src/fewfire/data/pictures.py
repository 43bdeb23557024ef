"""Pictures of any sizes, in the forms that users hold them in; and their patches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewfire.data.layout import as_array, intake
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.io.pictures.stacks import Album
from fewfire.network.pooling import is_planar

#: In a picture, adjacent values differ by less than this share of what far ones do, in mean square.
SMOOTH = 0.8


def pictures_of(X: Any, flat: tuple[int, ...] | None = None) -> Sequence[Array]:
    """Return pictures of height × width × bands, from a list, a stack or one colour picture.

    Flat rows are pictures of the shape ``flat``, or of the square that they seem to be.
    """
    if isinstance(X, Album):
        return X
    if isinstance(X, Iterator) or (isinstance(X, list | tuple) and X and np.ndim(X[0]) != 1):
        pictures = [_stack(_numbers(picture)[None])[0] for picture in X]
        if not pictures:
            raise FewfireError("There are no pictures.")
        return pictures
    rows = X if isinstance(X := intake(X), np.ndarray) else as_array(X)
    rows = rows.reshape(len(rows), *getattr(X, "example_shape", rows.shape[1:]))
    if rows.ndim == 2 and flat and _is_one_picture(rows, flat):
        rows = rows[None]
    if rows.ndim == 2:
        shape = flat if flat and math.prod(flat) == rows.shape[1] else seeming_shape(rows)
        if shape is None:
            raise FewfireError(
                f"Rows of {rows.shape[1]} values do not look like square pictures. Pass a list of "
                "pictures, or an array of pictures × height × width (× bands)."
            )
        rows = rows.reshape(len(rows), *shape)
    stack: Any = _stack(rows[None] if rows.ndim == 3 and rows.shape[2] in (3, 4) else rows)
    return stack


def _is_one_picture(rows: Array, usual: tuple[int, ...]) -> bool:
    is_tall = math.prod(usual) != rows.shape[1] and len(rows) >= usual[0] / 2
    return is_tall and (rows.shape == usual[:2] or not seeming_shape(rows))


def _numbers(picture: Any) -> Array:
    values = np.asarray(picture.cpu() if hasattr(picture, "cpu") else picture)
    if values.dtype.kind not in "biuf":
        raise FewfireError(
            f"A picture must be an array of numbers, not a {type(picture).__name__}. For a file, "
            "pass fewfire.read(path)."
        )
    return values


def _stack(pictures: Array) -> Array:
    if pictures.ndim not in (3, 4) or not pictures.size:
        raise FewfireError(
            f"A picture must be height × width (× bands), not of shape {pictures.shape[1:]}."
        )
    if is_planar(pictures.shape[1:]):
        return np.moveaxis(pictures, 1, 3)
    return pictures[..., None] if pictures.ndim == 3 else pictures


def square_shape(n_values: int) -> tuple[int, ...] | None:
    """Return the shape of a square picture, grey or colour, that has this many values."""
    for channels in (), (3,):
        side = math.isqrt(n_values // math.prod(channels))
        if side * side * math.prod(channels) == n_values:
            return (side, side, *channels)
    return None


def seeming_shape(rows: Array) -> tuple[int, ...] | None:
    """Return the shape in which examples are smooth both down and across, if there is one."""
    shape = rows.shape[1:] if rows.ndim > 2 else square_shape(rows.shape[1])
    if shape is None or len(shape) > 3 or (len(shape) == 3 and min(shape[::2]) > 4):
        return None
    some = np.nan_to_num(
        rows[:: len(rows) // min(200, 2**22 // rows[0].size + 1) + 1].astype(float)
    )
    some = some - some.mean(0) * (len(some) >= 10)

    def roughness(shape: tuple[int, ...]) -> float:
        pictures = _stack(some.reshape(len(some), *shape))
        if min(pictures.shape[1:3]) < 6:
            return math.inf
        far = np.roll(pictures, [side // 2 for side in pictures.shape[1:3]], (1, 2)) - pictures
        near = max(np.square(np.diff(pictures, axis=axis)).mean() for axis in (1, 2))
        return float(near / np.square(far).mean()) if far.any() else math.inf

    choices = [shape, shape[::-1]] if rows.ndim == 2 and len(shape) == 3 else [shape]
    best = min(choices, key=roughness)
    return best if roughness(best) < SMOOTH else None


def with_bands(pictures: Array, count: int) -> Array:
    """Return pictures with so many bands on their last axis: grey for colour, or the reverse."""
    has = pictures.shape[-1]
    if has == 4 and count < 4:  # The last is opacity.
        pictures, has = pictures[..., :3], 3
    if has == count:
        return pictures
    if {has, count} != {1, 3}:
        raise FewfireError(f"A picture has {has} bands, where {count} are needed.")
    return pictures.mean(-1, keepdims=True) if count == 1 else pictures.repeat(3, -1)


def require_room(shape: tuple[int, ...], size: int) -> None:
    if len(shape) not in (2, 3) or min(shape[:2]) < size:
        raise FewfireError(
            f"An image must be height × width (× channels), and at least {size} × {size}; "
            f"this one has shape {shape}."
        )


def patches_of(picture: Array, size: int, count: int, random: Any) -> Array:
    """Return ``count`` × size × size (× bands)."""
    require_room(picture.shape, size)
    windows = sliding_window_view(picture, (size, size), axis=(0, 1))
    patches = windows[
        random.randint(len(windows), size=count), random.randint(windows.shape[1], size=count)
    ]
    return patches if picture.ndim == 2 else np.moveaxis(patches, 1, 3)


def thinned[Picture](pictures: Sequence[Picture], most: int) -> Iterable[Picture]:
    """Yield at most so many of the pictures, from all over the list."""
    numbers = np.sort(np.random.default_rng(0).permutation(len(pictures))[:most])
    return (pictures[number] for number in numbers.tolist())


def as_one(patches: list[Array]) -> Array:
    """Join several pictures' patches: in colour if any is."""
    most = max(it.shape[-1] for it in patches)
    return np.concatenate([with_bands(it, 3 if most == 4 else most) for it in patches])
