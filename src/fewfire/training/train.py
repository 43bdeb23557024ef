"""The one way from a spec and rows to a trained model."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Generator

from fewfire.data.rows import Rows, Source
from fewfire.data.schema import Dataset
from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.matrices import Array, as_tensor
from fewfire.machine import hardware
from fewfire.machine.ranks import Ranks
from fewfire.model.file import MODELS
from fewfire.model.model import Model
from fewfire.network import initial
from fewfire.network.feeds import Examples, Feed
from fewfire.network.objective import Objective
from fewfire.network.sparse.code import dense
from fewfire.solvers import SOLVERS
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.solvers.loop import Loop, Stopped, Stopping
from fewfire.spec import Spec
from fewfire.training import thresholds
from fewfire.training.resolve import n_held_out

#: Is given the model so far: when a run ends, and when it is interrupted.
Keep = Callable[[Model], Any]


def train(
    spec: Spec,
    rows: Dataset,
    *,
    start: Model | None = None,
    feed: Feed | None = None,
    checkpoint: Checkpoint | None = None,
    keep: Keep = id,
) -> Model:
    """Train from random weights, or from those of ``start``, which is left as it is."""
    ranks, kind = Ranks.join(), MODELS[spec.settings.kind]
    saved = checkpoint.open(spec.device) if checkpoint else None
    spec = replace(spec, seed=saved["seed"]) if saved else spec
    with hardware.computing_on(spec.device):
        source = rows.source(spec.like)
        if start:
            network = start.network.mapped(lambda layer: layer.trainable(spec.like))
        else:
            network = kind.random_network(spec, _generator(spec))
        network = network.tied() if spec.tied else network
        inherited: Any = {"parts": start.parts, "pictures": start.pictures} if start else {}
        model = kind(rows.schema, replace(spec, callback=None), network, **inherited)
        objective = replace(model.objective(network), total=ranks.total)
        objective.feed = feed or objective.feed
        _centre(model, objective, source, is_new=start is None)

        before = thresholds.levels_on(objective, source) if start and spec.open_ended else {}
        n_rows, stopping = rows.count(), None
        if spec.early_stopping:
            assert isinstance(source, Rows)
            source, unseen = _split(source, spec.seed)
            n_rows = ranks.count(len(source))
            stopping = Stopping(
                spec.patience, spec.stopping_tol or 0, lambda: solver.loss_on(unseen)
            )
        elif spec.stopping_tol is not None:
            stopping = Stopping(5, spec.stopping_tol)
        solver = SOLVERS[spec.solver](objective, source, n_rows, spec)
        if start and start.momentum and _alike(start.spec, spec):
            solver.carry_on(start.momentum)
        loop = Loop(solver, stopping, checkpoint)
        if saved:
            loop.resume(saved)

        def result() -> Model:
            dtype = torch.float64 if model.needs_double(rows.matrix) else torch.float32
            like = start.network.like if start else torch.empty(0, dtype=dtype, device="cpu")
            levels = thresholds.levels_on(objective, source)
            if start and spec.open_ended:
                levels = thresholds.steadied(start, spec, n_rows or 1, before, levels)
            trained = replace(model, network=thresholds.settled(objective, like, levels))
            trained.history, trained.n_iter = loop.record.history.series, solver.n_iter
            trained.solver = solver.name if solver.n_iter else ""
            trained.momentum = solver.state if spec.open_ended else None
            keep(trained)
            return trained

        try:
            loop.run()
        except KeyboardInterrupt, SystemExit, Stopped:
            result()
            raise
        if kind.rests_on_code:
            _warn_if_dead(objective, source)
        return result()


def _warn_if_dead(objective: Objective, source: Source) -> None:
    network, rows = objective.network, objective.feed(source.sample(64), None).inputs
    if len(network.layers) == 1 or len(rows) < 8 or bool((rows == rows[0]).all()):
        return
    code = dense(network.run(rows, 0, network.depth))
    if (code - code[0]).abs().max() < 1e-6:
        warnings.warn(
            "All the code's units died: every row gets the same code. Lower learning_rate, "
            "sparsity_weight or weight_decay.",
            FewfireWarning,
            stacklevel=2,
        )


def _generator(spec: Spec) -> Generator:
    return Generator(spec.device).manual_seed(spec.seed)


def _alike(earlier: Spec, spec: Spec) -> bool:
    names = "solver", "device", "precision"
    return all(getattr(earlier, name) == getattr(spec, name) for name in names)


def _centre(model: Model, objective: Objective, source: Source, is_new: bool) -> None:
    spec = model.spec
    if spec.repeats > 1:
        return
    if spec.open_ended and not is_new:  # One batch may be anything.
        mean = as_tensor(model.schema.scaling.mean).to(spec.like)[None]
        initial.centre(objective, Examples(mean, mean), None)
        return
    count = min(2048, max(128, 2**23 // objective.network.widest))
    sample = objective.feed(source.sample(len(Ranks.join().share(count))), _generator(spec))
    initial.centre(objective, sample, _generator(spec) if is_new else None)
    if is_new and spec.starts_linear:
        initial.start_linear(objective, sample, _generator(spec))
    if is_new:
        SOLVERS[spec.solver].suit(objective, source, _generator(spec))


def _split(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """Return the rows to train on, and those held out."""
    if Ranks.join().count(len(rows) > 1) == 0:
        raise FewfireError("Holding rows out needs at least 2 rows, but there is 1 sample.")
    seen, unseen = map(rows.subset, held_out(len(rows), seed))
    return seen, unseen


def held_out(n_rows: int, seed: int) -> tuple[Array, Array]:
    """Return the numbers of the rows to train on, and of the others."""
    order, count = np.random.default_rng(seed).permutation(n_rows), n_held_out(n_rows)
    return np.sort(order[count:]), np.sort(order[:count])
