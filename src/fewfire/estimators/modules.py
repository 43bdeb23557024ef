"""A trained network as a plain ``torch.nn.Module``."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from fewfire.estimators.scaling import Scaling
from fewfire.estimators.weights import LayerWeights
from fewfire.io.matrices import Array
from fewfire.network.activations import ACTIVATIONS


class Scale(nn.Module):
    """``(x − offset) / spread``, with the training mean in place of NaN."""

    offset: Tensor
    spread: Tensor
    mean: Tensor

    def __init__(self, offset: Array, spread: Array, mean: Array) -> None:
        super().__init__()
        for name, values in {"offset": offset, "spread": spread, "mean": mean}.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(x.isnan(), self.mean, (x - self.offset) / self.spread)


class Unscale(Scale):
    def forward(self, x: Tensor) -> Tensor:
        return x * self.spread + self.offset


class TopK(nn.Module):
    """Keep each row's ``k`` largest values, if they are positive."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor) -> Tensor:
        values, units = x.topk(self.k)
        return torch.zeros_like(x).scatter(-1, units, values.relu())


class JumpReLU(nn.Module):
    """Keep the values above their unit's threshold."""

    thresholds: Tensor

    def __init__(self, thresholds: Array) -> None:
        super().__init__()
        self.register_buffer("thresholds", torch.tensor(thresholds))

    def forward(self, x: Tensor) -> Tensor:
        return x * (x > self.thresholds)


def _modules(layers: list[LayerWeights]) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for layer in layers:
        # Built on no device, so that no random numbers are drawn from torch's global generator.
        linear = nn.Linear(len(layer.coef), len(layer.intercept), device="meta")
        linear.weight = nn.Parameter(torch.tensor(layer.coef.T.copy()))
        linear.bias = nn.Parameter(torch.tensor(layer.intercept))
        if layer.thresholds is None:
            modules += [linear, ACTIVATIONS[layer.activation].module()]
        else:
            is_top_k = layer.activation == "topk"
            modules += [linear, TopK(layer.k) if is_top_k else JumpReLU(layer.thresholds)]
    return modules


def autoencoder(
    layers: list[LayerWeights], depth: int, scaling: Scaling, output: str
) -> nn.Sequential:
    dtype = layers[0].coef.dtype
    units = [part.astype(dtype) for part in (scaling.offset, scaling.spread, scaling.mean)]
    encoder = nn.Sequential(Scale(*units), *_modules(layers[:depth]))
    decoder = nn.Sequential(
        *_modules(layers[depth:])[:-1], ACTIVATIONS[output].module(), Unscale(*units)
    )
    return nn.Sequential(OrderedDict(encoder=encoder, decoder=decoder)).eval()
