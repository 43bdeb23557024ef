import pytest
import torch
from torch.nn import functional

from fewfire.network.activations import ACTIVATIONS
from fewfire.network.convolution import Convolution
from fewfire.network.feeds import Examples
from fewfire.network.losses import Squared
from fewfire.network.network import Trace
from fewfire.network.objective import Objective
from fewfire.network.pooling import FAINT, SOFTNESS, Pooling
from fewfire.network.terms import Error
from fewfire.network.unet import random_unet

DOUBLE = torch.empty(0, dtype=torch.float64)


def normal(*shape, seed=0):
    return DOUBLE.new_empty(shape).normal_(generator=torch.Generator().manual_seed(seed))


def by_autograd(network, x, targets):
    """Return the gradients of the same network, written as patches times a matrix."""
    leaves = {id(it): it.clone().requires_grad_() for it in network.parameters}
    inputs = []
    for layer in network.layers:
        inputs.append(x := x + inputs[-layer.skip] if layer.skip else x)
        size, stride, (n, channels, height, _) = layer.size, layer.stride, x.shape
        patches = functional.unfold(x, size, 1, (size - stride) // 2, stride)
        patches = patches.view(n, channels, size**2, -1).transpose(1, 2).flatten(1, 2)
        z = leaves[id(layer.matrix)] @ patches + leaves[id(layer.bias)][:, None]
        x = functional.pixel_shuffle(z.unflatten(2, (height // stride, -1)), layer.grow)
        x = x.relu() if layer.activation.name == "relu" else x
    return torch.autograd.grad((x - targets).square().sum() / (2 * len(x)), list(leaves.values()))


@pytest.mark.parametrize(
    ("precision", "tolerance"), [(torch.float64, 1e-10), (torch.bfloat16, 0.2)]
)
def test_the_gradients_of_a_network_with_skips_are_autograds(precision, tolerance):
    network = random_unet(DOUBLE, torch.Generator().manual_seed(0))
    for layer in network.layers:
        layer.bias += 0.1 * normal(len(layer.bias))
    network.precision = precision
    x, targets = normal(2, 3, 16, 24), normal(2, 3, 16, 24, seed=1)
    objective = Objective(network, [Error(Squared(ACTIVATIONS["linear"]))])
    found = objective.evaluate([objective.block(Examples(x, targets))], 2).gradients
    for ours, theirs in zip(found, by_autograd(network, x, targets), strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize(
    "geometry", [{}, {"size": 6, "stride": 2}, {"size": 1, "grow": 2}], ids=str
)
def test_the_rows_that_soap_sees_multiply_to_the_gradient(geometry):
    layer = Convolution.of(
        normal(geometry.get("size", 3) ** 2 * 3, 8), normal(8), "relu", **geometry
    )
    x = normal(2, 3, 8, 12)
    error = normal(*layer.forward(x).shape)
    inputs, errors = layer.as_rows(x, error)
    torch.testing.assert_close(errors.T @ inputs, layer.backward(x, error, False)[0])


def test_a_trace_a_run_and_a_formula_agree():
    network, x = random_unet(DOUBLE, torch.Generator().manual_seed(0)), normal(1, 3, 8, 16)
    torch.testing.assert_close(network.forward(Trace([x])), network.run(x))
    torch.testing.assert_close(network.formula(x), network.run(x))


@pytest.mark.parametrize("chunk", [10, 10**6])
def test_pooling_is_the_mean_code_of_every_normalised_patch(chunk, monkeypatch):
    monkeypatch.setattr("fewfire.network.pooling.CHUNK", chunk)
    weight, bias, pictures = normal(27, 4), normal(4), 5 * normal(3, 7, 9, 3) + 100
    layer = Pooling.of(weight - weight.mean(0), bias, "relu", size=3, pools=2, shape=(7, 9, 3))
    expected, total = torch.zeros(3, 2, 2, 4, dtype=torch.float64), 0
    for y in range(5):
        for x in range(7):
            patch = pictures[:, y : y + 3, x : x + 3].flatten(1)
            variance = patch.var(1, correction=0) + FAINT * pictures.flatten(1).var(1, correction=0)
            code = ((patch - patch.mean(1, True)) / variance.sqrt()[:, None] @ weight + bias).relu()
            dy, dx = (
                2 * (it + 0.5) / n - DOUBLE.new_tensor([0.5, 1.5]) for it, n in ((y, 5), (x, 7))
            )
            share = (-(dy[:, None] ** 2 + dx**2) / (2 * SOFTNESS**2)).exp()[..., None]
            expected, total = expected + share * code[:, None, None], total + share
    for method in layer.forward, layer.formula:
        torch.testing.assert_close(
            method(pictures.flatten(1)), (expected / total).flatten(1).sqrt()
        )
