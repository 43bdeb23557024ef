"""What a picture file holds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fewfire.io.matrices import Array


@dataclass
class Pages:
    """Upright pictures of one size and type, in which more is brighter."""

    #: Pages × height × width × bands.
    values: Array
    #: Whether the first three bands are red, green and blue; and whether the last is opacity.
    is_colour: bool = False
    has_alpha: bool = False
    #: What else a TIFF file said of them, to be written back.
    tiff: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, picture: Array) -> Self:
        """Take three bands for colour, and a fourth for opacity."""
        values = np.atleast_3d(picture)[None]
        return cls(values, values.shape[3] in (3, 4), values.shape[3] == 4)

    @property
    def visible(self) -> Array:
        """The values without any opacity."""
        return self.values[..., :-1] if self.has_alpha else self.values

    @property
    def bands(self) -> list[slice | int]:
        """Where on the last axis any colour picture is, and each grey one."""
        return [*[slice(3)] * self.is_colour, *range(3 * self.is_colour, self.visible.shape[3])]

    def mapped(self, function_for: Callable[[Array], Callable[[Array], Array]]) -> Self:
        """Change each of the `bands` of each page.

        ``function_for`` is shown all pages of a band, so that it can treat them alike.
        """
        result = self.values.copy()
        for band in self.bands:
            function = function_for(pages := self.values[..., band])
            for number, page in enumerate(pages):
                result[number, ..., band] = function(page)
        return replace(self, values=result)


def upright(values: Array, orientation: int) -> Array:
    """Turn pages × height × width × bands as the EXIF or TIFF tag of this value asks."""
    values = values.swapaxes(1, 2) if 5 <= orientation <= 8 else values
    flipped = {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}
    return np.flip(values, flipped.get(orientation, ()))
