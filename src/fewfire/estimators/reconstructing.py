"""Using a trained autoencoder: reconstructions, errors and measures of quality."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array, check_random_state
from torch import Tensor, nn

from fewfire.errors import FewfireError
from fewfire.estimators import hardware, modules
from fewfire.estimators.coding import Encoder
from fewfire.estimators.inference import Inference
from fewfire.estimators.recipe import Recipe
from fewfire.estimators.scaling import Moments
from fewfire.io.matrices import Array
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.sparse import Signal, SparseCode, dense
from fewfire.solvers.ranks import Ranks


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


class Reconstructor(Encoder):
    recipe_: Recipe

    def inverse_transform(self, codes: Any) -> Any:
        """Return the rows that codes stand for, in the user's units."""
        self._fitted_weights()
        codes = check_array(codes, accept_sparse="csr", dtype=[np.float64, np.float32])
        if codes.shape[1] != self._n_features_out:
            raise FewfireError(
                f"The codes have {codes.shape[1]} columns, but the model has "
                f"{self._n_features_out} code units."
            )
        job = self._inference_on(codes)
        rows = job.map(lambda code: self.scaling_.decode(self._decoded(job, code)), job.codes())
        return (
            rows
            if not self.columns_ or self.columns_.are_all_numbers
            else self.columns_.decode(rows)
        )

    def reconstruct(self, X: Any) -> Any:
        """Return each row as the model restores it, in the units and the form of ``X``."""
        job = self._inference(X)
        return self._like(X, job.map(lambda rows: self.scaling_.decode(self._restored(job, rows))))

    def corrupt(self, X: Any, random_state: Any = None) -> Any:
        """Return ``X`` with the training noise applied, drawn from the model's seed by default."""
        job = self._inference(X)
        network = job.network
        seed = check_random_state(self.random_state if random_state is None else random_state)
        generator = torch.Generator(network.device).manual_seed(seed.randint(2**31))
        noise = self.recipe_.noise_for(self.scaling_, network.layers[0].bias)

        def corrupted(rows: Tensor) -> Tensor:
            filled = job.filled(rows)
            noisy = noise.corrupt(filled, generator) if noise else filled.clone()
            gaps = rows[:, : self.scaling_.n_numbers].isnan()
            noisy[:, : self.scaling_.n_numbers].masked_fill_(gaps, torch.nan)
            return self.scaling_.decode(noisy)

        return self._like(X, job.map(corrupted))

    def reconstruction_error(self, X: Any, per_feature: bool = False) -> Array:
        """Return each row's mean squared error in scaled units, or each cell's squared error.

        A missing cell, or one in a column that is not learnt from, has the error NaN and is left
        out of the mean. A category's error is half the squared distance from its one-hot.
        """
        job = self._inference(X)
        if not per_feature:
            return job.map(
                lambda rows: _row_means(self.scaling_.cell_errors(rows, self._restored(job, rows)))
            )
        return self._by_column(
            job.map(lambda rows: self.scaling_.cell_errors(rows, self._restored(job, rows)))
        )

    def objective(self, X: Any) -> float:
        """Return J on ``X`` without noise: mean loss, plus weight decay, plus sparsity penalty."""
        job = self._inference(X)
        return job.objective_value(self.recipe_.objective(job.network, self.scaling_, gaps=True))

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the variance of ``X`` that is explained, in scaled units."""
        return self.evaluate(X).explained_variance

    def evaluate(self, X: Any) -> Metrics:
        """Measure reconstruction and sparsity on ``X``, in one pass."""
        job = self._inference(X)
        activation = ACTIVATIONS.get(self.weights_[self.depth_ - 1].activation)
        off, on = (activation and activation.bounds) or (0.0, 0.0)
        totals: list[Any] = [0, 0, 0]

        def tally(rows: Tensor) -> Tensor:
            code = job.network.run(job.filled(rows), 0, self.depth_)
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

        with hardware.computing_on(job.network.device):
            moments = Moments.of(map(tally, job.blocks()), Ranks())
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

    def to_torch(self) -> nn.Sequential:
        """Return a module that reconstructs rows in the user's units, scaling included.

        Its ``encoder`` gives the codes (dense) and its ``decoder`` takes them back. It is a copy,
        in the float type of ``coefs_``.
        """
        self._require_numbers("A torch module")
        return modules.autoencoder(self.weights_, self.depth_, self.scaling_, self.recipe_.output)

    def _decoded(self, job: Inference, code: Signal) -> Tensor:
        logits = dense(job.network.run(code, self.depth_))
        return self.recipe_.loss_for(self.scaling_).predict(logits)

    def _restored(self, job: Inference, rows: Tensor) -> Tensor:
        return self._decoded(job, job.network.run(job.filled(rows), 0, self.depth_))


def _row_means(errors: Tensor) -> Tensor:
    means = errors.mean(1)
    return errors.nanmean(1).nan_to_num_(0, torch.inf) if means.isnan().any() else means
