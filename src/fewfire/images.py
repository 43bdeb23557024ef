"""Patches of photographs: sampling, normalising, whitening, and denoising a whole picture."""

import math
from collections.abc import Callable, Iterable, Sized
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewfire.data import levels
from fewfire.data.pictures import patches_of, require_room, square_shape
from fewfire.data.whitening import whitening
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.io.pictures.pages import Pages
from fewfire.model.denoiser import Denoiser
from fewfire.model.model import Fitted, Model
from fewfire.model.reconstructor import Reconstructor
from fewfire.network.pooling import is_planar
from fewfire.training.resolve import randomness

#: `denoise` holds about this many patch values at a time.
BAND_VALUES = 4_000_000


def sample_patches(
    images: Iterable[Array] | Array, size: int, count: int, random_state: Any = None
) -> Array:
    """Return ``count`` random patches, size × size (× 3 if any image has colour).

    ``images`` is a list or a stack of images, or one grey image. Each gives an equal share.
    Integers are mapped to [0, 1], and floats keep their values.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> sample_patches(load_sample_images().images, 8, 100).shape
    (100, 8, 8, 3)
    """
    if isinstance(images, np.ndarray) and (images.ndim == 2 or images.shape[2:] in ((3,), (4,))):
        images = [images]
    images = images if isinstance(images, Sized) else list(images)
    n_images, random, parts = len(images), randomness(random_state), []
    if not n_images or count < 1 or size < 1:
        raise FewfireError(
            "Sampling patches needs at least one image, and a size and count from 1."
        )
    shares = random.permutation(np.diff(np.arange(n_images + 1) * count // n_images))
    for image, share in zip(images, shares, strict=True):
        patches = patches_of(image := np.asarray(image), size, share, random)
        patches = patches if image.ndim == 2 else patches[..., :3]
        if image.dtype.kind in "iu":
            patches = levels.of_picture(image).mapped(patches, levels.UNIT).clip(0, 1)
        parts.append(patches.astype(np.float32))
    if any(part.ndim == 4 for part in parts):
        parts = [part if part.ndim == 4 else np.stack([part] * 3, -1) for part in parts]
    return random.permutation(np.concatenate(parts))


def vary_patches(patches: Array, random_state: Any = None) -> Array:
    """Turn, flip, invert, recolour and dim square patches in [0, 1] at random.

    A denoiser that is trained on the result does better on pictures unlike its own.
    """
    random, n = randomness(random_state), len(patches)
    varied = np.array(patches, np.float32)
    for some in random.rand(3, n) < 0.5:
        varied[some] = np.rot90(varied[some], axes=(1, 2))
    some = random.rand(n) < 0.5
    varied[some] = varied[some].swapaxes(1, 2)
    if varied.ndim == 4:
        varied = np.take_along_axis(varied, random.rand(n, 1, 1, 3).argsort(), 3)
    values = varied.reshape(n, -1)
    values *= random.choice([-1, 1], (n, 1)) * random.uniform(0.5, 1, (n, 1))
    values -= values.min(1, keepdims=True)
    values += random.rand(n, 1) * (1 - values.max(1, keepdims=True))
    return values.clip(0, 1).reshape(varied.shape)


def normalize_patches(patches: Array) -> Array:
    """Remove each patch's mean, clip at 3 standard deviations, and map to [0.1, 0.9]."""
    centred = patches - patches.mean(tuple(range(1, patches.ndim)), keepdims=True)
    limit = 3 * centred.std()
    return 0.5 + 0.4 * np.clip(centred / limit, -1, 1) if limit else centred + 0.5


def whiten(
    patches: Array, method: Literal["zca", "pca"] = "zca", epsilon: float | None = None
) -> Array:
    """Decorrelate the values of patches, and give all but the faintest components variance 1.

    "pca" returns rows of principal components, strongest first. "zca" rotates them back, so that
    the result has the shape of the patches and still looks like them. ``epsilon`` is added to each
    component's variance, so that the faintest, which are mostly noise, are not blown up. By default
    it follows the data, as in ``PatchFeatures``.
    """
    if method not in ("zca", "pca"):
        raise FewfireError(f"method must be 'zca' or 'pca', not {method!r}.")
    rows = as_tensor(patches.reshape(len(patches), -1)).double()
    forward, back = whitening(centred := rows - rows.mean(0), epsilon)
    components = centred @ forward
    white = (components if method == "pca" else (components @ back).view(patches.shape)).numpy()
    return white.astype(np.result_type(patches.dtype, np.float32))


def picture_shape(model: Model) -> tuple[int, ...] | None:
    """Return the shape of the pictures that a model was trained on, if they can be told."""
    layout = model.schema.layout
    if layout.image_shape or layout.columns:
        shape = layout.image_shape or ()
        return tuple(shape) if len(shape) == 2 or shape[2:] in ((1,), (3,)) else None
    return square_shape(layout.n_features)


def denoise(model: Fitted, image: Array, stride: int | None = None) -> Array:
    """Restore an image of any size. The result has its shape and type, and its transparency.

    ``model`` is an ``ImageDenoiser``, or an autoencoder of patches. The latter gives the mean of
    the reconstructions of patches that start every ``stride`` pixels: by default, a quarter patch.
    A grey one restores each colour on its own.
    """
    require_room((image := np.asarray(image)).shape, 1)
    if is_planar(image.shape) and image.shape[2] > 16:
        return np.moveaxis(denoise(model, np.moveaxis(image, 0, 2), stride), 2, 0)
    restored = Pages.of(image).mapped(lambda bands: denoiser(model.as_model(), bands, stride))
    return restored.values.reshape(image.shape)


def denoiser(model: Model, pages: Array, stride: int | None = None) -> Callable[[Array], Array]:
    """Return the function that restores each of these grey or colour pictures."""
    if isinstance(model, Denoiser):
        return model.denoiser(pages)
    return _by_patches(Reconstructor.of(model), pages, stride)


def _by_patches(model: Reconstructor, pages: Array, stride: int | None) -> Callable[[Array], Array]:
    if (shape := picture_shape(model)) is None:
        raise FewfireError("The model was not trained on pictures or patches of them.")
    spec, scaling = model.spec, model.schema.scaling
    trained = levels.of_training(scaling)
    if pages.shape[1:3] == shape[:2]:
        own = levels.as_trained(pages, trained)
    else:
        noise = spec.noise_level * float(scaling.spread.mean()) * (spec.noise == "gaussian")
        own = levels.for_patches(pages, trained, noise / trained.span)

    def restore(patches: Array) -> Array:
        return trained.mapped(model.reconstruct(own.mapped(patches, trained)), own)

    def denoised(image: Array) -> Array:
        if image.ndim == 3 and math.prod(shape[2:]) == 1:
            return np.dstack([denoised(image[..., band]) for band in range(3)])
        return _restored(restore, image, shape, stride)

    return denoised


def _restored(
    restore: Callable[[Array], Array], image: Array, shape: tuple[int, ...], stride: int | None
) -> Array:
    # An image of the very size that the model knows is one example, not a field of patches.
    stride = stride or (
        min(shape[:2]) if image.shape[:2] == shape[:2] else max(1, min(shape[:2]) // 4)
    )
    if not 1 <= stride <= min(shape[:2]):
        raise FewfireError(f"stride must be from 1 to the patches' size, not {stride}.")
    restored = np.empty_like(image)
    side = max(4 * max(shape[:2]), int(stride * math.sqrt(BAND_VALUES / math.prod(shape))))
    side -= side % stride
    for top in range(0, image.shape[0], side):
        for left in range(0, image.shape[1], side):
            rows, columns = (
                np.arange(start, min(start + side, n))
                for start, n in zip((top, left), image.shape, strict=False)
            )
            tile = _restore_tile(restore, image, rows, columns, shape, stride)
            restored[top : top + side, left : left + side] = tile
    return restored


def _restore_tile(
    restore: Callable[[Array], Array],
    image: Array,
    rows: Array,
    columns: Array,
    shape: tuple[int, ...],
    stride: int,
) -> Array:
    """Restore part of an image from every patch that touches it, mirroring at the borders."""
    (height, width), channels = shape[:2], math.prod(shape[2:])
    above, before = ((n - 1) // stride * stride for n in (height, width))
    spans = [
        _mirrored(np.arange(span[0] - lead, span[-1] + size), n)
        for span, lead, size, n in zip(
            (rows, columns), (above, before), shape, image.shape, strict=False
        )
    ]
    tile = image[np.ix_(*spans)].reshape(len(spans[0]), len(spans[1]), -1)
    tile = np.broadcast_to(tile, (*tile.shape[:2], channels))
    patches = sliding_window_view(tile, (height, width, channels))[::stride, ::stride, 0]
    flat = patches.reshape(-1, height * width * channels)
    pieces = restore(flat).reshape(patches.shape)
    total, weight = np.zeros(tile.shape, pieces.dtype), np.zeros((*tile.shape[:2], 1), pieces.dtype)
    # A patch knows least about the pixels at its edge.
    trust = np.outer(np.hanning(height + 4)[2:-2], np.hanning(width + 4)[2:-2]).tolist()
    for y in range(height):
        for x in range(width):
            cells = (
                slice(y, y + stride * len(pieces), stride),
                slice(x, x + stride * len(pieces[0]), stride),
            )
            total[cells] += trust[y][x] * pieces[:, :, y, x]
            weight[cells] += trust[y][x]
    inside = slice(above, above + len(rows)), slice(before, before + len(columns))
    mean = total[inside] / weight[inside]
    mean = mean.mean(2) if image.ndim == 2 else mean
    return levels.typed(mean, image.dtype)


def _mirrored(positions: Array, n: int) -> Array:
    folded = positions % max(2 * n - 2, 1)
    return np.minimum(folded, max(2 * n - 2, 1) - folded)
