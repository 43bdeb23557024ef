"""A sparse code of one set of rows, from which another is predicted."""

from typing import Any

import numpy as np
from torch import Generator, Tensor

from fewfire.data.scaling import Scaling
from fewfire.data.targets import targets_for
from fewfire.io.matrices import Array, as_tensor
from fewfire.model.inference import Inference
from fewfire.model.metrics import Metrics, measured
from fewfire.model.model import Model
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import fill_gaps
from fewfire.network.initial import random_autoencoder, random_layer
from fewfire.network.layers import layer_of
from fewfire.network.losses import Loss, Squared
from fewfire.network.network import Network
from fewfire.network.sparse.code import Signal, dense
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.settings import TranscoderSettings
from fewfire.spec import Spec


class Transcoder(Model):
    """``y = code(x) @ atoms + bias + x @ skip``; the last is the network's ``bypass``, if any."""

    @classmethod
    def random_network(cls, spec: Spec, generator: Generator) -> Network:
        (n_inputs, n_units, n_outputs), like, linear = spec.widths, spec.like, ACTIVATIONS["linear"]
        rule = SELECTIONS[str(spec.sparsity)](spec.k, like.new_zeros(n_units))
        encoder = random_autoencoder([n_inputs, n_units], linear, rule, like, generator).layers[0]
        skip = layer_of(like.new_zeros(n_inputs, n_outputs), like.new_zeros(n_outputs), "linear")
        assert isinstance(spec.settings, TranscoderSettings)
        layers = [encoder, random_layer(n_units, n_outputs, linear, like, generator)]
        return Network(layers, 1, skip if spec.settings.skip else None)

    @property
    def loss(self) -> Loss:
        return Squared(ACTIVATIONS["linear"])

    @property
    def scaling_of_targets(self) -> Scaling:
        assert self.schema.targets
        return self.schema.targets.scaling

    @property
    def directions(self) -> Array:
        atoms = self.network.layers[-1].weight
        return (atoms * as_tensor(self.scaling_of_targets.spread).to(atoms)).numpy()

    @property
    def skip(self) -> Array | None:
        if self.network.bypass is None:
            return None
        weight, scaling = self.network.bypass.weight.numpy(), self.schema.scaling
        spread = np.pad(scaling.spread, (0, scaling.width - scaling.n_numbers), constant_values=1)
        return (weight * self.scaling_of_targets.spread / spread[:, None]).astype(weight.dtype)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        network = self.network
        filled = fill_gaps(self.scaled(x), as_tensor(self.schema.scaling.mean))
        scaled = network.formula(code := network.formula(filled, 0, 1), 1)
        scaled = scaled + network.bypass.formula(filled) if network.bypass else scaled
        decode = self.scaling_of_targets.decoder(network.like.double())
        return {"code": code, "prediction": decode(scaled)}

    def predict(self, X: Any) -> Array:
        job = self.inference(X := self.schema.layout.intake(X))
        decode = self.scaling_of_targets.decoder(job.network.like)
        rows = job.map(lambda rows: decode(_predicted(job, rows)[1]))
        assert self.schema.targets
        return rows.reshape(*self.schema.layout.leading(X), *self.schema.targets.layout.shape)

    def metrics(self, X: Any, Y: Any = None) -> Metrics:
        job, scaling = self.inference(X), self.scaling_of_targets
        assert self.schema.targets
        matrix = targets_for(X, Y, self.schema.layout, self.schema.targets.layout)[1]
        wanted = Inference(
            job.network, matrix, scaling, scaling.encoder(job.network.like), job.widest
        )
        blocks = zip(job.each(lambda rows: _predicted(job, rows)), wanted.blocks(), strict=True)
        return measured(wanted, ((code, rows, targets) for (code, rows), targets in blocks))


def _predicted(job: Inference, rows: Tensor) -> tuple[Signal, Tensor]:
    network, rows = job.network, job.filled(rows)
    outputs = dense(network.run(code := network.run(rows, 0, 1), 1))
    return code, outputs.add_(dense(network.bypass.forward(rows))) if network.bypass else outputs
