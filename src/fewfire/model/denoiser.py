"""A convolutional network that takes the noise out of pictures of any size."""

import math
from collections.abc import Callable, Iterator
from dataclasses import astuple
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from fewfire.data import levels
from fewfire.data.grain import Grain
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.machine import hardware
from fewfire.model.model import Model
from fewfire.network.network import Network
from fewfire.network.sparse.code import dense
from fewfire.network.unet import CELL, REACH, detail, opponents
from fewfire.settings import ImageDenoiserSettings, unless_auto
from fewfire.solvers.progress import progress_bar

#: The longest side of a tile. Longer ones would overlap less, and leave the cache.
TILE = 640
#: No pixel moves by more than this many deviations of the noise.
MOST_CHANGE = 5.0
#: Bands whose variances of noise are within this factor are taken to have the same.
ALIKE = 1.3
#: Each view's quarter turns, whether it is mirrored, and its shift across and down. The network's
#: errors differ between them: the mean of four gains about 0.13 dB, and of eight 0.15.
VIEWS = [
    *((0, False, 0, 0), (1, False, 1, 3), (2, True, 5, 2), (3, True, 2, 5)),
    *((0, True, 4, 4), (1, True, 7, 1), (2, False, 3, 6), (3, False, 6, 7)),
]


class Denoiser(Model):
    """``pictures["noise"]`` has each band's `Grain`, in a typical training picture.

    Learning only from grey pictures makes a network forget colour, and the reverse. The one that it
    started from is then its part, and restores the other kind.
    """

    rests_on_code, takes_any_size = False, True

    @property
    def grains(self) -> list[Grain]:
        return [Grain(*fields) for fields in self.pictures["noise"]]

    @property
    def input_shape(self) -> list[Any]:
        return [len(self.grains), "height", "width"]

    def facts(self) -> dict[str, str]:
        return {
            "Input": "grey or colour pictures of any size",
            "Scaling": "by each picture's noise",
            "Layers": f"{len(self.network.layers)} convolutions",
            "Weights": f"{self.network.n_weights:,}",
            "Noise in training": described(self.grains),
        }

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        even = each_band(x, [grain.evened for grain in self.grains])
        clean = even - _noise(
            even, self.network.formula, opponents(self.network.like, len(self.grains))
        )
        return {"denoised": each_band(clean, [grain.restored for grain in self.grains])}

    def denoiser(self, pages: Array) -> Callable[[Array], Array]:
        """Return the function that restores each of these grey or colour pictures."""
        settings = self.settings
        assert isinstance(settings, ImageDenoiserSettings)
        grains = grains_of(pages, settings.noise_level)
        is_other = self.parts and len(grains) != len(self.grains)
        return Restorer(self.parts[0].with_settings(settings) if is_other else self, pages, grains)


class Restorer:
    """Restores the pages of one picture, which share their noise, a tile at a time."""

    def __init__(self, model: Model, pages: Array, grains: list[Grain]) -> None:
        self.model, self.grains, self.extent = model, grains, levels.extent(pages)
        s: Any = model.settings
        self.views = VIEWS[: unless_auto(s.views, 1 if s.clean or s.max_iter == 0 else 4)]

    def __call__(self, picture: Array) -> Array:
        if not picture.size or not any(grain.variance for grain in self.grains):
            return picture
        values, result = np.atleast_3d(picture), np.empty_like(np.atleast_3d(picture))
        work = picture.size * self.model.network.n_weights / 16
        network = self.model.network_on(self.model.device_for(hardware.CPU, work), torch.float32)
        tiles = list(product(*map(_spans, picture.shape[:2])))
        with progress_bar("Denoising", self.model.settings.verbose) as report:
            for number, (rows, columns) in enumerate(tiles):
                report(number / len(tiles), f"tile {number + 1} of {len(tiles)}")
                with hardware.computing_on(network.device), torch.inference_mode():
                    tile = self._tile(network, values[rows[0], columns[0], : len(self.grains)])
                result[rows[1], columns[1]] = levels.typed(tile[rows[2], columns[2]], picture.dtype)
        return result.reshape(picture.shape)

    def _tile(self, network: Network, values: Array) -> Array:
        (height, width), grains = values.shape[:2], self.grains
        padded = np.pad(values, [(0, -height % CELL), (0, -width % CELL), (0, 0)], "symmetric")
        even = evened(padded, grains, self.extent).to(network.like)
        noise = torch.stack([_viewed(network, even, *view) for view in self.views]).mean(0)
        clean = (even - noise)[0, :, :height, :width].cpu().double()
        bands = [
            it.unclipped(it.restored(band).numpy()) for it, band in zip(grains, clean, strict=True)
        ]
        # What is no number, or far outside the picture's range, stays as it was.
        return np.where(_is_tame(values, self.extent), np.dstack(bands), values)


def grains_of(pages: Array, noise_level: float | str) -> list[Grain]:
    """Return each band's noise. Grey that was saved as colour has one band."""
    bands = pages[..., None] if pages.ndim == 3 else pages
    some = bands[:, :: bands.shape[1] // 64 + 1]
    is_grey = np.array_equal(some[..., :-1], some[..., 1:], equal_nan=bands.dtype.kind == "f")
    deviation = None if isinstance(noise_level, str) else deviation_of(noise_level, pages)
    grains = [Grain.of(bands[..., band], deviation) for band in range(1 if is_grey else 3)]
    variances = np.array([grain.variance for grain in grains])
    # Scaled apart by chance, the bands would turn brightness into colour.
    if variances.max() < ALIKE * variances.min() and not any(grain.gain for grain in grains):
        variances[:] = variances.mean()
    for grain, variance in zip(grains, variances.tolist(), strict=True):
        grain.variance = max(variance, 1e-6 * variances.max().item())  # A band may be blank.
    return grains


def deviation_of(noise_level: float, pages: Array) -> float:
    span = levels.full_range(pages).span
    if noise_level > max(span, 1):
        raise FewfireError(
            f"noise_level={noise_level:g} is more than the picture's whole range of {span:.3g}. "
            "Give it as a share of white: 25 of 255 is 0.098."
        )
    return noise_level if noise_level >= 1 else noise_level * span


def described(grains: list[Grain]) -> str:
    if not any(grain.variance for grain in grains):
        return "none"
    if len(grains) == 1:
        return str(grains[0])
    return "; ".join(
        f"{name}: {it}" for name, it in zip(("red", "green", "blue"), grains, strict=True)
    )


def recorded(grains: list[Grain]) -> dict[str, Any]:
    return {"noise": [list(astuple(grain))[:3] for grain in grains]}


def evened(values: Array, grains: list[Grain], extent: levels.Levels) -> Tensor:
    """Return height × width × bands as a batch of one picture, whose noise has variance 1."""
    middles = np.array([grain.middle for grain in grains])
    tame = as_tensor(np.where(_is_tame(values, extent), values, middles))
    bands = [grain.evened(tame[..., band]) for band, grain in enumerate(grains)]
    return torch.stack(bands, -1)[None].permute(0, 3, 1, 2)


def _is_tame(values: Array, extent: levels.Levels) -> Array:
    reach = np.float64(4 * extent.span)
    return (values >= extent.black - reach) & (values <= extent.white + reach)


def each_band(pictures: Tensor, functions: list[Callable[[Tensor], Tensor]]) -> Tensor:
    return torch.cat([it(pictures.narrow(1, band, 1)) for band, it in enumerate(functions)], 1)


def _noise(even: Tensor, run: Callable[[Tensor], Tensor], mixes: Tensor) -> Tensor:
    noise, limit = run(conv2d(detail(even), mixes)), mixes.new_full((1,), MOST_CHANGE)
    return conv2d(noise, mixes.transpose(0, 1)).maximum(-limit).minimum(limit)


def _viewed(
    network: Network, even: Tensor, turns: int, mirrors: bool, left: int, top: int
) -> Tensor:
    """Return the noise that the network finds in a view of a picture, put back in place."""
    turned = (even.flip(3) if mirrors else even).rot90(turns, (2, 3))
    shifted = pad(turned, [left, -left % CELL, top, -top % CELL], "reflect")
    shifted = shifted.contiguous(memory_format=torch.channels_last)
    noise = _noise(shifted, lambda it: dense(network.run(it)), opponents(even, even.shape[1]))
    noise = (
        noise.narrow(2, top, turned.shape[2]).narrow(3, left, turned.shape[3]).rot90(-turns, (2, 3))
    )
    return noise.flip(3) if mirrors else noise


def _spans(length: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield where each tile reads, where it writes, and where in itself that part is."""
    step = CELL * math.ceil(length / math.ceil(length / TILE) / CELL)
    for start in range(0, length, step):
        first, stop = max(start - REACH, 0), start + step
        yield slice(first, stop + REACH), slice(start, stop), slice(start - first, stop - first)
