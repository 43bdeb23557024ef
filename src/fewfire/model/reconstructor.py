"""An autoencoder or a stack: reconstructions, errors and measures of quality."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor

from fewfire.data.layout import Layout, intake
from fewfire.data.moments import has_gaps
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.machine import hardware
from fewfire.model.inference import Inference
from fewfire.model.metrics import Metrics, measured
from fewfire.model.model import Fitted, Model
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import Examples, Feed
from fewfire.network.initial import random_autoencoder
from fewfire.network.network import Network
from fewfire.network.sparse.code import Signal, SparseCode, dense
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.network.terms import Block
from fewfire.spec import Spec


class Reconstructor(Model):
    @classmethod
    def of(cls, fitted: Fitted) -> Reconstructor:
        model = fitted.as_model()
        if not isinstance(model, cls):
            raise FewfireError(f"This is for autoencoders and stacks, not {model.settings.kind}.")
        return model

    @classmethod
    def random_network(cls, spec: Spec, generator: Generator) -> Network:
        like, rule = spec.like, SELECTIONS.get(spec.sparsity or "")
        selection = rule(spec.k, like.new_zeros(spec.hidden[-1])) if rule else None
        widths, units = [spec.widths[0], *spec.hidden], ACTIVATIONS[spec.activation]
        return random_autoencoder(widths, units, selection, like, generator)

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        code = self.code_formula(x)
        return {"code": code, "reconstruction": self.rows_formula(code)}

    def rows_formula(self, code: Tensor) -> Tensor:
        scaled = self.loss.predict(self.network.formula(code, self.network.depth))
        return self.schema.scaling.decoder(self.network.like.double())(scaled)

    def decode(self, codes: Any) -> Any:
        codes = intake(codes)
        if codes.shape[1:] != (self.n_units,):
            raise FewfireError(
                f"The codes have {codes.shape[-1]} columns, but the model has "
                f"{self.n_units} code units."
            )
        job = self.inference_on(Layout((self.n_units,)).matrix(codes))
        decode = self.schema.scaling.decoder(job.network.like)

        def restored(code: Signal) -> Tensor:
            if has_gaps(code.values if isinstance(code, SparseCode) else code):
                raise FewfireError("The codes contain NaN.")
            return decode(self._decoded(job, code))

        return self.schema.layout.rows(job.map(restored, job.given_codes()))

    def reconstruct(self, X: Any) -> Any:
        job = self.inference(X := self.schema.layout.intake(X))
        decode = self.schema.scaling.decoder(job.network.like)
        rows = job.map(lambda rows: decode(self._decoded(job, job.code(rows))))
        return self.schema.layout.like(X, rows)

    def corrupt(self, X: Any, seed: int) -> Any:
        job, scaling = self.inference(X := self.schema.layout.intake(X)), self.schema.scaling
        like = job.network.like
        generator = Generator(like.device).manual_seed(seed)
        noise, decode = self.noise(like), scaling.decoder(like, is_output=False)

        def corrupted(rows: Tensor) -> Tensor:
            filled = job.filled(rows)
            noisy = noise.corrupt(filled, generator) if noise else filled.clone()
            gaps = rows[:, : scaling.n_numbers].isnan()
            noisy[:, : scaling.n_numbers].masked_fill_(gaps, torch.nan)
            return decode(noisy)

        return self.schema.layout.like(X, job.map(corrupted))

    def errors(self, X: Any, per_feature: bool = False) -> Array:
        if per_feature:
            return self.schema.layout.by_column(self.cell_errors(X))
        return self.cell_errors(X, _row_means)

    def cell_errors(self, X: Any, then: Callable[[Tensor], Tensor] = Tensor.detach) -> Array:
        """Return a function of the squared errors in the matrix's columns."""
        job, squared = self.inference(X), self.schema.scaling.cell_errors
        return job.map(lambda rows: then(squared(self._decoded(job, job.code(rows)).sub_(rows))))

    def objective_on(self, X: Any) -> float:
        """Return J without noise. Each pass that it makes reads the rows afresh."""
        job = self.inference(X)
        network = job.network.tied() if self.spec.tied else job.network
        fill = as_tensor(self.schema.scaling.mean).to(network.like)
        objective = replace(self.objective(network), feed=Feed(None, fill))

        class Blocks:
            def __iter__(self) -> Iterator[Block]:
                for rows in job.blocks():
                    has_gaps(rows)
                    yield objective.block(Examples(rows, rows))

        with hardware.computing_on(network.device):
            return float(objective.evaluate(Blocks(), job.n_rows, gradient=False).objective)

    def metrics(self, X: Any) -> Metrics:
        job = self.inference(X)
        return measured(
            job, job.each(lambda rows: (code := job.code(rows), self._decoded(job, code), rows))
        )

    @property
    def directions(self) -> Array:
        """If the decoder bends, they are what each unit adds to a code of zeros."""
        network, scaling = self.network, self.schema.scaling
        is_straight = self.spec.output == "linear" and not (
            scaling.knee.any() or scaling.category_sizes
        )
        if is_straight and len(network.layers) == network.depth + 1:
            return (network.layers[-1].weight * as_tensor(scaling.spread).to(network.like)).numpy()
        codes = torch.eye(self.n_units + 1, self.n_units).to(network.like)
        rows = self.loss.predict(dense(network.run(codes, network.depth)))
        numbers = slice(scaling.n_numbers)
        rows[:, numbers] = scaling.decoder(rows, is_output=False)(rows)[:, numbers]
        return (rows[:-1] - rows[-1]).numpy()

    def _decoded(self, job: Inference, code: Signal) -> Tensor:
        return self.loss.predict(dense(job.network.run(code, job.network.depth)))


def _row_means(errors: Tensor) -> Tensor:
    means = errors.mean(1)
    return errors.nanmean(1).nan_to_num_(0, torch.inf) if means.isnan().any() else means
