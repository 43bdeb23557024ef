"""An autoencoder or a stack: reconstructions, errors and measures of quality."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Generator, Tensor

from fewfire.data.layout import Layout, intake
from fewfire.data.moments import Moments, has_gaps
from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, as_tensor
from fewfire.machine import hardware
from fewfire.machine.ranks import Ranks
from fewfire.model.inference import Inference
from fewfire.model.model import Fitted, Model
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import Examples, Feed
from fewfire.network.initial import random_autoencoder
from fewfire.network.network import Network
from fewfire.network.sparse.code import Signal, SparseCode, dense
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.network.terms import Block
from fewfire.spec import Spec


@dataclass
class Metrics:
    """A model's quality on some rows, in scaled units.

    A unit fires when it is above 0; a sigmoid or tanh unit, when it is more than half on.
    """

    explained_variance: float
    mean_squared_error: float
    #: The mean number of units that fire on a row.
    active_units: float
    #: The share of units that fire on no row.
    dead_share: float
    #: For each unit, the share of rows on which it fires.
    firing_frequencies: Array = field(repr=False)
    #: For each unit, its mean activation; tanh units are measured from 0 (off) to 1.
    mean_activations: Array = field(repr=False)


class Reconstructor(Model):
    @classmethod
    def of(cls, fitted: Fitted) -> "Reconstructor":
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
        job = self.inference(X)

        def errors(rows: Tensor) -> Tensor:
            cells = self.schema.scaling.cell_errors(self._decoded(job, job.code(rows)).sub_(rows))
            return cells if per_feature else _row_means(cells)

        return self.schema.layout.by_column(job.map(errors)) if per_feature else job.map(errors)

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
        off, on = self.network.code_layer.activation.bounds or (0.0, 0.0)
        totals: list[Any] = [0, 0, 0]

        def tally(rows: Tensor) -> Tensor:
            code = job.code(rows)
            error = self._decoded(job, code).sub_(rows).square_().nansum(1).sum(dtype=torch.float64)
            if isinstance(code, SparseCode):
                fired, total = (
                    code.with_values(code.values.sign()).unit_totals(),
                    code.unit_totals(),
                )
            else:
                fired, total = code.clone().gt_((off + on) / 2).sum(0), code.sum(0)
            totals[:] = [a + b.double() for a, b in zip(totals, (error, fired, total), strict=True)]
            return rows

        moments = Moments.of(job.each(tally), Ranks())
        error, variance = float(totals[0]), float(moments.squares.sum())
        frequencies, means = (total.cpu().numpy() / job.n_rows for total in totals[1:])
        return Metrics(
            explained_variance=1 - error / variance if variance else float(error < 1e-12),
            mean_squared_error=error / max(float(moments.count.sum()), 1),
            active_units=float(frequencies.sum()),
            dead_share=float((frequencies == 0).mean()),
            firing_frequencies=frequencies,
            mean_activations=(means - off) / ((on - off) or 1),
        )

    def _decoded(self, job: Inference, code: Signal) -> Tensor:
        return self.loss.predict(dense(job.network.run(code, job.network.depth)))


def _row_means(errors: Tensor) -> Tensor:
    means = errors.mean(1)
    return errors.nanmean(1).nan_to_num_(0, torch.inf) if means.isnan().any() else means
