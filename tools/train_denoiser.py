"""Make the weights that ImageDenoiser starts from: python tools/train_denoiser.py.

They are learnt from synthetic scenes and from those of scikit-image's photographs that are in the
public domain or under CC0. No benchmark tests on these.
"""

import numpy as np
import safetensors.torch
import scenes
import skimage.data
import torch

from fewfire.network.unet import AddingNoise
from fewfire.settings import ImageDenoiserSettings
from fewfire.training import denoiser

#: How often each is drawn. Bare textures would otherwise crowd out the photographs.
PHOTOGRAPHS = {
    **{"astronaut": 4, "camera": 4, "chelsea": 3, "coffee": 3, "rocket": 2, "coins": 1},
    **{"brick": 1, "grass": 1, "gravel": 1, "text": 1},
}
SIDE, N_SCENES, N_PIECES = 160, 1800, 900
#: The steps, squares to a step, and rate of each round. Each has new pictures.
ROUNDS = [(17_000, 12, 2.5e-3), (26_000, 16, 2e-3)]


def material(rng):
    """Return pictures as the network takes them. Most are grey, which is the harder case."""
    photos = [getattr(skimage.data, name)() / np.float32(255) for name in PHOTOGRAPHS]
    photos = [
        it for it, count in zip(photos, PHOTOGRAPHS.values(), strict=True) for _ in range(count)
    ]
    textures = scenes.surfaces(photos, SIDE, rng)
    pictures = [scenes.scene(photos, textures, SIDE, rng) for _ in range(N_SCENES)]
    pictures += [
        scenes.varied(photos[i], SIDE, rng) for i in rng.integers(len(photos), size=N_PIECES)
    ]
    for picture in pictures:
        picture = picture.clip(0, 1) ** np.exp(rng.normal(0, 0.25)) * rng.uniform(0.7, 1.2)
        picture = picture * rng.choice([1, -1], p=[0.8, 0.2])
        grey = picture.mean(2, keepdims=True)
        colour = grey + (picture[..., rng.permutation(picture.shape[2])] - grey) * rng.uniform(
            0.3, 1.2
        )
        for bands in [grey, colour][: 1 + (picture.shape[2] == 3 and rng.random() < 0.7)]:
            yield denoiser.channels_of(torch.tensor(bands).permute(2, 0, 1)[None])


if __name__ == "__main__":
    model = denoiser.untrained(ImageDenoiserSettings(random_state=0, verbose=True))
    feed = AddingNoise(least=2 / 255, most=denoiser.LEVELS[1])
    for seed, (steps, batch, rate) in enumerate(ROUNDS):
        pictures = list(material(np.random.default_rng(seed)))
        model = denoiser.trained(model, pictures, feed, steps, rate, batch=batch)
    weights = {str(i): it.half() for i, it in enumerate(model.network.parameters)}
    safetensors.torch.save_file(weights, str(denoiser.WEIGHTS))
