"""A detector of defects: it judges a picture by its oddest patches, wherever they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from fewfire.data import levels
from fewfire.data.pictures import pictures_of, require_room, with_bands
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.model.detector import Detector, Findings

#: A picture's score is the mean of this order of its oddness: nearly the greatest, but steadier.
ORDER = 12
#: Patches are scored about this many values at a time.
BATCH_VALUES = 2**22


class Inspector(Detector):
    """The schema and the formula are those of a patch.

    ``pictures`` has the training pictures' ``shape`` and ``type``, and ``calm``: a `roughness` that
    hardly any of their patches had less than.
    """

    takes_any_size = True

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        raise FewfireError("A detector of patches cannot be exported.")

    def facts(self) -> dict[str, str]:
        return {
            "Input": "pictures of any size",
            "Patches": " × ".join(map(str, self.schema.layout.shape)),
            "Outliers": f"pictures that score over {-self.threshold:.4g}",
        }

    def pictures_in(self, X: Any) -> Any:
        return pictures_of(X, self.pictures["shape"])

    def score_samples(self, X: Any) -> Array:
        return -np.array([score_of(self.oddness(picture)) for picture in self.pictures_in(X)])

    def explain(self, X: Any) -> Any:
        maps = list(self.heat_maps(X))
        return np.stack(maps) if len({it.shape for it in maps}) == 1 else maps

    def findings(self, X: Any) -> Findings:
        raise FewfireError(
            "A detector of patches expects no values and lists no incidents. See explain."
        )

    def heat_maps(self, X: Any) -> Iterator[Array]:
        for picture in self.pictures_in(X):
            oddness = self.oddness(picture)
            heat = (spread(oddness, picture.shape).astype(float) / oddness.max()) ** ORDER
            yield heat * (score_of(oddness) / heat.sum())

    def oddness(self, picture: Array) -> Array:
        """Return the scores of patches that overlap by half, each averaged with its neighbours'."""
        size, _, n_bands = self.schema.layout.shape
        require_room(picture.shape, size)
        if picture.dtype.name != self.pictures["type"]:
            whole = levels.of_type(np.empty(0, self.pictures["type"]))
            picture = levels.in_units(picture, whole or levels.of_training(self.schema.scaling))
        windows = sliding_window_view(with_bands(picture, n_bands), (size, size, n_bands))[:, :, 0]
        rows, columns = (
            np.linspace(0, n - 1, -(-(n - 1) // max(1, size // 2)) + 1).round().astype(int)
            for n in windows.shape[:2]
        )
        n_strips = min(len(rows), len(rows) * len(columns) * self.schema.width // BATCH_VALUES + 1)
        strips = (windows[np.ix_(some, columns)] for some in np.array_split(rows, n_strips))
        scores = [self._judged(it.reshape(-1, size, size, n_bands)) for it in strips]
        logs = as_tensor(np.concatenate(scores)).float().log().view(1, len(rows), len(columns))
        return avg_pool2d(pad_edges(logs), 3, 1)[0].exp().numpy()

    def _judged(self, patches: Array) -> Array:
        """A blank or blurred patch is at the centre of a texture's, where none is found odd."""
        scores, calm = -self.scores(patches.reshape(len(patches), -1)), self.pictures["calm"]
        return np.fmax(scores, (calm / (roughness(patches) + calm / 4 + 1e-30)) ** 2)


def roughness(patches: Array) -> Array:
    """Return the typical step between adjacent pixels of each patch."""
    values = as_tensor(patches).float()
    down, across = (values.diff(dim=axis).square_().flatten(1).mean(1) for axis in (1, 2))
    return (down + across).sqrt().numpy()


def pad_edges(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(values, [1] * 4, "replicate")


def score_of(oddness: Array) -> float:
    most = float(oddness.max())
    return most * float(np.mean((oddness / most) ** ORDER, dtype=float) ** (1 / ORDER))


def spread(oddness: Array, shape: tuple[int, ...]) -> Array:
    """Return the oddness of each pixel. The outermost patches' centres are a step inside."""
    padded = pad_edges(as_tensor(oddness)[None])[None]
    return interpolate(padded, shape[:2], mode="bilinear", align_corners=True)[0, 0].numpy()
