"""What a solver is given, and what it must offer the training loop."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.network.feeds import Reconstruction
from fewfire.network.objective import Objective
from fewfire.network.sparse import dense
from fewfire.solvers.basis import Basis
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.rows import Rows, Source

# Rounding to bfloat16 is given up once it changes the objective by this share.
ROUNDING_LIMIT = 4e-4


@dataclass
class Job:
    """An objective to minimise over ``n_rows`` rows (None for a stream of unknown length)."""

    objective: Objective
    n_rows: int | None
    seed: int
    ranks: Ranks

    def __post_init__(self) -> None:
        self.generator = Generator(self.objective.network.device)

    def seed_for(self, *occasion: int) -> int:
        """Randomness depends only on the position in the run, so a checkpoint need keep none."""
        entropy = np.random.SeedSequence([self.seed, self.ranks.rank, *occasion])
        return int(entropy.generate_state(1)[0])

    def reseeded(self, *occasion: int) -> Generator:
        return self.generator.manual_seed(self.seed_for(*occasion))

    @property
    def block_size(self) -> int:
        """Rows to a block: enough for efficient products, few enough to stay in the cache."""
        network = self.objective.network
        values = 2**27 if network.device.type == "cuda" else 2**20
        return max(256, values // network.widest)

    def loss_on(self, rows: Rows) -> float:
        """Return the mean loss on held-out rows, under the same noise at every call."""
        objective, generator = self.objective, self.reseeded()
        blocks = [
            objective.block(objective.feed(b, generator)) for b in rows.blocks(self.block_size)
        ]
        return float(
            objective.evaluate(blocks, self.ranks.count(len(rows)), gradient=False).terms[0]
        )

    def may_be_almost_exact(self, source: Source) -> bool:
        """Whether nothing but the code's width limits the fit, and PCA of that width loses little.

        Such a fit would reach the floor of bfloat16 within a few iterations.
        """
        objective, network = self.objective, self.objective.network
        plain = isinstance(objective.feed, Reconstruction) and not objective.feed.noise
        if not plain or objective.penalty or network.selecting:
            return False
        width = min(len(layer.bias) for layer in network.layers)
        rows = objective.feed(
            source.sample(len(self.ranks.share(max(512, 4 * width)))), None
        ).inputs
        if width >= rows.shape[1]:
            return True
        rows = dense(network.layers[0].operand(rows))
        basis = Basis.of(rows, width, self.ranks)
        (squares,) = self.ranks.total([basis.rotate(rows, 1).square_().sum(0)])
        return bool(squares[width:].sum() <= 0.005 * squares.sum())

    def rounding_is_harmless(self, rows: Tensor) -> bool:
        """Whether the reduced precision and the full one agree on these rows' objective."""
        objective, network = self.objective, self.objective.network
        reduced, n_rows, values = network.precision, self.ranks.count(len(rows)), []
        for precision in network.dtype, reduced:
            network.precision = precision
            block = objective.block(objective.feed(rows, self.reseeded()))
            values.append(objective.evaluate([block], n_rows, gradient=False).terms[:3].sum())
        return bool(torch.isclose(values[1], values[0], rtol=ROUNDING_LIMIT, atol=0))


class Solver(Protocol):
    job: Job
    #: Everything but the network that a checkpoint must keep.
    state: Any
    method: str
    #: The most iterations or epochs that the run may take.
    max_iter: int

    @property
    def n_iter(self) -> int:
        """Finished iterations or epochs."""

    @property
    def finished(self) -> bool: ...

    @property
    def progress(self) -> float | None:
        """An estimate of the share of the run that is done."""

    def advance(self) -> list[float]:
        """Do a moment's work, after which it is safe to stop. Return the objective's terms."""
