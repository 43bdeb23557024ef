"""Estimators of pictures of any size."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from torch import nn

from fewfire import images, settings
from fewfire.data.pictures import pictures_of
from fewfire.estimators.base import Estimator, fitted, parts
from fewfire.interchange.modules import module_of
from fewfire.io.atomic import PathLike
from fewfire.io.matrices import Array
from fewfire.io.pictures.pages import Pages
from fewfire.model.denoiser import described
from fewfire.training import denoiser, pooler


class OfPictures(Estimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.sparse = False
        tags.input_tags.three_d_array = True
        return tags

    def to_torch(self) -> nn.Module:
        """Return a module that does the same to a batch of pictures, as the ONNX export does."""
        return module_of(self.as_model())


@settings.documented
class ImageDenoiser(settings.ImageDenoiserSettings, OfPictures):
    """Take the noise out of pictures, with no need of clean ones or of the noise's level.

    A convolutional network starts from weights that come with fewfire, and goes on to learn from
    your pictures. `fewfire.images.denoise` applies it to one picture, and `transform` to several.

    {parameters}

    Attributes
    ----------
    noise_ : str
        The noise of a typical training picture, in words.
    noise_level_ : float
        Its deviation at the mean brightness, in the pictures' units.

    Examples
    --------
    >>> import fewfire as ff, numpy as np
    >>> from sklearn.datasets import load_sample_image
    >>> clean = load_sample_image("flower.jpg")[100:228, 200:328] / 255
    >>> noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    >>> model = ff.ImageDenoiser(random_state=0).fit([noisy])
    >>> round(model.noise_level_, 2), float((ff.images.denoise(model, noisy) - clean).std()) < 0.04
    (0.1, True)
    """

    noise_ = property(lambda self: described(self.as_model().grains))

    def as_model(self) -> Any:
        """``views`` may be changed after fitting."""
        model = super().as_model()
        is_same = model.settings.views == self.views
        return model if is_same else model.with_settings(replace(model.settings, views=self.views))

    @property
    def noise_level_(self) -> float:
        return float(np.mean([grain.variance for grain in self.as_model().grains]) ** 0.5)

    def fit(self, X: Any, y: Any = None, *, checkpoint: PathLike | None = None) -> Self:
        """Learn from a list of pictures of any sizes, a stack of them, or one picture."""
        pictures = pictures_of([X] if _is_one(X) else X)

        def opened(number: int) -> list[Pages]:
            return [Pages.of(pictures[number])]

        return self._fit(lambda s, keep: denoiser.fit(s, len(pictures), opened, checkpoint, keep))

    def transform(self, X: Any) -> Any:
        """Return the restored pictures, in the form of ``X``."""
        if _is_one(X):
            return images.denoise(self, X)
        restored = [images.denoise(self, picture) for picture in X]
        return np.stack(restored) if isinstance(X, np.ndarray) else restored

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Learn from noisy pictures, and return them restored."""
        return self.fit(X).transform(X)


def _is_one(X: Any) -> bool:
    shape: Any = getattr(X, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


@settings.documented
class PatchFeatures(
    settings.PatchSettings, ClassNamePrefixFeaturesOutMixin, TransformerMixin, OfPictures
):
    """Describe whole pictures by the codes of their patches, averaged over a few regions.

    Patches are normalised and whitened, and a sparse autoencoder learns them. Its filters are then
    applied at every position. A picture's brightness and contrast make no difference.

    {parameters}

    Attributes
    ----------
    components_ : ndarray
        The filters, units × a patch's values, with the whitening included.
    encoder_ : Autoencoder
        The autoencoder of the whitened patches.

    Examples
    --------
    >>> import fewfire as ff
    >>> from sklearn.datasets import load_sample_images
    >>> photographs = load_sample_images().images
    >>> ff.PatchFeatures(hidden=32, random_state=0).fit_transform(photographs).shape
    (2, 128)
    """

    _n_features_out = fitted("n_units")
    encoder_ = property(lambda self: parts(self)[0])
    components_ = property(lambda self: self.coefs_[0].T)

    def fit(self, X: Any, y: Any = None, *, checkpoint: PathLike | None = None) -> Self:
        """Learn from a stack of pictures, or a list of any sizes; ``y`` is ignored."""
        return self._fit(lambda s, keep: pooler.fit(s, X, checkpoint, keep))

    def transform(self, X: Any) -> Array:
        """Return pictures × (pools · pools · units): all units of the top left pool come first."""
        return self.as_model().encode(X)
