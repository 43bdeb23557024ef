"""Minibatch training: the schedule, recovery from divergence, and the step."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from fewfire.errors import DivergenceError
from fewfire.network.losses import Softmax
from fewfire.network.network import Trace
from fewfire.network.objective import TERMS, Evaluation
from fewfire.network.sparse import dense
from fewfire.solvers.dictionary import Dictionary, normalise_decoder
from fewfire.solvers.graphs import Replayed
from fewfire.solvers.job import Job
from fewfire.solvers.rows import Source
from fewfire.solvers.updates import UPDATES, DictionaryAdam, Sgd

SAMPLE_ROWS = 1024
#: An objective this many times the first step's counts as divergence.
BLOW_UP = 10
MAX_RECOVERIES = 12
#: A run with no known end cannot decay its rate, so it settles for this share of the peak.
UNENDING_RATE = 0.5


@dataclass
class Plan:
    """How to train by minibatches. ``batch_size`` counts the rows of all processes."""

    method: str
    batch_size: int
    learning_rate: float
    n_epochs: int
    #: Warm up over the first steps; and with a known length, decay linearly over the second half.
    warm_up: bool = True
    decay: bool = True
    #: Keep the decoder's rows at unit norm and revive dead units.
    dictionary: bool = False


@dataclass
class MinibatchState:
    update: Sgd
    dictionary: Dictionary | None
    running_means: Tensor | None
    #: The network at the start of the last stretch of steps that did not diverge.
    safe: list[Tensor]
    #: The terms of this epoch's objectives, summed.
    epoch_terms: list[float]
    rounded: bool
    epoch: int = 0
    position: int = 0
    step: int = 0
    first_value: float | None = None
    n_recoveries: int = 0


class Minibatch:
    def __init__(self, job: Job, source: Source, n_own_rows: int | None, plan: Plan) -> None:
        """``n_own_rows`` is this process's share of the rows, or None for a stream."""
        self.job, self.source, self.plan, self.max_iter = job, source, plan, plan.n_epochs
        self.method = plan.method
        self.network = network = job.objective.network
        self._steps_per_epoch = job.n_rows and -(-job.n_rows // plan.batch_size)
        self._streams, self._carries_on = n_own_rows is None, False
        self._own_size = len(job.ranks.share(plan.batch_size))
        if n_own_rows is not None and job.n_rows:
            self._own_size = -(-min(plan.batch_size, job.n_rows) * n_own_rows // job.n_rows)
        self._kept_sample: Tensor | None = None
        self._size = job.ranks.count(self._own_size)
        code_bias, penalty = network.layers[network.depth - 1].bias, job.objective.penalty
        self.state = MinibatchState(
            self._update_rule(),
            Dictionary.start(network) if plan.dictionary else None,
            torch.full_like(code_bias, penalty.target)
            if penalty and not penalty.uses_norms
            else None,
            self._snapshot(),
            [0.0] * len(TERMS),
            rounded=network.precision != network.dtype,
        )
        self._rate = torch.zeros((), dtype=torch.float32, device=network.device)
        self._terms, self._firings = code_bias.new_zeros(len(TERMS)), torch.zeros_like(code_bias)
        self._batches: Iterator[Tensor] | None = None
        self._replayed = self._new_graph()

    @property
    def n_iter(self) -> int:
        return self.state.epoch

    @property
    def finished(self) -> bool:
        return self.n_iter >= self.max_iter

    @property
    def progress(self) -> float | None:
        if not self._steps_per_epoch or self._carries_on:
            return None
        return min(1.0, self.state.step / (self._steps_per_epoch * self.max_iter))

    def carry_on(self, earlier: MinibatchState | None) -> None:
        """Make this run one more epoch of a longer one, whose end is not known."""
        self.plan.decay, self._carries_on = False, True
        if earlier and type(earlier.update) is type(self.state.update):
            self.state = replace(earlier, epoch=0, first_value=None, rounded=self.state.rounded)

    def advance(self) -> list[float]:
        state, job = self.state, self.job
        if not state.rounded and self.network.precision != self.network.dtype:
            self.network.precision = self.network.dtype
            self._replayed = self._new_graph()
        if self._batches is None:
            self._batches = self._epoch()
        if state.first_value is None:
            state.first_value = self._sample_value()
        before, length, n_steps = self._snapshot(), self._stretch(), 0
        job.reseeded(state.step)
        for rows in islice(self._batches, length):
            if state.update.is_stale(state.step):
                self._refresh()
            self._rate.fill_(self._scheduled_rate())
            if self._replayed:
                self._replayed(self._step, rows)
            else:
                self._step(rows)
            state.step += 1
            n_steps += 1
        self._review(before, n_steps)
        means = [total / max(state.position, 1) for total in state.epoch_terms]
        if n_steps < length or (state.position == self._steps_per_epoch and not self._streams):
            state.epoch, state.position, self._batches = state.epoch + 1, 0, None
            state.epoch_terms = [0.0] * len(TERMS)
            # A classifier's loss nears zero, so rounding looks large in it, yet changes no label.
            if state.rounded and not isinstance(job.objective.loss, Softmax):
                state.rounded = job.rounding_is_harmless(self._sample())
        return means

    def _update_rule(self) -> Sgd:
        if not (self.plan.dictionary and self.method == "adam"):
            return UPDATES[self.method].start(self.network)
        objective, rows = self.job.objective, self._sample()
        inputs = dense(objective.block(objective.feed(rows, None)).operand).to(self.network.dtype)
        squares = float(self.job.ranks.total([inputs.square().sum()])[0])
        row_norm = math.sqrt(squares / self.job.ranks.count(len(rows))) or 1.0
        return DictionaryAdam.for_rows(self.network, row_norm)

    def _epoch(self) -> Iterator[Tensor]:
        state, ranks = self.state, self.job.ranks
        seed = self.job.seed_for(state.epoch, state.step - state.position)
        batches = self.source.batches(self._own_size, self._steps_per_epoch, seed, state.position)
        if self._streams and ranks.size > 1:
            return self._in_step_with_others(batches)
        return batches

    def _in_step_with_others(self, batches: Iterator[Tensor]) -> Iterator[Tensor]:
        """Streams differ in length: a process whose own has ended takes part with no rows."""
        while True:
            rows = next(batches, self.source.sample(0))
            self._size = self.job.ranks.count(len(rows))
            if not self._size:
                return
            yield rows

    def _stretch(self) -> int:
        """The steps to take between looks at the objective: a fraction of a second's worth."""
        work = self.network.n_weights * self.plan.batch_size
        budget = 1e10 if self.network.device.type == "cpu" else 2e12
        return max(4, min(50, int(budget / work)))

    def _scheduled_rate(self) -> float:
        plan, state, factor = self.plan, self.state, 1.0
        total = plan.decay and self._steps_per_epoch and self._steps_per_epoch * self.max_iter
        if plan.warm_up:
            factor = min(factor, (state.step + 1) / (min(0.05 * total, 200) if total else 20))
        if total:
            factor = min(factor, max(total - state.step, 1) / (0.5 * total))
        elif plan.warm_up:
            factor = min(factor, UNENDING_RATE)
        return plan.learning_rate * factor / 4**state.n_recoveries

    def _new_graph(self) -> Replayed | None:
        alone_on_gpu = self.network.device.type == "cuda" and self.job.ranks.size == 1
        return Replayed(self.job.generator) if alone_on_gpu else None

    def _step(self, rows: Tensor) -> None:
        network, state = self.network, self.state
        result = self._evaluate(rows, self._size, state.running_means)
        self._terms += result.terms
        if state.dictionary:
            state.dictionary.count(network, result.trace, self._firings)
        state.update.step(network, result.gradients, self._rate)
        if state.dictionary and not isinstance(state.update, DictionaryAdam):
            normalise_decoder(network)

    def _evaluate(
        self, rows: Tensor, n_rows: int, running_means: Tensor | None = None
    ) -> Evaluation:
        objective, generator = self.job.objective, self.job.generator
        block = objective.block(objective.feed(rows, generator))
        return objective.evaluate([block], n_rows, generator=generator, running_means=running_means)

    def _sample(self) -> Tensor:
        count = min(SAMPLE_ROWS, max(self.plan.batch_size, 2**22 // self.network.widest))
        if self._streams or self._kept_sample is None:
            self._kept_sample = self.source.sample(len(self.job.ranks.share(count)))
        return self._kept_sample

    def _evaluate_sample(self) -> Evaluation:
        rows = self._sample()
        return self._evaluate(rows, self.job.ranks.count(len(rows)))

    def _sample_value(self) -> float:
        return float(self._evaluate_sample().terms[:3].sum())

    def _refresh(self) -> None:
        trace: Trace = self._evaluate_sample().trace
        n_rows = self.job.ranks.count(len(trace.operands[0]))
        self.state.update.refresh(self.network, trace, n_rows, self.job.ranks)

    def _snapshot(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self.network.tensors()]

    def _review(self, before: list[Tensor], n_steps: int) -> None:
        """Account for a stretch of steps, and undo it if it diverged."""
        state = self.state
        terms = self._terms.tolist()
        self._terms.zero_()
        value = sum(terms[:3]) / max(n_steps, 1)
        weights = float(torch.stack([p.sum() for p in self.network.parameters]).sum())
        assert state.first_value is not None
        limit = BLOW_UP * (state.first_value + len(self.network.layers[-1].bias))
        # A few wild rows can spoil a stretch's mean without any harm to the network.
        if math.isfinite(weights + value) and (value <= limit or self._sample_value() <= limit):
            state.safe = before
            self._revive()
        else:
            self._recover()
            terms = [n_steps * term for term in self._evaluate_sample().terms.tolist()]
        state.position += n_steps
        state.epoch_terms = [a + b for a, b in zip(state.epoch_terms, terms, strict=True)]

    def _recover(self) -> None:
        state = self.state
        state.n_recoveries += 1
        torch._foreach_copy_(self.network.tensors(), state.safe)
        if (
            state.n_recoveries > MAX_RECOVERIES
            or self.progress == 1
            or not math.isfinite(state.first_value or 0)
        ):
            raise DivergenceError(
                f"Training diverged with solver={self.plan.method!r} at learning_rate="
                f"{self.plan.learning_rate:g}. Lower learning_rate, or use scale='auto'."
            )
        for moments in state.update.moments:
            torch._foreach_zero_(moments)
        state.update.count.zero_()
        self._firings.zero_()
        if state.running_means is not None and self.job.objective.penalty:
            state.running_means.fill_(self.job.objective.penalty.target)
        if state.n_recoveries == 1:
            message = "Training diverged; it went back a few steps and lowered the learning rate."
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _revive(self) -> None:
        dictionary, ranks = self.state.dictionary, self.job.ranks
        if dictionary is None:
            return
        dictionary.firings += ranks.total([self._firings])[0]
        self._firings.zero_()
        # A unit revived near the end would have no time to settle.
        if dictionary.is_due and (self.progress or 0) < 0.8:
            dictionary.revive(
                self.network, self._evaluate_sample().trace, self.job.generator, ranks
            )
