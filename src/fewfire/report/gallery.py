"""The data behind the report's gallery, which the page draws a screenful at a time."""

import base64
import math
from typing import Any

import numpy as np

from fewfire import images
from fewfire.data.layout import as_array, is_table
from fewfire.io.matrices import Array
from fewfire.model.reconstructor import Metrics, Reconstructor
from fewfire.plot.grids import as_tiles, contrasted, in_unit_range, input_filters, mosaic

N_EXAMPLES, N_COLUMNS, TEXT_CHARACTERS = 6, 5, 200
#: Pictures are shrunk until a sheet of them has at most about this many pixels.
SHEET_PIXELS = 16_000_000


def picture_shape(model: Reconstructor, X: Any) -> tuple[int, ...] | None:
    """Flat rows count as pictures only if they are a square number of pixel-like values."""
    layout, scaling = model.schema.layout, model.schema.scaling
    like_pixels = scaling.method in (None, "pixels", "minmax") and scaling.low.min() >= 0
    is_pictures = layout.image_shape or (like_pixels and layout.n_features >= 36)
    return images.picture_shape(model) if is_pictures and not is_table(X) else None


def gallery(
    model: Reconstructor, X: Any, metrics: Metrics, texts: list[str] | None
) -> dict[str, Any]:
    top, filters = model.top_examples(X, N_EXAMPLES), input_filters(model, model.network.depth)
    shown = np.unique(top.rows[top.rows >= 0])
    data: dict[str, Any] = {
        "frequency": _rounded(metrics.firing_frequencies),
        "mean": _rounded(metrics.mean_activations),
        "peak": _rounded(top.activations[:, 0]),
        "shown": shown.tolist(),
        "examples": [np.searchsorted(shown, rows[rows >= 0]).tolist() for rows in top.rows],
        "texts": texts and [str(texts[row])[:TEXT_CHARACTERS] for row in shown],
    }
    if shape := picture_shape(model, X):
        examples = as_tiles(as_array(X[shown if len(shown) else np.zeros(1, int)]), shape)
        sheets = contrasted(as_tiles(filters, shape)), in_unit_range(examples, examples)
        return data | {"filterSheet": _sheet(sheets[0]), "exampleSheet": _sheet(sheets[1])}
    layout = model.schema.layout
    names = layout.input_names
    if layout.columns:  # A category's levels are cells of the table too.
        learnt = [str(layout.columns[index].name) for index in layout.learnt]
        names = [learnt[index] for index in model.schema.scaling.sources]
    count = min(N_COLUMNS, filters.shape[1])
    columns = np.argpartition(-np.abs(filters), count - 1, axis=1)[:, :count]
    weights = np.take_along_axis(filters, columns, 1)
    return data | {
        "names": names,
        "columns": columns.tolist(),
        "weights": [_rounded(w) for w in weights],
    }


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.3g}") for value in values.tolist()]


def _sheet(tiles: Array) -> dict[str, Any]:
    import cv2

    crowding = math.sqrt(math.prod(tiles.shape[:3]) / SHEET_PIXELS)
    step = math.ceil(max(crowding, max(tiles.shape[1:3]) / 96))
    tiles = tiles[:, ::step, ::step]
    across = math.ceil(math.sqrt(len(tiles)))
    pixels = np.rint(255 * mosaic(tiles, across, gap=0)).astype(np.uint8)
    png = cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1]
    address = "data:image/png;base64," + base64.b64encode(png.data).decode()
    return {"address": address, "across": across, "height": tiles.shape[1], "width": tiles.shape[2]}
