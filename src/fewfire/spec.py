"""A run with every "auto" decided, and the choices of shape that the scaling also depends on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch

from fewfire.conflicts import activation
from fewfire.machine.hardware import CPU
from fewfire.network.network import Network
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.settings import AutoencoderSettings, RunSettings, listed, unless_auto

#: Below this rate the weights stand still, so nothing that they would have to follow may move.
NEGLIGIBLE_RATE = 1e-6

#: Is given each point of a run's history, and ends the fit if it returns True.
Callback = Callable[[dict[str, float]], bool | None]


@dataclass(frozen=True)
class Spec:
    """The fields mean what the parameters of the same names do."""

    #: What it was resolved from.
    settings: RunSettings
    #: Every layer's width, from the network's inputs to its outputs.
    widths: tuple[int, ...]
    hidden: tuple[int, ...]
    activation: str = "linear"
    output: str = "linear"
    tied: bool = False
    loss: str = "squared"
    weight_decay: float = 0.0
    sparsity: str | None = None
    sparsity_target: float = 0.1
    sparsity_weight: float = 0.0
    k: int = 0
    #: The prefixes that are shorter than the code.
    nested: tuple[int, ...] = ()
    noise: str | None = None
    noise_level: float = 0.0
    dropout: float = 0.0
    #: At how many of a picture's positions the average weight is used.
    repeats: float = 1

    #: A key of ``SOLVERS``.
    solver: str = ""
    max_iter: int = 0
    tol: float = 0.0
    #: The ``tol`` by which the loop watches the objective, or the held-out loss, if it does.
    stopping_tol: float | None = None
    batch_size: int = 0
    learning_rate: float = 0.0
    schedule: str = "auto"
    early_stopping: bool = False
    #: The epochs without a gain after which it stops early.
    patience: int = 10
    #: Whether the run is a piece of a longer one, whose end is not known.
    open_ended: bool = False
    #: Whether a new network starts as a linear denoiser, and not at random.
    starts_linear: bool = False

    precision: str = "auto"
    device: torch.device = CPU
    seed: int = 0
    verbose: bool | str = False
    title: str = "Training"
    callback: Callback | None = None

    def for_network(self, network: Network) -> Spec:
        widths = network.layers[0].widths[0], *(layer.widths[1] for layer in network.layers)
        hidden = widths[1 : network.depth + 1]
        return replace(self, widths=widths, hidden=hidden, k=network.code_layer.k)

    @property
    def n_weights(self) -> int:
        return sum(a * b for a, b in pairwise(self.widths))

    @property
    def row_work(self) -> float:
        """The multiplications that a forward pass spends on one row."""
        return self.n_weights * self.repeats

    @property
    def like(self) -> torch.Tensor:
        """A tensor of the type to train in, on the device to train on."""
        dtype = torch.float64 if self.precision == "float64" else torch.float32
        return torch.empty(0, dtype=dtype, device=self.device)


def hidden(s: AutoencoderSettings, width: int, n_rows: int = 0) -> tuple[int, ...]:
    if not isinstance(s.hidden, str):
        return tuple(int(size) for size in np.atleast_1d(s.hidden))
    if s.nested is not None:
        return (max(hidden(replace(s, nested=None), width, n_rows)[-1], 2 * max(listed(s.nested))),)
    if s.sparsity in SELECTIONS:
        # With more units than this for each row, they would only be copies of the rows.
        k = unless_auto(s.k, 1)
        wanted = max(min(8 * width, 16_384), 64, 4 * k)
        return (max(min(wanted, n_rows // 4) if n_rows else wanted, k),)
    if s.noise and not s.sparsity and n_rows >= 50_000 and 32 <= width <= 512:
        return 256, 256
    return (min(max(2 * width, 32), 256) if s.sparsity or s.noise else min(-(-width // 2), 128),)


def is_dictionary(s: AutoencoderSettings, width: int) -> bool:
    """Whether the code is a wide sparse one, which has a scaling and solvers of its own."""
    is_wide = activation(s) == "relu" and hidden(s, width)[-1] >= max(2 * width, 128)
    return s.sparsity in SELECTIONS or (s.sparsity == "l1" and is_wide and s.solver != "lbfgs")
