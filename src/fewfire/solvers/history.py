"""The course of a run: about a hundred points, however long it is."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.network.objective import Objective
from fewfire.spec import Callback

#: A history of twice as many points is thinned to this many.
POINTS = 100
#: A unit counts as dead if it has not fired for this many points.
SILENCE = 10

Point = dict[str, float]
Series = dict[str, list[float]]


class Reading(NamedTuple):
    """What a solver saw in the steps up to this one."""

    step: int
    #: The means of an evaluation's values.
    values: Tensor
    #: How often each code unit fired in ``n_rows`` rows, which are 0 if there is no such code.
    firings: Tensor
    n_rows: int


@dataclass
class Tally:
    """Sums over the steps since the last reading. The tensors are changed only in place."""

    values: Tensor
    firings: Tensor
    n_steps: int = 0
    n_rows: int = 0

    @classmethod
    def start(cls, objective: Objective) -> Self:
        bias = objective.network.code_layer.bias
        return cls(bias.new_zeros(len(objective.terms) + 1), torch.zeros_like(bias))

    def read(self, step: int) -> Reading:
        reading = Reading(step, self.values / self.n_steps, self.firings.clone(), self.n_rows)
        torch._foreach_zero_([self.values, self.firings])
        self.n_steps = self.n_rows = 0
        return reading


@dataclass
class History:
    series: Series = field(default_factory=dict)
    #: For each unit, the points since it last fired.
    silence: Tensor | None = None

    def census(self, firings: Tensor, n_rows: int) -> Point:
        if not n_rows:  # A stream has ended between two counts.
            return {name: self.series[name][-1] for name in ("active_units", "dead_share")}
        before = torch.full_like(firings, SILENCE) if self.silence is None else self.silence
        self.silence = (before + 1).masked_fill_(firings > 0, 0)
        n_dead = int((self.silence >= SILENCE).sum())
        return {"active_units": float(firings.sum()) / n_rows, "dead_share": n_dead / len(firings)}

    def add(self, point: Point) -> None:
        for name, number in point.items():
            self.series.setdefault(name, []).append(number)
        if len(steps := self.series["step"]) > 2 * POINTS:
            last = {math.ceil(step * POINTS / steps[-1]): i for i, step in enumerate(steps)}
            self.series = {name: [it[i] for i in last.values()] for name, it in self.series.items()}

    @property
    def latest(self) -> Point:
        return {name: numbers[-1] for name, numbers in self.series.items()}


def joined(first: Series, second: Series) -> Series:
    """Return the history of a run that carried on from another. NaN is what one did not measure."""
    if not (first and second):
        return first or second
    second = second | {"epoch": [first["epoch"][-1] + it for it in second["epoch"]]}
    if second["step"][0] <= first["step"][-1]:
        second["step"] = [first["step"][-1] + it for it in second["step"]]
    gaps = [math.nan] * len(first["step"])
    return {name: first.get(name, gaps) + numbers for name, numbers in second.items()}


def onward(callback: Callback | None) -> Callback | None:
    """A fit may make several runs, and loggers want steps that only rise: count on through them.

    Only True stops the fit, and not whatever else a logger returns.
    """
    if callback is None:
        return None
    if not callable(callback):
        raise FewfireError(f"callback must be a function, not {callback!r}.")
    offset = last = 0.0

    def call(point: Point) -> bool:
        nonlocal offset, last
        offset = last if point["step"] + offset <= last else offset
        last = point["step"] + offset
        answer = callback(point | {"step": int(last)})
        return isinstance(answer, bool | np.bool_ | Tensor) and bool(answer)

    return call


def in_words(point: Point) -> str:
    """Return a point as the progress bar has it, by the names that its plot has."""
    names = ["objective"] * (point["objective"] != point["loss"]) + ["loss", "validation"]
    words = [f"step {point['step']:,}", *(f"{it} {point[it]:.4g}" for it in names if it in point)]
    if "active_units" in point:
        words += [f"active units {point['active_units']:.3g}", f"dead {point['dead_share']:.0%}"]
    return "  ".join(words)
