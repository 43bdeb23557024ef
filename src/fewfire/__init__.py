"""Features from unlabelled data, with sparse, denoising and stacked autoencoders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fewfire.errors import FewfireError, FewfireWarning

if TYPE_CHECKING:
    from fewfire import files, images, lm, plot, report, ufldl
    from fewfire.estimators.autoencoder import (
        Autoencoder,
        DenoisingAutoencoder,
        SparseAutoencoder,
    )
    from fewfire.estimators.base import load
    from fewfire.estimators.classifier import AutoencoderClassifier
    from fewfire.estimators.detector import AutoencoderDetector
    from fewfire.estimators.imputer import AutoencoderImputer
    from fewfire.estimators.pictures import ImageDenoiser, PatchFeatures
    from fewfire.estimators.stacked import StackedAutoencoder
    from fewfire.estimators.transcoder import Transcoder
    from fewfire.interchange import export
    from fewfire.io.reading import read

__version__ = "0.2.0"

__all__ = [
    "Autoencoder",
    "AutoencoderClassifier",
    "AutoencoderDetector",
    "AutoencoderImputer",
    "DenoisingAutoencoder",
    "FewfireError",
    "FewfireWarning",
    "ImageDenoiser",
    "PatchFeatures",
    "SparseAutoencoder",
    "StackedAutoencoder",
    "Transcoder",
    "export",
    "files",
    "images",
    "lm",
    "load",
    "plot",
    "read",
    "report",
    "ufldl",
]

# Names are imported on first use, so that `fewfire --help` does not wait for torch.
_HOMES = {
    "Autoencoder": "estimators.autoencoder",
    "DenoisingAutoencoder": "estimators.autoencoder",
    "SparseAutoencoder": "estimators.autoencoder",
    "StackedAutoencoder": "estimators.stacked",
    "AutoencoderClassifier": "estimators.classifier",
    "AutoencoderDetector": "estimators.detector",
    "AutoencoderImputer": "estimators.imputer",
    "ImageDenoiser": "estimators.pictures",
    "PatchFeatures": "estimators.pictures",
    "Transcoder": "estimators.transcoder",
    "export": "interchange",
    "load": "estimators.base",
    "read": "io.reading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"fewfire.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"fewfire.{name}")
    raise AttributeError(f"module 'fewfire' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
