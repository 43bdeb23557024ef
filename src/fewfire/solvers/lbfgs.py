"""Full-batch L-BFGS, preconditioned by a Gauss-Newton estimate."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fewfire.data.rows import Rows
from fewfire.errors import DivergenceError
from fewfire.machine.memory import require_memory
from fewfire.network.objective import Objective
from fewfire.network.terms import Block
from fewfire.solvers.curvature import LayerCurvature, estimate, solve
from fewfire.solvers.history import Reading
from fewfire.solvers.solver import Solver
from fewfire.spec import Spec

MEMORY = 10
#: The rows that show the curvature, and those that show which units fire.
SAMPLE_ROWS, WATCHED_ROWS = 1500, 256
#: ``tol`` is a gain over WINDOW iterations. On large jobs it is foreseen from the last GLIMPSE.
WINDOW, GLIMPSE = 5, 3
#: A job of more multiplications than this an evaluation starts on a few hundred rows, or on enough
#: for LEAST_WORK, below which the bookkeeping costs more.
LARGE_JOB, FEWEST_ROWS, LEAST_WORK = 2e7, 500, 1e7
#: It takes GROWTH times as many after STAGE iterations, or once the gain is below SAMPLE_TOL over
#: their share of all rows: from then on it would mostly learn what is peculiar to them.
GROWTH, STAGE, SAMPLE_TOL = 2.5, 18, 1e-3


@dataclass
class LbfgsState:
    #: The latest steps, and the changes of gradient that they caused, in a ring.
    steps: Tensor
    changes: Tensor
    #: ``steps @ changes.T``, where the step is not the newer of the two.
    products: Tensor
    #: The ring's slots in use, oldest first.
    order: list[int] = field(default_factory=list)
    curvature: list[LayerCurvature] = field(default_factory=list)
    #: The objective at each iteration since the rows or the precision last changed.
    values: list[float] = field(default_factory=list)
    #: The factor by which the estimated curvature is off along a recent step.
    scale: float = 1.0
    #: How many more times the rows have to grow until they are all.
    n_growths: int = 0
    n_iter: int = 0
    rounded: bool = False
    converged: bool = False


def memory_needed(spec: Spec, n_rows: int) -> int:
    values = 2 * n_rows * spec.widths[0] + (2 * MEMORY + 12) * spec.n_weights
    return values * spec.like.itemsize


class Lbfgs(Solver):
    name, converges = "lbfgs", True
    source: Rows

    @classmethod
    def defaults(cls, spec: Spec, n_rows: int | None) -> dict[str, Any]:
        # The larger the job, the more slowly its last digits come, and the less they are worth.
        tol = 2e-5 + 3.5e-3 * ((n_rows or 0) * spec.n_weights / 3e7) ** 1.1
        # A GPU has no cheap early iterations on fewer rows, so it is less far on at the same gain.
        return {"max_iter": 400, "tol": min(3.5e-3 if spec.device.type == "cpu" else 2.4e-3, tol)}

    def __init__(self, objective: Objective, rows: Rows, n_rows: int, spec: Spec) -> None:
        super().__init__(objective, rows, n_rows, spec)
        network, self.tol = self.network, spec.tol
        remedy = "Use solver='soap', which holds one batch at a time."
        require_memory(memory_needed(spec, len(rows)), spec.device, "L-BFGS", remedy)
        rounded = self.round_if_faster(min(n_rows, self.block_size))
        self._sizes = [parameter.numel() for parameter in network.parameters]
        like = network.parameters[0]
        ring = like.new_zeros(MEMORY, sum(self._sizes))
        self.state = LbfgsState(ring, ring.clone(), like.new_zeros(MEMORY, MEMORY), rounded=rounded)
        self._is_large = n_rows * network.n_weights >= LARGE_JOB and spec.max_iter >= 100
        if self._is_large and network.device.type == "cpu":
            self.state.n_growths = max(
                0,
                round(math.log(n_rows / max(FEWEST_ROWS, LEAST_WORK / network.n_weights), GROWTH)),
            )
        self._sample = rows.sample(
            len(self.ranks.share(min(SAMPLE_ROWS, 2**24 // network.widest + 64)))
        )
        self._watched = objective.feed(rows.sample(WATCHED_ROWS), None).inputs
        self._loaded: tuple[float, bool] | None = None
        self._blocks: list[Block] = []

    @property
    def n_iter(self) -> int:
        return self.state.n_iter

    @property
    def finished(self) -> bool:
        return self.state.converged or super().finished

    @property
    def progress(self) -> float:
        """The gain falls about geometrically, so its logarithm tells how near ``tol`` is."""
        gain = self._gain()
        nearness = math.log(gain) / math.log(self.tol) if 0 < self.tol < gain < 1 else 0.0
        return max(self.n_iter / self.spec.max_iter, nearness**2 * self._share())

    def advance(self) -> list[float]:
        state = self.state
        self._load()
        if self.n_iter in (1, 3) or self.n_iter % (2 * WINDOW) == 0:
            self._refresh_curvature()
        moved = self._search(self._direction())
        if not moved and not state.rounded:
            state.order.clear()
            self._refresh_curvature()
            moved = self._search(self._direction())
        state.n_iter += 1
        state.values.append(sum(self._terms[:-1]))
        self.readings.append(self._reading())
        settled = not state.n_growths and self._gain() < self.tol
        # Rounding can stall the search, or feign convergence.
        due = state.rounded and (settled or not moved or self.n_iter % (2 * WINDOW) == 0)
        if due and not (moved and self.rounding_is_harmless(self._sample)):
            state.rounded, state.values, state.order = False, [], []
            return self._terms
        state.converged = not state.n_growths and (settled or not moved)
        is_late = len(state.values) > STAGE or self.n_iter > self.spec.max_iter / 2
        if state.n_growths and (not moved or is_late or self._gain() < SAMPLE_TOL / self._share()):
            state.n_growths, state.values = state.n_growths - 1, []
        return self._terms

    def _reading(self) -> Reading:
        network, values = self.network, torch.tensor(self._terms, dtype=torch.float64, device="cpu")
        if not self.has_code:
            return Reading(self.n_iter, values, values, 0)
        firings = network.firings(network.run(self._watched, 0, network.depth))
        return Reading(self.n_iter, values, firings, len(self._watched))

    def _gain(self) -> float:
        """The share by which the objective fell over the last iterations."""
        values, span = self.state.values, GLIMPSE if self._is_large else WINDOW
        if len(values) <= span:
            return math.inf
        return (values[-span - 1] - values[-1]) / max(abs(values[-1]), 1e-30) * WINDOW / span

    def _share(self) -> float:
        """The share of the rows in use: early iterations gain nothing from seeing them all."""
        return float(GROWTH**-self.state.n_growths)

    def _load(self) -> None:
        """Make the blocks and evaluate on them, if the share or the precision has changed."""
        share, network = self._share(), self.network
        if self._loaded == (share, self.state.rounded):
            return
        self._loaded, self._blocks = (share, self.state.rounded), []
        if not self.state.rounded:
            network.precision = network.dtype
        rows = (
            self.source if share == 1 else self.source.spread(math.ceil(share * len(self.source)))
        )
        self._blocks = [self.objective.block(block) for block in rows.blocks(self.block_size)]
        self._n_rows = self.ranks.count(len(rows))
        self._position = _flat(network.parameters)
        self._terms, self._gradient = self._evaluate(self._position)
        if not math.isfinite(sum(self._terms)):
            raise DivergenceError(
                "The objective is not finite: the values are too large. Use scale='auto'."
            )
        self.state.values = self.state.values or [sum(self._terms[:-1])]

    def _refresh_curvature(self) -> None:
        state, generator = self.state, self.reseeded(self.n_iter)
        state.curvature = estimate(
            self.objective, self._sample, state.curvature, generator, self.ranks
        )

    def _evaluate(self, position: Tensor) -> tuple[list[float], Tensor]:
        torch._foreach_copy_(self.network.parameters, self._shaped(position))
        result = self.objective.evaluate(self._blocks, self._n_rows)
        return result.values.tolist(), _flat(result.gradients)

    def _precondition(self, vector: Tensor) -> Tensor:
        return _flat(solve(self.network, self.state.curvature, self._shaped(vector)))

    def _direction(self) -> Tensor:
        """The two-loop recursion, with each loop written as one triangular solve."""
        state, gradient = self.state, self._gradient
        if not state.order:
            return self._precondition(gradient).mul_(-0.3)
        newest, order = state.order[-1], torch.tensor(state.order, device=gradient.device)
        if self.n_iter < WINDOW or self.n_iter % WINDOW == 0 or len(order) == 1:
            change = state.changes[newest]
            state.scale = float(
                state.products[newest, newest] / change.dot(self._precondition(change))
            )
        products = state.products[order][:, order].triu()

        def solved(matrix: Tensor, right: Tensor, upper: bool) -> Tensor:
            result = torch.linalg.solve_triangular(matrix, right[order, None], upper=upper)
            return torch.zeros_like(right).index_copy_(0, order, result[:, 0])

        first = solved(products, state.steps @ gradient, True)
        middle = self._precondition(gradient - first @ state.changes).mul_(state.scale)
        second = solved(products.T, state.products.diag() * first - state.changes @ middle, False)
        return middle.add_(second @ state.steps).neg_()

    def _search(self, direction: Tensor) -> bool:
        """Backtrack along ``direction`` to a sufficient decrease, and say whether one was found."""
        value, slope, length = sum(self._terms[:-1]), float(self._gradient.dot(direction)), 1.0
        patience = 4 if self.state.order and self.state.rounded else 12
        for _ in range(patience if slope < 0 else 0):
            position = torch.add(self._position, direction, alpha=length)
            terms, gradient = self._evaluate(position)
            rise = sum(terms[:-1]) - value
            if rise < 1e-4 * length * slope:
                self._remember(direction.mul_(length), gradient - self._gradient)
                self._position, self._terms, self._gradient = position, terms, gradient
                return True
            parabola = length * slope / (2 * (length * slope - rise))
            length *= min(0.5, parabola) if parabola > 0.1 else 0.1
        torch._foreach_copy_(self.network.parameters, self._shaped(self._position))
        return False

    def _remember(self, step: Tensor, change: Tensor) -> None:
        state = self.state
        if not step.dot(change) > 0:
            return
        slot = state.order.pop(0) if len(state.order) == MEMORY else len(state.order)
        state.order.append(slot)
        state.steps[slot], state.changes[slot] = step, change
        state.products[:, slot] = state.steps @ change

    def _shaped(self, vector: Tensor) -> list[Tensor]:
        parts = zip(vector.split_with_sizes(self._sizes), self.network.parameters, strict=True)
        return [part.view(parameter.shape) for part, parameter in parts]


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
