"""The picture denoiser's network: from brightness and two colour differences, to their noise.

It works in units in which the noise has variance 1, so one network serves every level.
"""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn.functional import avg_pool2d

from fewfire.network.convolution import Convolution
from fewfire.network.feeds import Examples, Feed, known_cells
from fewfire.network.layers import Layer
from fewfire.network.network import Network
from fewfire.network.noise import standard_normal

#: Each layer's channels, and how it differs from 3 × 3. The work is at a half, a quarter and an
#: eighth of the resolution; more channels would gain little, and slow every picture down.
LAYERS: list[tuple[int, dict[str, int]]] = [
    (40, {"size": 6, "stride": 2}),
    (40, {}),
    (64, {"size": 2, "stride": 2}),
    (64, {}),
    (112, {"size": 2, "stride": 2}),
    (112, {}),
    (112, {}),
    (64, {"size": 1, "grow": 2, "skip": 2}),
    (64, {"skip": 4}),
    (64, {}),
    (40, {"size": 1, "grow": 2, "skip": 2}),
    (40, {"skip": 9}),
    (40, {"skip": 11}),
    (3, {"grow": 2, "skip": 1}),
]
#: A picture's sides must be multiples of the first; pixels farther than the second hardly matter.
CELL, REACH = 8, 48
#: The side of the square whose mean is taken from each pixel, so that no offset matters.
SURROUND = 17


def random_unet(like: Tensor, generator: Generator) -> Network:
    layers: list[Layer] = []
    for number, (channels, geometry) in enumerate(LAYERS):
        n_inputs = geometry.get("size", 3) ** 2 * (LAYERS[number - 1][0] if number else 3)
        bias = like.new_zeros(channels * geometry.get("grow", 1) ** 2)
        spread = (0.1 if number == len(LAYERS) - 1 else 1) / math.sqrt(n_inputs)
        weight = like.new_empty(n_inputs, len(bias)).normal_(0, spread, generator=generator)
        activation = "linear" if "grow" in geometry or number == 0 else "relu"
        layers.append(Convolution.of(weight, bias, activation, **geometry))
    return Network(layers, len(layers) // 2)


def opponents(like: Tensor, n_bands: int) -> Tensor:
    """Return the filters from grey, or red, green and blue, to the network's three channels.

    They are orthonormal, so they leave white noise as it is. A grey picture has no colour.
    """
    mixes = [[1, 1, 1], [1, 0, -1], [1, -2, 1]] if n_bands == 3 else [[1], [0], [0]]
    return torch.nn.functional.normalize(like.new_tensor(mixes), dim=1)[..., None, None]


def detail(pictures: Tensor) -> Tensor:
    means = pictures
    for window in [1, SURROUND], [SURROUND, 1]:
        means = avg_pool2d(means, window, 1, [side // 2 for side in window], False, False)
    return pictures - means


def _noise_for(pictures: Tensor, generator: Generator | None) -> Tensor:
    """A channel of NaN is one that a grey picture lacks, and gets none."""
    if generator is None:
        return torch.zeros_like(pictures)
    noise = standard_normal(pictures.permute(0, 2, 3, 1), generator).permute(0, 3, 1, 2)
    return noise.mul_(known_cells(pictures[..., :1, :1]))


@dataclass
class AddingNoise(Feed):
    """For clean pictures: each gets noise of a deviation between these."""

    least: float = 0.0
    most: float = 0.0

    def __call__(self, rows: Examples, generator: Generator | None) -> Examples:
        clean, noise = rows.inputs.nan_to_num(0), _noise_for(rows.inputs, generator)
        deviations = clean.new_full((len(clean), 1, 1, 1), self.most)
        if generator:
            deviations.uniform_(self.least, self.most, generator=generator)
        return Examples(detail(clean.div_(deviations).add_(noise)), noise)


class Recorrupting(Feed):
    """For pictures y with noise of variance 1 (Pang and others, 2021).

    With more noise z, ``y + share · z`` and ``y − z / share`` have independent noise. So learning
    the second from the first has the optimum of learning the clean picture.
    """

    #: Less keeps nearer to the true level, and makes the targets noisier.
    share = 0.5

    def __call__(self, rows: Examples, generator: Generator | None) -> Examples:
        noise, share = _noise_for(rows.inputs, generator), self.share
        noisier = rows.inputs.nan_to_num(0).add_(noise, alpha=share)
        deviation = math.hypot(1, share)
        return Examples(detail(noisier.div_(deviation)), noise.mul_(deviation / share))
