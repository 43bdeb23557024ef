"""Training an autoencoder so that it does well on new rows, where its length is left open.

With few rows for its weights, a trial on most of them shows when it starts to learn them by heart.
A plain autoencoder that ends behind PCA gives way to it.
"""

from dataclasses import replace

import numpy as np
import torch

from fewfire.data.schema import Dataset
from fewfire.machine.ranks import Ranks
from fewfire.model.model import Model
from fewfire.network.sparse.code import dense
from fewfire.settings import AutoencoderSettings, chosen, unless_auto
from fewfire.solvers.checkpoint import Checkpoint
from fewfire.spec import Spec
from fewfire.training.principal import MOST_VALUES, can_be_pca, has_few_gaps, principal
from fewfire.training.resolve import planned
from fewfire.training.train import Keep, held_out, train

#: With more rows than this for each input and each hidden unit, overfitting costs under 1%.
AMPLE_ROWS = 20
#: Fewer rows than this have none to spare.
FEWEST_ROWS = 50
#: If the held-out loss is this many times the training loss, a denoiser's weights are decayed as a
#: normal prior on them would have it: by DECAY times a row's loss, over the number of rows.
OVERFIT, DECAY = 1.15, 0.4
#: A trial waits two epochs for a gain, and then for no more multiplications than this.
IDLE_WORK = 3e10
#: A rate at which steps leave the weights as they are.
RESTING_RATE = 1e-12


def train_guarded(
    s: AutoencoderSettings, spec: Spec, rows: Dataset, checkpoint: Checkpoint | None, keep: Keep
) -> Model:
    n_rows = rows.count() or 0
    linear = replace(spec, output="linear", activation=unless_auto(s.activation, "linear"))
    has_rival = can_be_pca(spec, rows) and s.output in ("auto", "linear") and s.solver == "auto"
    is_whole = rows.is_in_memory or n_rows * spec.widths[0] <= MOST_VALUES

    def run(spec: Spec, place: Checkpoint | None = checkpoint, start: Model | None = None) -> Model:
        return train(spec, rows, start=start, checkpoint=place, keep=keep)

    def as_pca(is_settled: bool = True, place: Checkpoint | None = None) -> Model:
        start = principal(linear, rows)
        if not is_settled:
            # From the optimum, a minibatch's steps could only lead away.
            rate = unless_auto(s.learning_rate, RESTING_RATE) if is_whole else linear.learning_rate
            return run(replace(linear, learning_rate=rate), place, start)
        # One more round, which changes next to nothing, gives the model its history.
        is_small = n_rows * spec.widths[0] <= MOST_VALUES / 4 and not rows.schema.scaling.has_gaps
        last = rows if is_small else _thinned(rows)
        plan = planned(linear, chosen(s, solver="lbfgs" if is_small else "adam"), last)
        plan = replace(plan, max_iter=1, learning_rate=RESTING_RATE)
        return train(plan, last, start=start, checkpoint=place, keep=keep)

    is_straight = spec.output == "linear" and len(spec.hidden) == 1
    if has_rival and is_straight and has_few_gaps(rows):
        # With one linear layer as the decoder, nothing can do better.
        return as_pca(is_whole and s.max_iter == "auto", checkpoint)
    if spec.sparsity or s.max_iter != "auto" or spec.stopping_tol is not None:
        return run(spec)
    is_few = FEWEST_ROWS <= n_rows < AMPLE_ROWS * (spec.widths[0] + sum(spec.hidden))
    if not (is_few and rows.is_in_memory and Ranks.join().size == 1):
        model = run(spec)
        is_behind = has_rival and _is_behind(model, principal(linear, rows), _thinned(rows))
        return as_pca() if is_behind else model
    patience = min(spec.patience, 2 + int(IDLE_WORK / (n_rows * spec.row_work)))
    watched = replace(spec, early_stopping=True, stopping_tol=1e-4, patience=patience)
    trial = run(watched, checkpoint and checkpoint.part("trial"))
    seen, unseen = map(rows.subset, held_out(n_rows, trial.spec.seed))
    if has_rival and _is_behind(trial, principal(linear, seen), unseen):
        return as_pca()
    return run(again) if (again := _informed(s, spec, trial, n_rows)) else trial


def _thinned(rows: Dataset) -> Dataset:
    return rows.subset(np.arange(0, rows.matrix.shape[0], (rows.count() or 0) // 4096 + 1))


def _informed(s: AutoencoderSettings, spec: Spec, trial: Model, n_rows: int) -> Spec | None:
    """Return how to train on all rows, or None if the trial had nearly its full length."""
    epochs, losses, held = (np.array(trial.history[it]) for it in ("epoch", "loss", "validation"))
    best, lost = int(epochs[held.argmin()]) - 1, float(held.min())
    learnt = losses[epochs == best + 1].mean()
    may_decay = spec.noise and spec.output == "linear" and s.weight_decay == "auto"
    if may_decay and lost > OVERFIT * learnt:
        length = min(2 * best + 2, spec.max_iter)
        return replace(spec, weight_decay=DECAY * lost / n_rows, max_iter=length)
    return replace(spec, max_iter=best + 1) if best < 0.7 * spec.max_iter else None


def _is_behind(model: Model, rival: Model, rows: Dataset) -> bool:
    """Whether a model's squared error is the greater, as its user would get it."""

    def error(model: Model) -> torch.Tensor:
        job, scaling = model.inference_on(rows.matrix), model.schema.scaling
        like = job.network.like
        encode, decode, tame = scaling.encoder(like), scaling.decoder(like), scaling.tamer(like)

        def squares(rows: torch.Tensor) -> torch.Tensor:
            output = model.loss.predict(dense(job.network.run(job.filled(rows := tame(rows)))))
            return (encode(decode(output)) - rows).square_().nansum().cpu()

        return Ranks.join().total([torch.stack(list(job.each(squares))).sum()])[0]

    # PCA has the mean in each gap, and can only seem better where both are nearly exact.
    scaling = model.schema.scaling
    slack = 1e-3 * scaling.variance * rows.matrix.shape[0] * scaling.has_gaps
    return bool(error(model) > error(rival) + slack)
