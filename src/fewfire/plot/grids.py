"""Grids of small pictures: filters, reconstructions, and the inputs that excite a unit."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fewfire.data.layout import as_array, intake
from fewfire.data.pictures import square_shape
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.model.model import Fitted, Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.pooling import is_planar
from fewfire.plot.canvas import axes
from fewfire.training.resolve import randomness

Shape = tuple[int, ...] | None


def filters(
    model: Fitted | Array,
    *,
    depth: int = 1,
    n: int = 400,
    shape: Shape = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw what the first ``n`` units of an encoder layer respond to, in input space.

    ``model`` is a fitted model, or an array of filters, one a row. Beyond the first layer, a
    unit's picture is the sum of the filters below it, weighted by its connections to them.
    Mid-grey is zero, and each picture has its own contrast.
    """
    if isinstance(model, Fitted):
        rows = input_filters(model.as_model(), depth)
        shape = shape or _patch_shape(model.as_model())
    else:
        rows = np.asarray(model)
    tiles = contrasted(as_tiles(rows[:n], shape or _shape_of(rows)))
    return _draw(tiles, math.ceil(math.sqrt(len(tiles))), ax)


def reconstructions(
    model: Fitted, X: Any, *, n: int = 10, shape: Shape = None, ax: Axes | None = None
) -> Axes:
    """Draw the first ``n`` rows clean, with the training noise if there is any, and restored."""
    model, X = Reconstructor.of(model), intake(X)
    rows = {"clean": X[:n]}
    if model.spec.noise:
        seed = randomness(model.settings.random_state).randint(2**31)
        rows["noisy"] = model.corrupt(rows["clean"], seed)
    rows["restored"] = model.reconstruct(rows.get("noisy", rows["clean"]))
    tiles = as_tiles(
        np.concatenate([as_array(intake(part)) for part in rows.values()]),
        shape or _trained_shape(model) or _shape_of(X),
    )
    count = len(tiles) // len(rows)
    return _draw(in_unit_range(tiles, tiles[:count]), count, ax, list(rows))


def top_inputs(
    model: Fitted,
    X: Any,
    units: int | Sequence[int] = range(8),
    *,
    n: int = 10,
    shape: Shape = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw, in a line for each of some code units, the ``n`` rows that excite it most."""
    strongest = model.as_model().top_examples(X := intake(X), n).rows
    chosen = [unit for unit in np.atleast_1d(units).tolist() if unit < len(strongest)]
    if not chosen:
        raise FewfireError(f"units must be below {len(strongest)}, the code's width.")
    numbers = strongest[chosen].ravel()
    tiles = as_tiles(as_array(X[numbers.clip(0)]), shape or _trained_shape(model) or _shape_of(X))
    tiles = in_unit_range(tiles, tiles)
    tiles[numbers < 0] = 1
    return _draw(tiles, strongest.shape[1], ax, [f"unit {unit}" for unit in chosen])


def input_filters(model: Model, depth: int) -> Array:
    """Return, units × inputs, the product of the encoder's first ``depth`` weight matrices."""
    coefs = [layer.weight.numpy() for layer in model.network.layers]
    if not 1 <= depth <= model.network.depth:
        raise FewfireError(f"depth must be from 1 to {model.network.depth}, not {depth}.")
    return (np.linalg.multi_dot(coefs[:depth]) if depth > 1 else coefs[0]).T


def contrasted(tiles: Array) -> Array:
    peaks = np.abs(tiles).max(tuple(range(1, tiles.ndim)), keepdims=True)
    return 0.5 + 0.5 * tiles / np.where(peaks > 0, peaks, 1)


def in_unit_range(tiles: Array, reference: Array) -> Array:
    low, high = float(np.nanmin(reference)), float(np.nanmax(reference))
    return np.nan_to_num((tiles - low) / ((high - low) or 1)).clip(0, 1)


def mosaic(tiles: Array, n_columns: int, gap: int = 1) -> Array:
    """Lay tiles out in rows, with white lines between them."""
    count, height, width, *channels = tiles.shape
    n_rows = -(-count // n_columns)
    cells = np.ones((n_rows * n_columns, height + gap, width + gap, *channels), np.float32)
    cells[:count, :height, :width] = tiles
    sheet = cells.reshape(n_rows, n_columns, *cells.shape[1:]).swapaxes(1, 2)
    sheet = sheet.reshape(n_rows * (height + gap), n_columns * (width + gap), *channels)
    return sheet[: len(sheet) - gap, : sheet.shape[1] - gap]


def _trained_shape(model: Fitted) -> Shape:
    return model.as_model().schema.layout.image_shape


def _patch_shape(model: Model) -> Shape:
    """Return the shape of what a first-layer unit sees."""
    first = model.network.layers[0].fields()
    if size := first.get("size"):
        return size, size, len(first["weight"]) // size**2
    return _trained_shape(model)


def _shape_of(rows: Any) -> tuple[int, ...]:
    shape = rows.shape[1:] if len(rows.shape) > 2 else square_shape(rows.shape[1])
    if shape is None:
        raise FewfireError(
            f"{rows.shape[1]} values make no square picture. Give shape=(height, width)."
        )
    return tuple(shape)


def as_tiles(rows: Array, shape: tuple[int, ...]) -> Array:
    if math.prod(shape) != rows[0].size:
        raise FewfireError(f"shape={shape} does not fit rows of {rows[0].size} values.")
    tiles = rows.reshape(len(rows), *shape)
    if is_planar(shape):
        tiles = np.moveaxis(tiles, 1, 3)
    return tiles[..., 0] if tiles.shape[3:] == (1,) else tiles


def _draw(tiles: Array, n_columns: int, ax: Axes | None, labels: Sequence[str] = ()) -> Axes:
    sheet = mosaic(tiles, n_columns)
    ax = axes(ax, 7, min(9, 0.2 + 6.5 * len(sheet) / sheet.shape[1]))
    ax.imshow(sheet, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    ax.set_xticks([])
    ax.set_yticks((np.arange(len(labels)) + 0.5) * (tiles.shape[1] + 1) - 1, labels)
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return ax
