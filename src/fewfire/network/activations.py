"""Elementwise activations. To add one, write its class and enter it in ``ACTIVATIONS``."""

import torch
from torch import Tensor, nn

aten = torch.ops.aten


class Activation:
    """The identity, and the interface of the others."""

    module: type[nn.Module] = nn.Identity
    onnx = "Identity"
    #: The values of a unit that is off and fully on; None if the activation is unbounded.
    bounds: tuple[float, float] | None = None

    def apply(self, z: Tensor) -> Tensor:
        """Return ``f(z)``, overwriting ``z``."""
        return z

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        """Return ``upstream · f'(z)``, given ``a = f(z)``; may overwrite ``upstream``."""
        return upstream

    def inverse(self, a: Tensor) -> Tensor:
        """Return a finite ``z`` with ``f(z) ≈ a``, from which to start a bias."""
        return a


class Sigmoid(Activation):
    module = nn.Sigmoid
    onnx = "Sigmoid"
    bounds = (0.0, 1.0)

    def apply(self, z: Tensor) -> Tensor:
        return z.sigmoid_()

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return aten.sigmoid_backward.grad_input(upstream, a, grad_input=upstream)

    def inverse(self, a: Tensor) -> Tensor:
        return torch.logit(a, eps=1e-3)


class Tanh(Activation):
    module = nn.Tanh
    onnx = "Tanh"
    bounds = (-1.0, 1.0)

    def apply(self, z: Tensor) -> Tensor:
        return z.tanh_()

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return aten.tanh_backward.grad_input(upstream, a, grad_input=upstream)

    def inverse(self, a: Tensor) -> Tensor:
        return a.clamp(-0.998, 0.998).atanh()


class Relu(Activation):
    module = nn.ReLU
    onnx = "Relu"

    def apply(self, z: Tensor) -> Tensor:
        return z.relu_()

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return aten.threshold_backward.grad_input(upstream, a, 0, grad_input=upstream)


class Elu(Activation):
    module = nn.ELU
    onnx = "Elu"

    def apply(self, z: Tensor) -> Tensor:
        return nn.functional.elu_(z)

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return upstream.addcmul_(upstream, a.clamp(max=0))


ACTIVATIONS: dict[str, Activation] = {
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "relu": Relu(),
    "elu": Elu(),
    "linear": Activation(),
}
