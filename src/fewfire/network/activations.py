"""Elementwise activations. To add one, write its class and enter it in ``ACTIVATIONS``."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

aten = torch.ops.aten


class Nonlinearity(ABC):
    """What follows a layer's product: an `Activation`, or a rule that selects a few units."""

    name: str
    #: The values of a unit that is off and fully on; None if the activation is unbounded.
    bounds: tuple[float, float] | None = None
    #: Whether it looks across rows, so that inference needs thresholds in its place.
    couples_rows = False

    @abstractmethod
    def apply(self, z: Tensor) -> Any: ...

    @abstractmethod
    def backward(self, a: Any, upstream: Any) -> Any: ...

    @property
    def parameters(self) -> list[Tensor]:
        return []

    def gradients(self, a: Any, error: Any) -> list[Tensor]:
        """Return the derivatives by ``parameters``, given the one by the pre-activations."""
        return []

    def formula(self, z: Tensor) -> Tensor:
        """Return the dense output, by operations that a `Formula` can record."""
        return self.apply(z)

    def fields(self) -> dict[str, Any]:
        """Return all that another tool, or a model file, must know of it."""
        return {"activation": self.name}


class Activation(Nonlinearity):
    """The identity, and the interface of the others."""

    name = "linear"
    #: Whether the derivative is continuous, which L-BFGS relies on.
    is_smooth = True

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
    name = "sigmoid"
    bounds = (0.0, 1.0)

    def apply(self, z: Tensor) -> Tensor:
        return z.sigmoid_()

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return aten.sigmoid_backward.grad_input(upstream, a, grad_input=upstream)

    def inverse(self, a: Tensor) -> Tensor:
        return torch.logit(a, eps=1e-3)


class Tanh(Activation):
    name = "tanh"
    bounds = (-1.0, 1.0)

    def apply(self, z: Tensor) -> Tensor:
        return z.tanh_()

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return aten.tanh_backward.grad_input(upstream, a, grad_input=upstream)

    def inverse(self, a: Tensor) -> Tensor:
        return a.clamp(-0.998, 0.998).atanh()


class Relu(Activation):
    name = "relu"
    is_smooth = False

    def apply(self, z: Tensor) -> Tensor:
        return z.relu_()

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return aten.threshold_backward.grad_input(upstream, a, 0, grad_input=upstream)


class Elu(Activation):
    name = "elu"

    def apply(self, z: Tensor) -> Tensor:
        return nn.functional.elu_(z)

    def backward(self, a: Tensor, upstream: Tensor) -> Tensor:
        return upstream.addcmul_(upstream, a.clamp(max=0))


ACTIVATIONS = {kind.name: kind() for kind in (Sigmoid, Tanh, Relu, Elu, Activation)}
