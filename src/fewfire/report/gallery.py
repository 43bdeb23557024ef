"""The cards of a model of rows or pictures: each unit's strongest examples."""

import base64
import math
from typing import Any

import numpy as np

from fewfire import images
from fewfire.data.layout import as_array, is_table
from fewfire.data.pictures import seeming_shape
from fewfire.io.matrices import Array
from fewfire.model.metrics import Metrics
from fewfire.model.model import Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.plot.charts import spread_rows
from fewfire.plot.grids import as_tiles, contrasted, in_unit_range, input_filters, mosaic
from fewfire.report.columns import tracked
from fewfire.report.units import units

N_EXAMPLES, TEXT_CHARACTERS = 6, 200
#: Pictures are shrunk until a sheet of them has at most about this many pixels.
SHEET_PIXELS = 16_000_000


def picture_shape(model: Model, X: Any) -> tuple[int, ...] | None:
    """Flat rows count as pictures only if they are smooth, as pictures are."""
    layout = model.schema.layout
    if is_table(X) or layout.origin or not isinstance(model, Reconstructor):
        return None
    if layout.image_shape:
        return images.picture_shape(model)
    return seeming_shape(as_array(spread_rows(model, X, 200)[0]))


def gallery(
    model: Model, X: Any, sample: Any, metrics: Metrics, texts: list[str] | None
) -> dict[str, Any]:
    top, codes = model.top_examples(X, N_EXAMPLES), model.encode(sample)
    shown, layout = np.unique(top.rows[top.rows >= 0]), model.schema.layout
    # In the user's units, the column with the largest numbers would decide what is similar.
    first_decoded = model.network.layers[model.network.depth].weight.numpy()
    data: dict[str, Any] = {
        **units(metrics, codes, top.activations[:, 0], first_decoded),
        "shown": shown.tolist(),
        "examples": [np.searchsorted(shown, rows[rows >= 0]).tolist() for rows in top.rows],
        "texts": texts and [texts[row] for row in shown],
    }
    if shape := picture_shape(model, X):
        examples = as_tiles(as_array(X[shown if len(shown) else np.zeros(1, int)]), shape)
        filters = as_tiles(input_filters(model, model.network.depth), shape)
        sheets = contrasted(filters), in_unit_range(examples, examples)
        return data | {"filterSheet": _sheet(sheets[0]), "exampleSheet": _sheet(sheets[1])}
    return data | (tracked(model, sample, codes) if layout.has_names else {})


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
