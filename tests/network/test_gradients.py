"""The written-out backpropagation against autograd on an independent statement of the objective."""

from itertools import product

import pytest
import torch
from torch.nn import functional as F

from fewfire.network import objective as objective_module
from fewfire.network.activations import ACTIVATIONS
from fewfire.network.feeds import Examples
from fewfire.network.initial import random_autoencoder
from fewfire.network.layers import layer_of
from fewfire.network.losses import row_loss
from fewfire.network.nesting import Nested
from fewfire.network.network import Network
from fewfire.network.objective import Objective
from fewfire.network.penalties import PENALTIES
from fewfire.network.sparse.selection import SELECTIONS
from fewfire.network.terms import Error, Sparsity, WeightDecay

FUNCTIONS = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "elu": F.elu,
    "linear": lambda z: z,
}
ENDINGS = [
    ("squared", "linear"),
    ("squared", "sigmoid"),
    ("squared", "tanh"),
    ("cross_entropy", "sigmoid"),
]
N, TARGET, WEIGHT, DECAY, K = 23, 0.2, 0.7, 0.03, 3


def build(device, widths, activation, sparsity, tied, ending, categories=()):
    generator = torch.Generator(device).manual_seed(0)
    like = torch.empty(0, dtype=torch.float64, device=device)
    unit = ACTIVATIONS[activation]
    rule = SELECTIONS[sparsity](K, like.new_zeros(widths[-1])) if sparsity in SELECTIONS else None
    network = random_autoencoder(widths, unit, rule, like, generator)
    network = network.tied() if tied else network
    for parameter in network.parameters:
        parameter.uniform_(-0.6, 0.6, generator=generator)
    for layer in network.layers[: network.depth + (not rule)]:
        layer.shift_centre(like.new_empty(len(layer.weight)).uniform_(generator=generator))
    terms = [
        Error(row_loss(*ending, widths[0] - sum(categories), [*categories])),
        WeightDecay(DECAY),
    ]
    if sparsity in PENALTIES:
        terms.append(Sparsity(PENALTIES[sparsity](WEIGHT, TARGET, unit), network))
    inputs, targets = like.new_empty(2, N, widths[0]).uniform_(generator=generator)
    return Objective(network, terms, lambda examples, _: examples), inputs, targets


def penalty(sparsity, activation, code, decoder):
    q = ((code + 1) / 2 if activation == "tanh" else code).mean(0)
    if sparsity == "kl":
        return TARGET * (TARGET / q).log() + (1 - TARGET) * ((1 - TARGET) / (1 - q)).log()
    return (q - TARGET) ** 2 if sparsity == "squared" else code.abs().mean(0) * decoder.norm(dim=1)


def reference(network, inputs, activation, sparsity, loss_of, prefixes=()):
    leaves = [parameter.clone().requires_grad_() for parameter in network.parameters]
    signal, value = inputs, DECAY / 2 * sum((m**2).sum() for m in leaves[: len(network.matrices)])
    for index, layer in enumerate(network.layers):
        matrix = leaves[network.slot(layer.matrix)]
        weight = matrix.T if layer.transposed else matrix
        if index == network.depth and sparsity in PENALTIES:
            value = value + WEIGHT * penalty(sparsity, activation, signal, weight).sum()
        z = (signal - (0 if layer.centre is None else layer.centre)) @ weight
        z = z + leaves[network.slot(layer.bias)]
        for m in prefixes if index == network.depth else ():
            value = value + (1 + (m == prefixes[0])) * loss_of(z - signal[:, m:] @ weight[m:]) / N
        if index == network.depth - 1 and sparsity in SELECTIONS:
            scores = z.detach() - layer.activation.thresholds
            cut = (
                scores.topk(K).values[:, -1:]
                if sparsity == "topk"
                else scores.flatten().topk(K * N).values[-1]
            )
            signal = F.relu(z) * (scores >= cut)
        else:
            signal = FUNCTIONS[activation](z)
    if skip := network.bypass:
        z = z + (inputs - skip.centre) @ leaves[network.slot(skip.matrix)]
        z = z + leaves[network.slot(skip.bias)]
    value = value + loss_of(z) / N
    return value, torch.autograd.grad(value, leaves, allow_unused=True)


def plain_loss(ending, targets):
    if ending[0] == "cross_entropy":
        return lambda z: F.binary_cross_entropy_with_logits(z, targets, reduction="sum")
    return lambda z: ((FUNCTIONS[ending[1]](z) - targets) ** 2).sum() / 2


def assert_agrees(objective, examples, expected, block_size=N):
    parts = zip(
        *(t.split(block_size) for t in vars(examples).values() if t is not None), strict=True
    )
    result = objective.evaluate([objective.block(Examples(*part)) for part in parts], N)
    torch.testing.assert_close(result.objective, expected[0], rtol=1e-12, atol=0)
    for found, wanted in zip(result.gradients, expected[1], strict=True):
        if wanted is not None:  # A JumpReLU's thresholds have a test of their own.
            torch.testing.assert_close(found, wanted, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("sparsity", [None, *PENALTIES])
def test_every_dense_combination_agrees_with_autograd(device, activation, sparsity):
    if sparsity == "kl" and activation not in ("sigmoid", "tanh"):
        activation = "sigmoid"
    for ending, tied, widths in product(ENDINGS, [False, True], [[6, 4], [6, 9], [6, 5, 30, 3]]):
        objective, inputs, targets = build(device, widths, activation, sparsity, tied, ending)
        expected = reference(
            objective.network, inputs, activation, sparsity, plain_loss(ending, targets)
        )
        assert_agrees(objective, Examples(inputs, targets), expected, block_size=10)


@pytest.mark.parametrize("sparsity", SELECTIONS)
def test_top_k_codes_agree_with_autograd(device, sparsity):
    for ending, tied, widths in product(ENDINGS, [False, True], [[6, 64], [6, 5, 33]]):
        objective, inputs, targets = build(device, widths, "elu", sparsity, tied, ending)
        expected = reference(
            objective.network, inputs, "elu", sparsity, plain_loss(ending, targets)
        )
        assert_agrees(objective, Examples(inputs, targets), expected)


def test_jumprelu_s_threshold_gradient_is_the_cost_of_dropping_marginal_entries(device):
    """Drop each entry in turn and measure the loss: a unit's thresholds answer for its weakest."""
    objective, inputs, targets = build(device, [6, 16], "relu", "jumprelu", False, ENDINGS[0])
    encoder, decoder = objective.network.layers
    decoder.matrix.copy_(F.normalize(decoder.matrix))
    encoder.bias += 2  # So that every chosen entry is above 0, whatever was drawn.
    thresholds = encoder.activation.thresholds
    code = objective.network.run(inputs, 0, 1).to_dense()

    def loss(code):
        return ((code @ decoder.weight + decoder.bias - targets) ** 2).sum() / 2 / N

    kept = code.nonzero()
    costs = torch.stack(
        [loss(code.index_put(tuple(at), code.new_zeros(()))) - loss(code) for at in kept]
    )
    scores = (code - thresholds)[code > 0]
    marginal = F.relu(1 - 4 * (scores - scores.min()) / (scores.mean() - scores.min()))
    surplus = marginal * (costs - (marginal @ costs) / marginal.sum())
    expected = torch.zeros_like(thresholds).index_add(0, kept[:, 1], surplus)
    found = objective.evaluate([objective.block(Examples(inputs, targets))], N).gradients
    assert len(kept) == K * N
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(found[objective.network.slot(thresholds)], expected)


def test_activations_that_are_computed_twice_give_the_same_gradient(device, monkeypatch):
    monkeypatch.setattr(objective_module, "KEPT_ACTIVATIONS", 50)
    objective, inputs, targets = build(device, [6, 4], "sigmoid", "kl", False, ENDINGS[1])
    expected = reference(
        objective.network, inputs, "sigmoid", "kl", plain_loss(ENDINGS[1], targets)
    )
    assert_agrees(objective, Examples(inputs, targets), expected, block_size=5)


def test_categories_and_missing_cells_agree_with_autograd(device):
    objective, inputs, targets = build(device, [7, 4], "tanh", None, False, ENDINGS[0], [2, 3])
    targets[:, 2:4] = F.one_hot(targets[:, 2:4].argmax(1), 2)
    targets[:, 4:] = F.one_hot(targets[:, 4:].argmax(1), 3)
    known = (inputs[:, :4] > 0.3).double()

    def loss_of(z):
        numbers = (known[:, :2] * (z[:, :2] - targets[:, :2]) ** 2).sum() / 2
        first = F.cross_entropy(z[:, 2:4], targets[:, 2:4], reduction="none")
        second = F.cross_entropy(z[:, 4:], targets[:, 4:], reduction="none")
        return numbers + first @ known[:, 2] + second @ known[:, 3]

    expected = reference(objective.network, inputs, "tanh", None, loss_of)
    assert_agrees(objective, Examples(inputs, targets, known[:, [0, 1, 2, 2, 3, 3, 3]]), expected)


def test_dropout_agrees_with_finite_differences(device):
    objective, inputs, targets = build(device, [6, 5, 4], "tanh", "kl", False, ENDINGS[0])
    objective.dropout = 0.4

    def evaluate():
        generator = torch.Generator(device).manual_seed(1)
        return objective.evaluate(
            [objective.block(Examples(inputs, targets))], N, generator=generator
        )

    slope, values = evaluate().gradients[0][1, 2], []
    for step in 1e-6, -2e-6:
        objective.network.parameters[0][1, 2] += step
        values.append(evaluate().objective)
    torch.testing.assert_close(slope, (values[0] - values[1]) / 2e-6, rtol=1e-5, atol=0)


@pytest.mark.parametrize("bias", [-1e4, 1e4])
def test_kl_is_finite_when_every_unit_saturates(device, bias):
    objective, inputs, targets = build(device, [6, 4], "sigmoid", "kl", False, ENDINGS[3])
    objective.network.layers[0].bias.fill_(bias)
    result = objective.evaluate([objective.block(Examples(inputs, targets))], N)
    assert all(part.isfinite().all() for part in [result.values, *result.gradients])


@pytest.mark.parametrize("sparsity", ["topk", "batch_topk", "l1", "kl"])
def test_nested_prefixes_agree_with_autograd(device, sparsity):
    unit = "sigmoid" if sparsity == "kl" else "relu"
    for ending, tied in product(ENDINGS, [False, True]):
        objective, inputs, targets = build(device, [6, 16], unit, sparsity, tied, ending)
        network, loss = objective.network, plain_loss(ending, targets)
        objective.terms.insert(1, Nested(objective.terms[0].loss, (3, 4, 9), network))
        expected = reference(network, inputs, unit, sparsity, loss, prefixes=(3, 4, 9))
        assert_agrees(objective, Examples(inputs, targets), expected)


def test_a_transcoder_s_skip_agrees_with_autograd(device):
    objective, inputs, targets = build(device, [6, 16], "relu", "topk", False, ENDINGS[0])
    layers = objective.network.layers
    skip = layer_of(targets[:6].clone(), targets[7].clone(), "linear")
    skip.shift_centre(layers[0].centre)
    objective.network = network = Network(layers, 1, skip)
    expected = reference(network, inputs, "relu", "topk", plain_loss(ENDINGS[0], targets))
    assert len(expected[1]) == 6
    assert_agrees(objective, Examples(inputs, targets), expected, block_size=10)
