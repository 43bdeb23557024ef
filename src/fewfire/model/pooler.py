"""Features of whole pictures, from an autoencoder of their patches."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewfire.data.pictures import pictures_of, require_room, with_bands
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.machine import hardware
from fewfire.model.model import Model
from fewfire.network.pooling import Pooling

#: Pictures of one shape are encoded together, up to this many values.
BATCH_VALUES = 2**21


class Pooler(Model):
    """The schema is that of a patch, and the one part is the autoencoder of whitened patches."""

    takes_any_size = True

    @property
    def layer(self) -> Pooling:
        layer = self.network.layers[0]
        assert isinstance(layer, Pooling)
        return layer

    @property
    def input_shape(self) -> list[Any]:
        return [self.layer.widths[0]]

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        return {"code": self.network.formula(x)}

    def facts(self) -> dict[str, str]:
        layer = self.layer
        return {
            "Input": "pictures of any size",
            "Scaling": "each patch to mean 0 and variance 1, then whitened",
            "Patches": " × ".join(map(str, self.schema.layout.shape)),
            "Features": f"{self.n_units:,}: {len(layer.bias):,} {layer.activation.name} units, "
            f"each in {layer.pools} × {layer.pools} pools",
        }

    def encode(self, X: Any, depth: int | None = None) -> Array:
        pictures, done = pictures_of(X, self.layer.shape), 0
        work = len(pictures) * self.layer.widths[0] * self.layer.matrix.numel()
        network = self.network_on(self.device_for(hardware.CPU, work), torch.float32)
        layer: Any = network.layers[0]
        codes = np.empty((len(pictures), self.n_units), np.float32)
        for batch in _batches(pictures):
            require_room(batch.shape[1:], layer.size)
            rows = centred(with_bands(batch, layer.n_bands))
            shape = (*batch.shape[1:3], layer.n_bands)
            with hardware.computing_on(network.device):
                codes[done : done + len(rows)] = layer.features(rows.to(network.like), shape).cpu()
            done += len(rows)
        return codes


def centred(pictures: Array) -> Tensor:
    """Return flat float32 rows. The offset and the unit go first, since they may not fit in it."""
    rows = as_tensor(pictures.reshape(len(pictures), -1))
    if not rows.is_floating_point():
        return rows.float()
    if not rows.isfinite().all():
        raise FewfireError("The pictures contain NaN or infinity.")
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32)) - rows[:, :1]
    return rows.div_(rows.abs().amax(1, True).clamp_(min=1e-37)).float()


def _batches(pictures: Sequence[Array]) -> Iterator[Array]:
    for shape, alike in groupby(pictures, np.shape):
        while batch := list(islice(alike, BATCH_VALUES // int(np.prod(shape)) + 1)):
            yield np.stack(batch)
