"""Minibatch training: the schedule, recovery from divergence, and the step."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from fewfire.data.rows import Rows, Stream
from fewfire.errors import DivergenceError
from fewfire.machine.memory import require_memory
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import Examples
from fewfire.network.objective import Evaluation, Objective
from fewfire.solvers.graphs import Replayed
from fewfire.solvers.history import POINTS, Tally
from fewfire.solvers.solver import Solver
from fewfire.solvers.updates import Adam, Sgd, Soap
from fewfire.spec import Spec

SAMPLE_ROWS = 1024
#: An objective this many times the best stretch's counts as divergence.
BLOW_UP = 4
MAX_RECOVERIES = 12
#: A run with no known end cannot decay its rate, so it settles for this share of the peak.
UNENDING_RATE = 0.5


@dataclass
class MinibatchState:
    update: Sgd
    #: The objective's tensors at the start of the last stretch of steps that did not diverge.
    safe: list[Tensor]
    #: The values of this epoch's objectives, summed.
    epoch_values: list[float]
    rounded: bool
    tally: Tally
    #: What the terms, and then the solver, gather from batch to batch.
    memory: list[Tensor] = field(default_factory=list)
    epoch: int = 0
    position: int = 0
    step: int = 0
    first_value: float | None = None
    #: The lowest mean objective of a recent stretch.
    best_value: float = math.inf
    n_recoveries: int = 0


def has_few_wide_rows(spec: Spec, n_rows: int | None) -> bool:
    """So few rows say little about the curvature, and a long run would only memorise them."""
    width = spec.widths[-1]
    return not spec.sparsity_weight and width > max(2048, 2 * (n_rows or width))


class Minibatch(Solver):
    """Adam, and the loop of the other rules. ``batch_size`` counts the rows of all processes.

    The rate warms up over the first steps; with a known length, it decays to nothing.
    """

    name = "adam"
    rule: type[Sgd] = Adam
    #: The default peak rate and length, and the rows from which batches are doubled.
    rate, n_steps, many_rows = 3e-3, 3000, 200_000
    #: The shares of a run over which the rate rises, and falls.
    warming, cooling = 0.05, 0.5
    #: Whether units are so rarely on that every step must count them, not just a reading's last.
    counts_always = False

    @classmethod
    def defaults(cls, spec: Spec, n_rows: int | None) -> dict[str, Any]:
        largest = 1024 if (n_rows or 0) > cls.many_rows else 512
        size = spec.batch_size or min(largest, max(64, (n_rows or 10**9) // 16))
        size = min(size, n_rows or size)
        epochs = max(1, round(cls.n_steps / math.ceil((n_rows or 1) / size)))
        return {
            "batch_size": size,
            "learning_rate": cls.default_rate(spec, size),
            "max_iter": min(40 if has_few_wide_rows(spec, n_rows) else 200, epochs),
        }

    @classmethod
    def default_rate(cls, spec: Spec, batch_size: int) -> float:
        rate = cls.rate * min(1.0, math.sqrt(batch_size / 250), math.sqrt(1000 / max(spec.widths)))
        # Saturating units need large weights, which small steps take too long to reach.
        bounds = ACTIVATIONS[spec.activation].bounds
        return rate * (6 / (bounds[1] - bounds[0]) ** 2) if bounds else rate

    def __init__(
        self, objective: Objective, source: Rows | Stream, n_rows: int | None, spec: Spec
    ) -> None:
        super().__init__(objective, source, n_rows, spec)
        size, like = min(spec.batch_size, n_rows or spec.batch_size), self.network.like
        n_bytes = 16 * size * sum(spec.widths[1:])
        require_memory(n_bytes, spec.device, "A batch", "Reduce batch_size.")
        self._steps_per_epoch = n_rows and -(-n_rows // size)
        self._streams, self._own_size = isinstance(source, Stream), len(self.ranks.share(size))
        if isinstance(source, Rows) and n_rows:
            self._own_size = -(-size * len(source) // n_rows)
        self._kept_sample: Examples | None = None
        self._size = self.ranks.count(self._own_size)
        self._rate = torch.zeros((), dtype=torch.float32, device=like.device)
        self._values = like.new_zeros(len(objective.terms) + 1)
        rounded = self.round_if_faster(size)
        self.state = MinibatchState(
            self._update_rule(),
            self._snapshot(),
            self._values.tolist(),
            rounded,
            Tally.start(objective),
            objective.memory(),
        )
        self._batches: Iterator[Examples] | None = None
        self.is_replayed = like.is_cuda and self.ranks.size == 1
        self._replayed, self._counts = self._new_graph(), False

    @property
    def n_iter(self) -> int:
        return int(self.state.epoch)

    @property
    def progress(self) -> float | None:
        return min(1.0, self.state.step / self._length) if self._length else None

    def carry_on(self, earlier: MinibatchState) -> None:
        state = self.state
        if [t.shape for t in state.memory] == [t.shape for t in earlier.memory]:
            for new, old in zip(state.memory, earlier.memory, strict=True):
                new.copy_(old)
        state.update, state.step = earlier.update, earlier.step
        state.n_recoveries = earlier.n_recoveries

    def advance(self) -> list[float]:
        state = self.state
        if not state.rounded and self.network.precision != self.network.dtype:
            self.network.precision = self.network.dtype
            self._replayed = self._new_graph()
        if self._batches is None:
            self._batches = self._epoch()
        if state.first_value is None:
            state.first_value = float(self._evaluate_sample().objective)
        before, length, n_steps = self._snapshot(), self._stretch(), 0
        self.reseeded(state.step)
        for rows in islice(self._batches, length):
            if state.update.is_stale(state.step):
                self._refresh()
            self._rate.fill_(self._scheduled_rate())
            is_read = self._is_read(state.step + 1, state.position + n_steps + 1)
            self._counts = self.has_code and bool(is_read or self.counts_always or self._replayed)
            if self._replayed:
                self._replayed(self._step, rows)
            else:
                self._step(rows)
            state.step, n_steps = state.step + 1, n_steps + 1
            state.tally.n_steps += 1
            state.tally.n_rows += len(rows) * self._counts
            if is_read:
                self.readings.append(state.tally.read(state.step))
        self._review(before, n_steps)
        means = [total / max(state.position, 1) for total in state.epoch_values]
        if n_steps < length or (state.position == self._steps_per_epoch and not self._streams):
            self.readings += [state.tally.read(state.step)] if state.tally.n_steps else []
            state.epoch, state.position, self._batches = state.epoch + 1, 0, None
            state.epoch_values = [0.0] * len(means)
            state.rounded = state.rounded and self.rounding_is_harmless(self._sample())
        return means

    @property
    def _length(self) -> int:
        """The run's steps, or 0 if its end is not known."""
        return 0 if self.spec.open_ended else (self._steps_per_epoch or 0) * self.spec.max_iter

    def _is_read(self, step: int, position: int) -> bool:
        """Whether the history gets a point after this step, at this place in its epoch."""
        if not (length := self._steps_per_epoch):
            return step % (step // POINTS + 1) == 0
        parts = 1 if self.spec.open_ended else max(1, round(POINTS / self.spec.max_iter))
        return position * parts // length > (position - 1) * parts // length

    def _update_rule(self) -> Sgd:
        return self.rule.start(self.network)

    def _epoch(self) -> Iterator[Examples]:
        state = self.state
        seed = self.seed_for(state.epoch, state.step - state.position)
        batches = self.source.batches(self._own_size, self._steps_per_epoch, seed, state.position)
        if self._streams and self.ranks.size > 1:
            return self._in_step_with_others(batches)
        return batches

    def _in_step_with_others(self, batches: Iterator[Examples]) -> Iterator[Examples]:
        """Streams differ in length: a process whose own has ended takes part with no rows."""
        while True:
            rows = next(batches, self.source.sample(0))
            self._size = self.ranks.count(len(rows))
            if not self._size:
                return
            yield rows

    def _stretch(self) -> int:
        """The steps to take between looks at the objective: a fraction of a second's worth."""
        budget = 1e10 if self.network.device.type == "cpu" else 1e13
        return max(4, min(50, int(budget / (self.spec.row_work * self.spec.batch_size))))

    def _scheduled_rate(self) -> float:
        step, total = self.state.step, self._length
        if self.spec.schedule == "constant":
            factor = 1.0
        elif total:
            factor = min(
                1,
                (step + 1) / min(self.warming * total, 200),
                max(total - step, 1) / (self.cooling * total),
            )
        else:
            factor = min(UNENDING_RATE, (step + 1) / 20)
        return float(self.spec.learning_rate * factor / 4**self.state.n_recoveries)

    def _new_graph(self) -> Replayed | None:
        return Replayed(self.generator) if self.is_replayed else None

    def _step(self, rows: Examples) -> None:
        result = self._evaluate(rows, self._size, is_step=True)
        self._values += result.values
        self.state.tally.values += result.values
        if self._counts:
            self._count(self.network.firings(result.trace.outputs[self.network.depth - 1]))
        self._descend(result)

    def _count(self, firings: Tensor) -> None:
        self.state.tally.firings += firings

    def _descend(self, result: Evaluation) -> None:
        self.state.update.step(self.network, result.gradients, self._rate)

    def _evaluate(self, rows: Examples, n_rows: int, is_step: bool = False) -> Evaluation:
        block = self.objective.block(rows, self.generator)
        return self.objective.evaluate([block], n_rows, generator=self.generator, is_step=is_step)

    def _sample(self) -> Examples:
        count = min(SAMPLE_ROWS, max(self.spec.batch_size, 2**22 // self.network.widest))
        count = count if self.spec.repeats == 1 else 2 * self.spec.batch_size
        if self._streams or self._kept_sample is None:
            self._kept_sample = self.source.sample(len(self.ranks.share(count)))
        return self._kept_sample

    def _evaluate_sample(self) -> Evaluation:
        rows = self._sample()
        return self._evaluate(rows, self.ranks.count(len(rows)))

    def _refresh(self) -> None:
        self.state.update.refresh(self.network, self._evaluate_sample().trace, self.ranks)

    def _snapshot(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self.objective.tensors()]

    def _review(self, before: list[Tensor], n_steps: int) -> None:
        """Account for a stretch of steps, and undo it if it diverged."""
        state, values = self.state, self._values.tolist()
        self._values.zero_()
        value = sum(values[:-1]) / max(n_steps, 1)
        weights = float(torch.stack([p.sum() for p in self.network.parameters]).sum())
        best = min(state.best_value, state.first_value)
        is_sound = math.isfinite(weights + value) and (
            value <= self._limit(best) or not self._is_far_worse_than(state.safe)
        )
        if is_sound:
            # A stretch that is on its way up is no place to go back to.
            state.safe = before if value <= 1.5 * best else state.safe
            state.best_value = min(1.05 * best, value)
        else:
            self._recover()
            sound = self._evaluate_sample().values
            values = (n_steps * sound).tolist()
            self.readings = [it._replace(values=sound) for it in self.readings]
            torch.mul(sound, state.tally.n_steps, out=state.tally.values)
            state.tally.firings.nan_to_num_(0)
        self._tend(is_sound)
        state.position += n_steps
        state.epoch_values = [a + b for a, b in zip(state.epoch_values, values, strict=True)]

    def _limit(self, value: float) -> float:
        """A fit that is nearly exact swings by large factors, harmlessly."""
        return float(BLOW_UP * value + self.state.first_value / 4 + 1e-3 * self.spec.widths[-1])

    def _is_far_worse_than(self, earlier: list[Tensor]) -> bool:
        """Hard or wild rows can spoil a stretch's mean without any harm to the network."""
        values = []
        for tensors in earlier, self._snapshot():
            torch._foreach_copy_(self.objective.tensors(), tensors)
            self.reseeded(self.state.step)  # On few rows, other noise alone could look like ruin.
            values.append(float(self._evaluate_sample().objective))
        return not values[1] <= self._limit(values[0])

    def _tend(self, is_sound: bool) -> None:
        """Look after the network between stretches."""

    def _recover(self) -> None:
        state = self.state
        state.n_recoveries += 1
        torch._foreach_copy_(self.objective.tensors(), state.safe)
        hopeless = self.progress == 1 or not math.isfinite(state.first_value)
        if hopeless or state.n_recoveries > MAX_RECOVERIES:
            raise DivergenceError(
                f"Training diverged with solver={self.name!r} at learning_rate="
                f"{self.spec.learning_rate:g}. Lower learning_rate, or use scale='auto'."
            )
        for moments in state.update.moments:
            torch._foreach_zero_(moments)
        state.update.count.zero_()
        if state.n_recoveries == 1:
            message = "Training diverged; it went back a few steps and lowered the learning rate."
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class SoapDescent(Minibatch):
    name, rule, rate, n_steps = "soap", Soap, 8e-3, 1200


class SgdDescent(Minibatch):
    name, rule, rate = "sgd", Sgd, 0.02
