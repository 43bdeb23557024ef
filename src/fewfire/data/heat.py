"""Pictures that show where they are odd."""

import numpy as np

from fewfire.data import levels
from fewfire.data.pictures import with_bands
from fewfire.io.matrices import Array

#: The colours of what is nearly odd, and of what is most.
WARM, HOT = np.array([255, 220, 0]), np.array([255, 0, 0])


def tinted(picture: Array, excess: Array) -> Array:
    """Return a grey copy in 8-bit RGB: yellow where ``excess`` passes 1, and red where it is 3."""
    grey = with_bands(picture, 1) if picture.shape[2] in (1, 3, 4) else picture[..., :1]
    grey = (
        levels.of_picture(picture).mapped(np.nan_to_num(grey), levels.Levels(0, 255)).clip(0, 255)
    )
    heat = np.log(excess.clip(1, 3))[..., None] / np.log(3)
    tint, strength = WARM + (HOT - WARM) * heat, 0.6 * (3 * heat).clip(0, 1)
    return (grey + strength * (tint - grey)).round().astype(np.uint8)
