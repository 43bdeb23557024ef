"""TIFF files, with all their pages and bands, their resolution, and ImageJ's or GeoTIFF's tags."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array
from fewfire.io.pictures.pages import Pages, upright

MOST_PIXELS = 2**30
#: Where a map lies on the earth, and GDAL's notes and its value for no data.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113)
#: What tifffile derives from the shape, when it writes ImageJ's description.
_DERIVED = ("ImageJ", "images", "channels", "slices", "frames")


def read_tiff(path: Path) -> list[Pages]:
    """Return each series of like pages; not thumbnails, nor the coarser levels of a pyramid."""
    with _refusing_damage(), tifffile.TiffFile(path) as file:
        whole = [series for series in file.series if not series.keyframe.is_reduced]
        if not file.series:
            raise FewfireError("it has no page")
        return [_pages(series, file.imagej_metadata) for series in whole or file.series]


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """tifffile fills what a cut or damaged file lacks with zeros, and only logs an error."""

    def refuse(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            raise FewfireError(f"it is damaged or cut short: {record.getMessage()}")
        return True

    tifffile.logger().addFilter(refuse)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(refuse)


def _pages(series: Any, imagej: dict[str, Any] | None) -> Pages:
    page, shape, axes = series.keyframe, series.shape, series.axes
    if page.imagelength * page.imagewidth > MOST_PIXELS:
        raise FewfireError(f"a page has more than {MOST_PIXELS:,} pixels")
    if series.dtype.kind == "c":
        raise FewfireError("its values are complex")
    size = (page.imagelength, page.imagewidth)
    n_bands = page.samplesperpixel
    is_planar = page.axes[0] == "S"
    values = series.asarray()
    if is_planar:
        values = np.moveaxis(values.reshape(-1, n_bands, *size), 1, 3)
    values, photometric = _as_light(values.reshape(-1, *size, n_bands), page, bool(imagej))
    values = upright(values, orientation := page.tags.valueof("Orientation", 1))
    is_changed = values.shape[1:] != (*size, n_bands) or "Z" in page.axes
    form = {
        "shape": None if is_changed else shape,
        "photometric": photometric,
        "planarconfig": "separate" if is_planar else "contig" if values.shape[3] > 1 else None,
        "extrasamples": page.extrasamples or None,
        "compression": None if page.compression == 1 or imagej else "zlib",
        "iccprofile": page.iccprofile,
        "imagej": bool(imagej) and not is_changed,
        "metadata": {k: v for k, v in (imagej or {}).items() if k not in _DERIVED}
        | ({} if is_changed else {"axes": axes}),
        "extratags": [
            (tag.code, tag.dtype, tag.count, tag.value, True)
            for tag in page.tags
            if tag.code in _GEO_TAGS
        ],
    }
    if all(resolution := [page.tags.valueof(f"{axis}Resolution") for axis in "XY"]):
        turned = resolution[:: -1 if orientation >= 5 else 1]
        form |= {"resolution": turned, "resolutionunit": page.resolutionunit}
    last = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = last in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    return Pages(values, photometric == PHOTOMETRIC.RGB, has_alpha, form)


def _as_light(values: Array, page: Any, is_imagej: bool) -> tuple[Array, PHOTOMETRIC]:
    """Return values in which more is brighter, and how to call them when they are written."""
    photometric = page.photometric
    if photometric == PHOTOMETRIC.PALETTE and not is_imagej:  # There it only tints intensities.
        table = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        is_grey = (table == table[:, :1]).all()
        values = table[values[..., 0].astype(np.uint16), : 1 if is_grey else 3]
        return values, PHOTOMETRIC.MINISBLACK if is_grey else PHOTOMETRIC.RGB
    values = values * np.uint8(255) if values.dtype == bool else values
    if photometric == PHOTOMETRIC.MINISWHITE:
        return _inverted(values), photometric
    if photometric == PHOTOMETRIC.YCBCR and page.compression in (6, 7):  # JPEG decodes to RGB.
        return values, PHOTOMETRIC.RGB
    return values, PHOTOMETRIC.MINISBLACK if photometric == PHOTOMETRIC.PALETTE else photometric


def _inverted(values: Array) -> Array:
    return 1 - values if values.dtype.kind == "f" else ~values


def write_tiff(path: Path, content: list[Pages]) -> None:
    is_imagej = len(content) == 1 and content[0].tiff.get("imagej", False)
    is_big = sum(pages.values.nbytes for pages in content) > 2**32 - 2**25 and not is_imagej
    with tifffile.TiffWriter(path, bigtiff=is_big, imagej=is_imagej, ome=False) as file:
        for pages in content:
            values = pages.values
            form = {
                "photometric": "rgb" if pages.is_colour else "minisblack",
                "planarconfig": "contig" if pages.values.shape[3] > 1 else None,
                "extrasamples": ["unassalpha"] if pages.has_alpha else None,
                **pages.tiff,
            }
            values = _inverted(values) if form["photometric"] == PHOTOMETRIC.MINISWHITE else values
            values = np.moveaxis(values, 3, 1) if form["planarconfig"] == "separate" else values
            plain = values.shape[len(values) == 1 : 4 - (form["planarconfig"] is None)]
            form.pop("imagej", None)
            file.write(values.reshape(form.pop("shape", None) or plain), **form)
