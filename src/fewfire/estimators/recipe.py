"""The parts of an objective by name, with every "auto" decided; and the objective they make."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fewfire.estimators.scaling import Scaling
from fewfire.io.matrices import as_tensor
from fewfire.network.activations import Activation
from fewfire.network.feeds import Reconstruction
from fewfire.network.losses import Loss, row_loss
from fewfire.network.network import Network
from fewfire.network.noise import NOISES, Noise
from fewfire.network.objective import Objective
from fewfire.network.penalties import PENALTIES


@dataclass
class Recipe:
    loss: str = "squared"
    output: str = "linear"
    weight_decay: float = 0.0
    sparsity: str | None = None
    sparsity_target: float = 0.1
    sparsity_weight: float = 0.0
    noise: str | None = None
    noise_level: float = 0.0

    def loss_for(self, scaling: Scaling) -> Loss:
        return row_loss(self.loss, self.output, scaling.n_numbers, scaling.category_sizes)

    def noise_for(self, scaling: Scaling, like: Tensor) -> Noise | None:
        if self.noise is None:
            return None
        low, high = (as_tensor(limit).to(like) for limit in (scaling.low, scaling.high))
        sources = (
            torch.from_numpy(scaling.sources).to(like.device) if scaling.category_sizes else None
        )
        return NOISES[self.noise](self.noise_level, low, high, sources)

    def feed_for(self, scaling: Scaling, like: Tensor, gaps: bool = False) -> Reconstruction:
        fill = as_tensor(scaling.mean).to(like) if gaps or scaling.has_gaps else None
        return Reconstruction(self.noise_for(scaling, like), fill)

    def objective(self, network: Network, scaling: Scaling, gaps: bool = False) -> Objective:
        """``gaps`` allows for missing cells although the training rows had none."""
        code, penalty = network.layers[network.depth - 1], None
        if self.sparsity in PENALTIES:
            assert isinstance(code.activation, Activation)
            kind = PENALTIES[self.sparsity]
            penalty = kind(self.sparsity_weight, self.sparsity_target, code.activation)
        feed = self.feed_for(scaling, code.bias, gaps)
        return Objective(network, self.loss_for(scaling), feed, self.weight_decay, penalty)
