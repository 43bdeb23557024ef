"""The one training loop: history, early stopping, progress, checkpoints and interruption."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fewfire.solvers.checkpoint import Checkpoint
from fewfire.solvers.history import History, Point, in_words
from fewfire.solvers.progress import Reporter, progress_bar
from fewfire.solvers.solver import Solver


class Stopped(Exception):
    """The user's callback has ended the fit."""


@dataclass
class Record:
    """What the loop remembers of a run."""

    history: History = field(default_factory=History)
    #: The held-out loss, as last measured.
    validation: float | None = None
    #: The network at its lowest watched value, and how many iterations ago that was.
    best: list[Tensor] = field(default_factory=list)
    best_value: float = math.inf
    n_stale: int = 0


@dataclass
class Stopping:
    """Stop when the watched value has not fallen by a share ``tol`` for ``patience`` iterations.

    The value is ``validate()`` if given, and the best network is then the one that is kept.
    Otherwise it is the training objective.
    """

    patience: int
    tol: float
    validate: Callable[[], float] | None = None


@dataclass
class Loop:
    solver: Solver
    stopping: Stopping | None = None
    checkpoint: Checkpoint | None = None
    record: Record = field(default_factory=Record)

    def resume(self, saved: dict[str, Any]) -> None:
        torch._foreach_copy_(self._tensors, saved["network"])
        self.solver.state, self.record = saved["solver"], Record(**saved["record"])

    def run(self) -> None:
        """Train to the end. If interrupted, stop at a consistent state, save it, then raise."""
        spec = self.solver.spec
        try:
            with progress_bar(spec.title, self.solver.ranks.leads and spec.verbose) as report:
                # The user's own signal handler may return instead of raising.
                while not self._finished:
                    with (
                        _deferred_signals() as received,
                        # Otherwise a small step is mostly torch's bookkeeping.
                        nullcontext() if self.solver.is_replayed else torch.inference_mode(),
                    ):
                        is_stopped = self._advance_until(received, report)
                        self._save()
                    if is_stopped:
                        raise Stopped
        finally:
            if self.record.best:
                torch._foreach_copy_(self._tensors, self.record.best)

    def _advance_until(self, received: list[int], report: Reporter) -> bool:
        """Return whether the callback asked to stop."""
        solver = self.solver
        while not self._finished:
            n_iter = solver.n_iter
            entry = solver.objective.named(solver.advance())
            points = self._points(n_iter + 1, entry if solver.n_iter > n_iter else None)
            for point in points:
                self.record.history.add(point)
                report(solver.progress, in_words(point))
            if solver.ranks.count(len(received)):
                received[:] = received or [signal.SIGINT]
                return False
            if self._is_told_to_stop(points):
                return True
            if self.checkpoint and self.checkpoint.is_due:
                self._save()
        return False

    def _is_told_to_stop(self, points: list[Point]) -> bool:
        callback, ranks = self.solver.spec.callback, self.solver.ranks
        with torch.inference_mode(False):
            return bool(callback and ranks.count(ranks.leads and any(map(callback, points))))

    @property
    def _tensors(self) -> list[Tensor]:
        return self.solver.objective.tensors()

    @property
    def _finished(self) -> bool:
        stalled = self.stopping is not None and self.record.n_stale >= self.stopping.patience
        return stalled or self.solver.finished

    def _close_iteration(self, entry: dict[str, float]) -> None:
        record, stopping = self.record, self.stopping
        if stopping:
            value = entry["objective"]
            if stopping.validate:
                value = record.validation = stopping.validate()
                if value < record.best_value:
                    record.best = [tensor.clone() for tensor in self._tensors]
            improved = value < record.best_value * (1 - stopping.tol)
            record.n_stale = 0 if improved else record.n_stale + 1
            record.best_value = min(record.best_value, value)

    def _points(self, epoch: int, finished: Point | None) -> list[Point]:
        """Take the solver's readings. If an iteration is ``finished``, these are its means."""
        solver, record, points = self.solver, self.record, list[Point]()
        for step, values, firings, n_rows in solver.readings:
            points.append({"step": step, "epoch": epoch, **solver.objective.named(values.tolist())})
            if solver.has_code:
                (firings,), n_rows = solver.ranks.total([firings]), solver.ranks.count(n_rows)
                points[-1] |= record.history.census(firings, n_rows)
        solver.readings.clear()
        earlier = record.validation
        if finished:
            self._close_iteration(finished)
        if self.stopping and self.stopping.validate and points:
            if record.validation is None:
                record.validation = self.stopping.validate()
            for point in points:
                point["validation"] = record.validation if earlier is None else earlier
            points[-1]["validation"] = record.validation
        return points

    def _save(self) -> None:
        if self.checkpoint:
            state = {"solver": self.solver.state, "record": vars(self.record)}
            self.checkpoint.save({"seed": self.solver.spec.seed, "network": self._tensors, **state})


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Hold back Ctrl-C and SIGTERM until the block ends. A second signal acts at once."""
    received: list[int] = []
    previous: dict[int, Any] = {}

    def deliver() -> None:
        while previous:
            signal.signal(*previous.popitem())
        if received:
            signal.raise_signal(received.pop())

    def hold(number: int, _: object) -> None:
        if received:
            deliver()
        else:
            received.append(number)

    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            if signal.getsignal(number) not in (None, signal.SIG_IGN):
                previous[number] = signal.signal(number, hold)
    try:
        yield received
    finally:
        deliver()
