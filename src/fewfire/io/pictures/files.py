"""Reading and writing one picture file of any format."""

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fewfire.errors import FewfireError
from fewfire.io.atomic import replacing
from fewfire.io.formats import TIFFS, explained, suffix_of
from fewfire.io.matrices import Array
from fewfire.io.pictures.pages import Pages, upright


def read_pages(path: Path) -> list[Pages]:
    with explained(path, ValueError, LookupError, RuntimeError, struct.error, zlib.error):
        if suffix_of(path) in TIFFS:
            from fewfire.io.pictures.tiff import read_tiff

            return read_tiff(path)
        return [_decoded(path)]


def _decoded(path: Path) -> Pages:
    import cv2
    from PIL.ExifTags import Base
    from PIL.Image import Exif

    logging: Any = getattr(cv2.utils, "logging", cv2)  # Where OpenCV 5 and OpenCV 4 keep it.
    level, exif = logging.setLogLevel(0), Exif()
    try:
        data = np.fromfile(path, np.uint8)
        picture, kinds, notes = cv2.imdecodeWithMetadata(data, cv2.IMREAD_UNCHANGED)
    except cv2.error:
        picture = None
    finally:
        logging.setLogLevel(level)
    if picture is None:
        raise FewfireError(f"{path} is not a whole picture, or has more than 2**30 pixels.")
    for kind, note in zip(kinds, notes, strict=True):
        if kind == cv2.IMAGE_METADATA_EXIF:
            exif.load(note.tobytes())
    values = upright(_swapped(np.atleast_3d(picture))[None], exif.get(Base.Orientation, 1))
    return Pages(values, values.shape[3] >= 3, values.shape[3] in (2, 4))


def _swapped(picture: Array) -> Array:
    """OpenCV keeps blue first."""
    return picture if picture.shape[2] < 3 else picture[..., [2, 1, 0, 3][: picture.shape[2]]]


def require_holds(path: Path, content: list[Pages]) -> None:
    """Raise the error that writing these pages would."""
    suffix, pages = suffix_of(path), content[0]
    lacks = {
        "several pages": len(content) > 1 or len(pages.values) > 1,
        f"{pages.values.shape[3]} bands": pages.visible.shape[3] != (3 if pages.is_colour else 1),
        f"values of {pages.values.dtype}": pages.values.dtype.name
        not in ("uint8", "uint16")[: 1 + (suffix == ".png")],
        "transparency": pages.has_alpha and (suffix in (".jpg", ".jpeg") or not pages.is_colour),
    }
    if suffix not in TIFFS and any(lacks.values()):
        lacking = next(name for name, is_lacking in lacks.items() if is_lacking)
        raise FewfireError(f"{path} cannot hold a picture with {lacking}. Name a .tif file.")


def write_pages(path: Path, content: list[Pages]) -> None:
    require_holds(path, content)
    with replacing(path) as temporary:
        if suffix_of(path) in TIFFS:
            from fewfire.io.pictures.tiff import write_tiff

            write_tiff(temporary, content)
        else:
            import cv2

            picture = np.ascontiguousarray(_swapped(content[0].values[0]))
            cv2.imencode(suffix_of(path), picture)[1].tofile(temporary)


def write_picture(path: Path, picture: Array) -> None:
    """Write grey, RGB or RGBA values."""
    write_pages(path, [Pages.of(picture)])
