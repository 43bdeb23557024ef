"""From an objective and rows to a trained network: setting up and running a solver."""

import math
from dataclasses import replace

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Generator

from fewfire.errors import FewfireError
from fewfire.estimators import hardware
from fewfire.estimators.choices import unless_auto
from fewfire.estimators.planning import lbfgs_bytes, method_for, plan_for
from fewfire.estimators.stages import Stage, own_rows
from fewfire.io.matrices import Matrix
from fewfire.network import initial
from fewfire.network.objective import Objective
from fewfire.network.products import has_fast_bfloat16
from fewfire.settings import AutoencoderSettings, RunSettings
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.solvers.job import Job, Solver
from fewfire.solvers.lbfgs import Lbfgs
from fewfire.solvers.loop import Loop, Stopping
from fewfire.solvers.minibatch import Minibatch
from fewfire.solvers.ranks import Ranks
from fewfire.solvers.rows import Rows, Source, Stream

#: A default fit evaluates the network about this many times for each row.
TYPICAL_PASSES = 50
#: Products of fewer multiplications than this are faster in float32 than in bfloat16.
ROUNDING_WORTHY = 1e7


class Run:
    """One training run's circumstances: processes, device, float type, seed and checkpoint."""

    def __init__(
        self,
        settings: RunSettings,
        matrix: Matrix,
        n_weights: int,
        stage: Stage | None = None,
        n_rows: int | None = None,
    ) -> None:
        self.ranks, self.verbose = Ranks.join(), settings.verbose
        work = (
            self.ranks.count(n_rows or matrix.shape[0])
            / self.ranks.size
            * n_weights
            * TYPICAL_PASSES
        )
        self.device = hardware.choose_device(settings.device, matrix, work)
        self.precision = getattr(settings, "precision", "auto")
        self.dtype = torch.float64 if self.precision == "float64" else torch.float32
        hardware.require_room_for_weights(n_weights, self.dtype.itemsize, self.device)
        seed = check_random_state(settings.random_state).randint(2**31)
        self.seed = int(self.ranks.from_leader(torch.tensor(seed)))
        self.checkpoint = self.saved = None
        if stage:
            path = stage.folder / f"{stage.name}.safetensors"
            self.checkpoint = Checkpoint(path, stage.identity, self.ranks)
            self.saved = self.checkpoint.open(self.device)
            self.seed = self.saved["seed"] if self.saved else self.seed

    @property
    def like(self) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype, device=self.device)

    def generator(self) -> Generator:
        return Generator(self.device).manual_seed(self.seed)

    def rows(self, matrix: Matrix) -> Rows:
        return own_rows(matrix, self.ranks, self.device).staged()

    def pooled(self, objective: Objective) -> Objective:
        return replace(objective, total=self.ranks.total)

    def centred(self, objective: Objective, source: Source, n_trained: int = 0) -> Objective:
        """Prepare a network, whose first ``n_trained`` layers are trained, for training."""
        objective = self.pooled(objective)
        count = min(2048, max(128, 2**23 // objective.network.widest))
        rows = source.sample(len(self.ranks.share(count)))
        sample = objective.feed(rows, self.generator())
        initial.centre(objective, sample, self.ranks.count(len(rows)), self.generator(), n_trained)
        return objective

    def loop(
        self,
        objective: Objective,
        source: Rows | Stream,
        s: AutoencoderSettings,
        title: str = "Training",
        *,
        dictionary: bool = False,
        n_rows: int | None = None,
    ) -> Loop:
        """Return the loop that trains as ``s`` says. ``n_rows`` is a stream's length, if known."""
        job = Job(objective, n_rows, self.seed, self.ranks)
        stopping = None
        if isinstance(source, Rows):
            if s.early_stopping:
                source, held_out = self.split(source, 0.1)
                stopping = Stopping(10, unless_auto(s.tol, 1e-4), lambda: job.loss_on(held_out))
            job.n_rows = self.ranks.count(len(source))
        solver = self._solver(job, source, s, dictionary)
        if isinstance(solver, Minibatch) and s.schedule == "constant" and s.tol != "auto":
            stopping = stopping or Stopping(5, float(s.tol))
        loop = Loop(solver, title, self.verbose, stopping, self.checkpoint)
        if self.saved:
            loop.resume(self.saved)
        return loop

    def split(self, rows: Rows, share: float) -> tuple[Rows, Rows]:
        """Return the rows less a held-out share (of at most 10,000), and that share."""
        if self.ranks.count(len(rows) > 1) == 0:
            raise FewfireError("Holding rows out needs at least 2 rows, but there is 1 sample.")
        order = np.random.default_rng(self.seed).permutation(len(rows))
        count = min(math.ceil(share * len(rows)), 10_000, max(len(rows) - 1, 0))
        return rows.subset(np.sort(order[count:])), rows.subset(np.sort(order[:count]))

    def _solver(
        self, job: Job, source: Rows | Stream, s: AutoencoderSettings, dictionary: bool
    ) -> Solver:
        network = job.objective.network
        method = unless_auto(s.solver, None) or method_for(job, source, s, dictionary)
        if method == "lbfgs":
            assert isinstance(source, Rows)
            assert job.n_rows
            remedy = "Use solver='soap', which holds one batch at a time."
            hardware.require_memory(lbfgs_bytes(job, source), self.device, "L-BFGS", remedy)
            self._round_if_faster(job, source, min(job.n_rows, job.block_size))
            # The larger the job, the more slowly its last digits come, and the less they are worth.
            tol = min(1e-3, 2e-5 + 1.1e-3 * (job.n_rows * network.n_weights / 3e7) ** 0.8)
            return Lbfgs(job, source, unless_auto(s.max_iter, 400), unless_auto(s.tol, tol))
        plan = plan_for(job, method, s, dictionary, streams=isinstance(source, Stream))
        batch_bytes = plan.batch_size * sum(len(layer.bias) for layer in network.layers) * 16
        hardware.require_memory(batch_bytes, self.device, "A batch", "Reduce batch_size.")
        self._round_if_faster(job, source, plan.batch_size)
        return Minibatch(job, source, len(source) if isinstance(source, Rows) else None, plan)

    def _round_if_faster(self, job: Job, source: Source, n_rows: int) -> None:
        network = job.objective.network
        large = n_rows * network.n_weights >= ROUNDING_WORTHY * len(network.layers)
        gains = self.precision == "auto" and large and has_fast_bfloat16(self.device)
        if gains and not job.may_be_almost_exact(source):
            network.precision = torch.bfloat16
