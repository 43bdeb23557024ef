"""Rules that turn a minibatch's gradient into a step. Their tensors are changed only in place."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from fewfire.machine.ranks import Ranks
from fewfire.network.network import Network, Trace
from fewfire.solvers.basis import Basis

AXES = 48
REFRESH_STEPS = 40


@dataclass
class Sgd:
    """Stochastic gradient descent with Nesterov momentum of 0.9."""

    #: For each parameter, the running averages that the rule keeps.
    moments: list[list[Tensor]]
    count: Tensor

    n_moments = 1

    @classmethod
    def start(cls, network: Network) -> Self:
        moments = [[torch.zeros_like(p) for p in network.parameters] for _ in range(cls.n_moments)]
        return cls(moments, torch.zeros((), dtype=torch.float32, device=network.device))

    def is_stale(self, step: int) -> bool:
        """Whether `refresh` must be called before this step."""
        return False

    def refresh(self, network: Network, trace: Trace, ranks: Ranks) -> None:
        """Update what the rule knows of the layers' inputs and errors."""

    def step(self, network: Network, gradients: list[Tensor], rate: Tensor) -> None:
        for parameter, gradient, velocity in zip(
            network.parameters, gradients, *self.moments, strict=True
        ):
            torch.add(gradient, velocity, alpha=0.9, out=velocity)
            parameter.addcmul_(gradient.add_(velocity, alpha=0.9), rate, value=-1)


@dataclass
class Adam(Sgd):
    n_moments = 2
    betas = (0.9, 0.99)

    def step(self, network: Network, gradients: list[Tensor], rate: Tensor) -> None:
        self.count.add_(1)
        self._adam(network.parameters, gradients, rate)

    def _adam(
        self,
        parameters: list[Tensor],
        gradients: list[Tensor],
        rate: Tensor,
        part: slice = slice(None),
    ) -> None:
        # The kernel behind torch.optim.Adam(fused=True), whose first use costs a second of imports.
        torch._fused_adam_(
            parameters[part],
            [gradient.contiguous() for gradient in gradients[part]],
            self.moments[0][part],
            self.moments[1][part],
            [],
            [self.count] * len(parameters[part]),
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


@dataclass
class Soap(Adam):
    """Adam in the principal axes of each layer's centred inputs and of its errors."""

    #: For each matrix, the bases of its two dimensions. A sparse code's dimension has none.
    bases: list[list[Basis | None]] = field(default_factory=list)

    betas = (0.8, 0.97)

    def is_stale(self, step: int) -> bool:
        """The axes drift ever more slowly: refresh four times for each doubling of the steps."""
        period = REFRESH_STEPS << max(0, (step // REFRESH_STEPS).bit_length() - 3)
        return step % period == 0 or step == REFRESH_STEPS // 4

    def refresh(self, network: Network, trace: Trace, ranks: Ranks) -> None:
        """Find the axes, and the layers' centres, from the trace of a sample."""
        first = not self.bases
        if first:
            self.bases = [[None, None] for _ in network.matrices]
        # Tied layers come last, so the first layers are the first users of the matrices.
        for index, (layer, bases) in enumerate(zip(network.layers, self.bases, strict=False)):
            momentum, square = (moments[index] for moments in self.moments)
            plain = _unrotated(momentum, bases)
            inputs, errors = layer.as_rows(trace.operands[index], trace.errors[index])
            if isinstance(inputs, Tensor) and (first or index):
                inputs = inputs.to(network.dtype)
                mean = ranks.total([inputs.sum(0)])[0] / ranks.count(len(inputs))
                inputs = inputs - layer.shift_centre(mean)
                _replace(bases, int(layer.transposed), Basis.of(inputs, AXES, ranks))
            if isinstance(errors, Tensor):
                _replace(bases, int(not layer.transposed), Basis.of(errors, AXES, ranks))
            momentum.copy_(_rotated(plain, bases))
            # Momentum may land on an axis whose mean square is small; that step would be huge.
            torch.maximum(square, momentum.square().mul_(8), out=square)

    def step(self, network: Network, gradients: list[Tensor], rate: Tensor) -> None:
        n = len(self.bases)
        rotated = [
            _rotated(gradient.to(network.precision), bases).to(network.dtype)
            for gradient, bases in zip(gradients, self.bases, strict=False)
        ]
        steps = [torch.zeros_like(matrix) for matrix in network.matrices]
        self.count.add_(1)
        self._adam(steps + network.parameters[n:], rotated + gradients[n:], rate)
        for matrix, step, bases in zip(network.matrices, steps, self.bases, strict=True):
            matrix.add_(_unrotated(step.to(network.precision), bases))


def _replace(bases: list[Basis | None], dim: int, new: Basis) -> None:
    """Overwrite a basis in place, where a captured CUDA graph will look for it."""
    old = bases[dim]
    if old is None:
        bases[dim] = new
    else:
        torch._foreach_copy_(old.parts, new.parts)


def _rotated(matrix: Tensor, bases: list[Basis | None]) -> Tensor:
    for dim, basis in enumerate(bases):
        matrix = basis.to(matrix.dtype).rotate(matrix, dim) if basis else matrix
    return matrix


def _unrotated(matrix: Tensor, bases: list[Basis | None]) -> Tensor:
    for dim, basis in enumerate(bases):
        matrix = basis.to(matrix.dtype).unrotate(matrix, dim) if basis else matrix
    return matrix
