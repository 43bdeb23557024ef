"""What every solver is given and shares, and what it must offer the training loop."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Generator

from fewfire.data.rows import Rows, Stream
from fewfire.machine.ranks import Ranks
from fewfire.network.feeds import Examples
from fewfire.network.objective import Objective
from fewfire.network.products import has_fast_bfloat16
from fewfire.network.sparse.code import dense
from fewfire.solvers.basis import Basis
from fewfire.solvers.history import Reading
from fewfire.spec import Spec

# Rounding to bfloat16 is given up once it changes the objective by this share.
ROUNDING_LIMIT = 4e-4
#: Products of fewer multiplications than this are faster in float32 than in bfloat16.
ROUNDING_WORTHY = 1e7


class Solver(ABC):
    """Minimises an objective over ``n_rows`` rows (None for a stream of unknown length)."""

    #: The value of the ``solver`` parameter that asks for it.
    name: ClassVar[str]
    #: Whether it decides by itself that the objective has settled.
    converges = False
    #: Whether its steps are CUDA graphs, which cannot be made in torch's inference mode.
    is_replayed = False
    #: Everything but the objective's tensors that a checkpoint must keep.
    state: Any

    def __init__(
        self, objective: Objective, source: Rows | Stream, n_rows: int | None, spec: Spec
    ) -> None:
        self.objective, self.source, self.n_rows, self.spec = objective, source, n_rows, spec
        self.network, self.ranks = objective.network, Ranks.join()
        self.generator = Generator(spec.device)
        #: What `advance` has seen, until the loop takes it.
        self.readings: list[Reading] = []
        #: Whether the network has a code whose units fire once a row, or not at all.
        self.has_code = self.network.depth < len(self.network.layers) and spec.repeats == 1

    @classmethod
    @abstractmethod
    def defaults(cls, spec: Spec, n_rows: int | None) -> dict[str, Any]:
        """Return what the solver's parameters are if left at "auto"; ``batch_size`` may be set."""

    @classmethod  # noqa: B027
    def suit(cls, objective: Objective, source: Rows | Stream, generator: Generator) -> None:
        """Improve a random network before training starts."""

    @property
    @abstractmethod
    def n_iter(self) -> int:
        """Finished iterations or epochs."""

    @property
    def finished(self) -> bool:
        return self.n_iter >= self.spec.max_iter

    @property
    @abstractmethod
    def progress(self) -> float | None:
        """An estimate of the share of the run that is done."""

    @abstractmethod
    def advance(self) -> list[float]:
        """Do a moment's work, after which it is safe to stop. Return the objective's values."""

    def carry_on(self, earlier: Any) -> None:  # noqa: B027
        """Take over what is of use in the state of a run that this one continues."""

    def seed_for(self, *occasion: int) -> int:
        """Randomness depends only on the position in the run, so a checkpoint need keep none."""
        entropy = np.random.SeedSequence([self.spec.seed, self.ranks.rank, *occasion])
        return int(entropy.generate_state(1)[0])

    def reseeded(self, *occasion: int) -> Generator:
        return self.generator.manual_seed(self.seed_for(*occasion))

    @property
    def block_size(self) -> int:
        """Rows to a block: enough for efficient products, few enough to stay in the cache."""
        values = 2**27 if self.network.device.type == "cuda" else 2**20
        return max(256, values // self.network.widest)

    def loss_on(self, rows: Rows) -> float:
        """Return the mean loss on held-out rows, under the same noise at every call."""
        generator, n_rows = self.reseeded(), self.ranks.count(len(rows))
        blocks = [self.objective.block(block, generator) for block in rows.blocks(self.block_size)]
        return float(self.objective.evaluate(blocks, n_rows, gradient=False).values[0])

    def round_if_faster(self, n_rows: int) -> bool:
        """Multiply in bfloat16 if blocks of this many rows gain by it, and say whether they do."""
        network = self.network
        large = n_rows * self.spec.row_work >= ROUNDING_WORTHY * len(network.layers)
        gains = self.spec.precision == "auto" and large and has_fast_bfloat16(network.device)
        if gains and not self._may_be_almost_exact():
            network.precision = torch.bfloat16
        return network.precision != network.dtype

    def rounding_is_harmless(self, rows: Examples) -> bool:
        """Whether the reduced precision and the full one agree on these rows' objective."""
        objective, network = self.objective, self.network
        # In a top-k code it swaps units that are nearly tied, which does training no harm.
        if network.selecting or not all(term.minds_rounding for term in objective.terms):
            return True
        reduced, n_rows, values = network.precision, self.ranks.count(len(rows)), []
        for precision in network.dtype, reduced:
            network.precision = precision
            block = objective.block(rows, self.reseeded())
            values.append(objective.evaluate([block], n_rows, gradient=False).objective)
        return bool(torch.isclose(values[1], values[0], rtol=ROUNDING_LIMIT, atol=0))

    def _may_be_almost_exact(self) -> bool:
        """Whether nothing but the code's width limits the fit, and PCA of that width loses little.

        Such a fit would reach the floor of bfloat16 within a few iterations.
        """
        if self.spec.noise or self.spec.sparsity or self.network.selecting:
            return False
        width = min(self.spec.widths[1:])
        sample = self.source.sample(len(self.ranks.share(max(512, 4 * width))))
        if sample.targets is not sample.inputs:
            return False
        if width >= self.spec.widths[0]:
            return True
        rows = dense(self.objective.block(sample).operand)
        basis = Basis.of(rows, width, self.ranks)
        (squares,) = self.ranks.total([basis.rotate(rows, 1).square_().sum(0)])
        return bool(squares[width:].sum() <= 0.005 * squares.sum())
