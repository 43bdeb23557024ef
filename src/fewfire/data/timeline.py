"""When each row was, and of which machine; and the order that this gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fewfire.io.matrices import Array

DAY = 86_400
#: More rows than this share must follow their predecessors, for a file to be in order.
ORDERED = 0.9


@dataclass
class Timeline:
    """When each row was. Without times, the rows' numbers stand for them."""

    #: Seconds, by which to sort; and as the clock on the wall showed them, if they are dates.
    times: Array
    local: Array | None
    #: Each row's place in ``names``, the machines.
    groups: Array
    names: list[Any]
    n_missing: int = 0

    @classmethod
    def counted(cls, n_rows: int) -> Self:
        return cls(np.arange(n_rows), None, np.zeros(n_rows, np.int32), [None])

    @cached_property
    def order(self) -> Array:
        """The rows, machine by machine, in time. Rows of the same time keep their order."""
        return np.lexsort([self.times, self.groups])

    @cached_property
    def positions(self) -> Array:
        """Each row's place in that order."""
        return np.argsort(self.order)

    @cached_property
    def steps(self) -> Array:
        """In that order, the time since the row before; infinite for a machine's first."""
        steps = np.diff(self.times[self.order], prepend=-np.inf)
        return np.where(np.diff(self.groups[self.order], prepend=-1) != 0, np.inf, steps)

    @cached_property
    def usual_step(self) -> float:
        steps = self.steps[(self.steps > 0) & (self.steps < np.inf)]
        return float(np.median(steps)) if len(steps) else 1.0

    @property
    def repeats(self) -> float:
        """The share of the rows that have the time of the one before."""
        return float(np.mean(self.steps == 0))

    @cached_property
    def shares(self) -> tuple[float, float]:
        """The shares of rows that are earlier, and later, than the one before of their machine."""
        order = np.argsort(self.groups, kind="stable")
        steps = np.diff(self.times[order])[np.diff(self.groups[order]) == 0]
        return float((steps < 0).sum() / len(order)), float((steps > 0).sum() / len(order))

    @property
    def is_ordered(self) -> bool:
        """Whether the file runs forwards in time, or backwards."""
        return max(self.shares) > ORDERED * sum(self.shares)

    def local_at(self, rows: Array) -> Array | None:
        return None if self.local is None else self.local[rows]

    def moments(self, rows: Array) -> Array:
        """Return these rows' times as a user would write them."""
        if self.local is None:
            return self.times[rows]
        return np.rint(self.local[rows] * 1e6).astype("M8[us]")

    def remarks(self, pause: float) -> list[str]:
        counts = {
            "out of order, and sorted": round(self.shares[0] * len(self.times)),
            "at the time of the row before": int((self.steps == 0).sum()) - self.n_missing,
            "without a time, kept after the row before": self.n_missing,
            "after a pause, where the windows start afresh": int(
                ((self.steps > pause) & (self.steps < np.inf)).sum()
            ),
        }
        return [f"{n:,} row{'s' * (n > 1)} {what}" for what, n in counts.items() if n > 0]
