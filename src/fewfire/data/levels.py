"""What black and white are, in a picture and for a model, and how noisy a picture is.

A type says little: 12-bit cameras fill a sixteenth of uint16, and floats have any range.
"""

from typing import Any, NamedTuple

import numpy as np

from fewfire.data.scaling import Scaling
from fewfire.io.matrices import Array, as_tensor

#: Values fill a range if they span this share of it.
FILLED = 0.4
#: Hot and dead pixels, up to this share at each end, have no say in a range.
TAIL = 2e-4
#: A range or a noise level is judged from about this many values.
SAMPLE = 500_000


class Levels(NamedTuple):
    black: float
    white: float

    @property
    def span(self) -> float:
        return self.white - self.black

    def holds(self, other: Levels) -> bool:
        """Noise may reach some way past black and white."""
        return (
            self.black - self.span / 2 <= other.black <= other.white <= self.white + self.span / 2
        )

    def mapped(self, values: Array, to: Levels) -> Array:
        """Return float32 values, or float64 ones if the first type would be too coarse."""
        is_coarse = max(abs(self.black) / self.span, abs(to.black) / to.span) > 100
        shares = np.subtract(values, self.black, dtype=np.float64 if is_coarse else np.float32)
        return shares * (to.span / self.span) + to.black


UNIT = Levels(0, 1)


def extent(pictures: Array) -> Levels:
    """Return the range that the values take up."""
    sample = pictures.flat[:: pictures.size // SAMPLE // 6 * 6 + 1].astype(float)
    sample = sample[np.isfinite(sample)]
    return Levels(*np.quantile(sample, [TAIL, 1 - TAIL]).tolist()) if len(sample) else UNIT


def of_type(pictures: Array) -> Levels | None:
    is_usual = pictures.dtype in (np.uint8, np.uint16)
    return Levels(0, np.iinfo(pictures.dtype).max) if is_usual else None


def of_picture(picture: Array) -> Levels:
    """Return the range of the picture's type if it is 8-bit or fills it, and otherwise its own."""
    usual = of_type(picture) or UNIT
    if picture.dtype == np.uint8:
        return usual
    is_usual = usual.holds(own := extent(picture)) and not 0 < own.span < FILLED * usual.span
    return usual if is_usual else Levels(own.black, own.black + (own.span or 1))


def full_range(picture: Array) -> Levels:
    """Return what a share of white is a share of: as `of_picture`, but floats may be dim."""
    own = extent(picture)
    fitting = (it for it in (UNIT, Levels(0, 255)) if it.holds(own))
    return next(fitting, of_picture(picture)) if of_type(picture) is None else of_picture(picture)


def typed(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return the nearest values that a picture of this type can hold."""
    if dtype.kind in "iu":
        return np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values > 0.5 if dtype.kind == "b" else values


def of_training(scaling: Scaling) -> Levels:
    """Return what black and white were in a model's training data."""
    ends = as_tensor(np.stack([scaling.low, scaling.high]))
    values = scaling.decoder(ends)(ends).numpy()
    own = Levels(float(values.min()), float(values.max()))
    for usual in UNIT, Levels(0, 255), Levels(0, 65_535):
        if usual.holds(own) and (usual == UNIT or own.span >= FILLED * usual.span):
            return usual
    return Levels(own.black, own.black + (own.span or 1))


def as_trained(picture: Array, trained: Levels) -> Levels:
    """Return the levels by which a whole picture gets the units of a model's own."""
    own, whole = Levels(float(picture.min()), float(picture.max())), of_type(picture)
    if whole is None:
        is_share = UNIT.holds(own) and trained in (Levels(0, 255), Levels(0, 65_535))
        return UNIT if is_share else trained
    is_alike = trained != UNIT and own.white <= 4 * trained.white <= 6 * whole.white
    return trained if is_alike else whole


def in_units(picture: Array, units: Levels | None) -> Array:
    """Return a whole picture in the units of those that a model was trained on."""
    own = units and as_trained(picture, units)
    return own.mapped(picture, units) if own and units and own != units else picture


def for_patches(pictures: Array, trained: Levels, noise: float) -> Levels:
    """Return the levels by which pages × height × width (× bands) suit a model of patches.

    Those are the usual ones, unless the pictures are dim or lie outside them. Then they are
    stretched until their noise is the share ``noise`` of white, or until they fill the range.
    """
    own = extent(pictures)
    choices = [whole] if (whole := of_type(pictures)) else [UNIT, trained]
    usual = next((it for it in choices if it.holds(own)), None)
    span = max(own.span, noise_of(pictures) / noise) if noise else own.span
    if usual and (
        not span or span >= 1.5 * FILLED * usual.span or (not noise and usual.white == 255)
    ):
        return usual
    middle, span = (own.black + own.white) / 2, span or 1
    return Levels(middle - span / 2, middle + span / 2)


def noise_of(pictures: Array) -> float:
    """Return the noise's deviation, by the median of the finest diagonal detail (Donoho, 1994)."""
    pages = pictures[:: len(pictures) // 8 + 1]
    height, width = (n // 2 * 2 for n in pages.shape[1:3])
    step = 2 * (pages.size // (4 * SAMPLE) + 1)
    a, b, c, d = (pages[:, y:height:step, x:width:2].astype(float) for y in (0, 1) for x in (0, 1))
    detail = np.abs(a - b - c + d) / 2
    # A blank ground, or what is clipped, shows no noise.
    detail = detail[np.isfinite(detail) & ((a != b) | (a != c) | (a != d))]
    return float(np.median(detail)) / 0.6745 if len(detail) else 0.0
