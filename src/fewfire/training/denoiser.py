"""Training the picture denoiser, from the weights that come with the package."""

import math
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files

import numpy as np
import safetensors.torch
import torch
from torch import Generator
from torch.nn.functional import conv2d

from fewfire import settings
from fewfire.data import levels
from fewfire.data.crops import CropDataset, Crops
from fewfire.data.grain import Grain
from fewfire.data.layout import Layout
from fewfire.data.pictures import thinned
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Schema
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array, as_tensor
from fewfire.io.pictures.pages import Pages
from fewfire.model.denoiser import Denoiser, deviation_of, evened, grains_of, recorded
from fewfire.model.model import Model
from fewfire.network.feeds import Feed
from fewfire.network.unet import CELL, AddingNoise, Recorrupting, opponents, random_unet
from fewfire.settings import AutoencoderSettings, ImageDenoiserSettings, unless_auto
from fewfire.spec import Spec
from fewfire.training.identity import checkpoint_for
from fewfire.training.resolve import draw_seed, planned
from fewfire.training.train import Keep, train

#: Made by tools/train_denoiser.py.
WEIGHTS = files("fewfire.training") / "denoiser.safetensors"
#: A step sees BATCH squares of SIDE pixels.
SIDE, BATCH = 64, 8
#: At most so many pictures, and pixels of them, are learnt from.
MOST_PICTURES, MOST_PIXELS = 500, 16_000_000
#: The deviations that clean pictures get by default, as shares of white.
LEVELS = (3 / 255, 58 / 255)
#: For noisy pictures and for clean ones: how often a pixel is seen, the most steps, and the rate.
#: More of any would learn a few pictures, and their noise, by heart.
FROM_NOISY, FROM_CLEAN = (12, 600, 1.5e-4), (40, 1200, 6e-4)


def fit(
    s: ImageDenoiserSettings,
    count: int,
    opened: Callable[[int], list[Pages]],
    checkpoint: PathLike | None = None,
    keep: Keep = id,
) -> Model:
    """Learn from ``count`` pictures or files, each of which is ``opened`` by its number."""
    settings.check(s)
    material, noises = list[Array](), list[list[Grain]]()
    chosen = list(thinned(range(count), MOST_PICTURES))
    content = (part for number in chosen for part in opened(number))
    for pages in (part.values[..., band] for part in content for band in part.bands):
        grains = _added(s, pages) if s.clean else grains_of(pages, s.noise_level)
        noises.append(grains)
        if grains[0].variance:
            material += _material(pages, grains, MOST_PIXELS // len(chosen))
    typical = sorted(noises, key=lambda grains: grains[0].variance)[len(noises) // 2]
    start = pretrained(s)
    start.pictures = recorded(typical)
    n_passes, most, rate = FROM_CLEAN if s.clean else FROM_NOISY
    n_pixels = sum(math.prod(it.shape[:2]) for it in material)
    steps = unless_auto(s.max_iter, min(most, n_passes * n_pixels // (BATCH * SIDE**2)))
    if not (steps and material):
        return start
    if len(set(map(len, noises))) == 1:
        start.parts = [replace(start)]
    feed: Feed = Recorrupting()
    if s.clean:
        least = LEVELS[0] / LEVELS[1] if s.noise_level == "auto" else 0.9
        feed = AddingNoise(least=least, most=1.0 if s.noise_level == "auto" else 1.1)
    return trained(start, material, feed, steps, rate, checkpoint, keep)


def trained(
    start: Model,
    material: list[Array],
    feed: Feed,
    steps: int,
    rate: float,
    checkpoint: PathLike | None = None,
    keep: Keep = id,
    batch: int = BATCH,
) -> Model:
    """``material`` is pictures of height × width × the network's channels, or only the first."""
    s, sides = start.settings, [min(it.shape[:2]) for it in material]
    side = min(SIDE, int(np.median(sides)) // CELL * CELL)
    material = [it for it, own in zip(material, sides, strict=True) if own >= side]
    batch = round(batch * (SIDE / side) ** 2)
    # A resumed run, and every other process, must cut the same squares.
    seed = 0 if s.random_state is None else draw_seed(s.random_state)
    rows = CropDataset(start.schema, Crops(material, side, steps * batch, seed))
    plan = AutoencoderSettings(solver="soap", max_iter=1, batch_size=batch, learning_rate=rate)
    spec = planned(replace(start.spec, repeats=side**2 // 4), plan, rows)
    place = checkpoint_for(checkpoint, s, rows)
    return train(spec, rows, start=start, feed=feed, checkpoint=place, keep=keep)


def untrained(s: ImageDenoiserSettings) -> Denoiser:
    spec = Spec(s, (), (), activation="relu", noise="gaussian")
    network = random_unet(spec.like, Generator().manual_seed(0))
    schema = Schema(Layout((3,)), Scaling.identity(np.zeros(3)))
    return Denoiser(schema, spec.for_network(network), network)


def pretrained(s: ImageDenoiserSettings) -> Denoiser:
    model, weights = untrained(s), safetensors.torch.load(WEIGHTS.read_bytes())
    for number, parameter in enumerate(model.network.parameters):
        parameter.copy_(weights[str(number)])
    return model


def _added(s: ImageDenoiserSettings, pages: Array) -> list[Grain]:
    """Return the noise that a clean picture is to get; the strongest, if it varies."""
    deviation = deviation_of(unless_auto(s.noise_level, LEVELS[1]), pages)
    return [Grain(grain.middle, deviation**2) for grain in grains_of(pages, LEVELS[1])]


def _material(pages: Array, grains: list[Grain], n_pixels: int) -> list[Array]:
    """Return windows from all over the pages, of about so many pixels in all."""
    (n_pages, height, width), extent = pages.shape[:3], levels.extent(pages)
    if min(height, width) < 2 * CELL:
        return []
    side = max(2 * SIDE, min(1024, math.isqrt(n_pixels)))
    rows, columns = (np.linspace(0, n, math.ceil(n / side) + 1, dtype=int) for n in (height, width))
    shape = n_pages, len(rows) - 1, len(columns) - 1
    count = math.ceil(math.prod(shape) * min(1, n_pixels / (n_pages * height * width)))
    chosen = np.random.default_rng(0).choice(math.prod(shape), count, replace=False)
    windows = (
        np.atleast_3d(pages[page, rows[y] : rows[y + 1], columns[x] : columns[x + 1]])
        for page, y, x in zip(*np.unravel_index(chosen, shape), strict=True)
    )
    return [channels_of(evened(it[..., : len(grains)], grains, extent)) for it in windows]


def channels_of(picture: torch.Tensor) -> Array:
    """Return a batch of one picture as `trained` takes it."""
    picture, n_bands = as_tensor(picture).float(), picture.shape[1]
    return conv2d(picture, opponents(picture, n_bands))[0, :n_bands].permute(1, 2, 0).numpy()
