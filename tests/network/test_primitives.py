"""Each fast path against its plain definition."""

import pytest
import torch

from fewfire.data.rows import Rows
from fewfire.network.activations import Relu
from fewfire.network.initial import random_autoencoder
from fewfire.network.objective import Objective
from fewfire.network.products import product
from fewfire.network.sparse.ordering import largest_in_rows, largest_overall
from fewfire.network.sparse.selection import TopK
from fewfire.solvers.dictionary import DictionaryDescent
from fewfire.spec import Spec


def random(device, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("width", "k"), [(4096, 16), (1000, 7), (97, 5), (8, 8), (64, 1), (24_576, 32)]
)
def test_two_stage_selection_is_exact(device, dtype, width, k):
    scores = random(device, 37, width).to(dtype)
    chosen = largest_in_rows(scores, k)
    assert all(len(set(row)) == k for row in chosen.tolist())
    found = scores.gather(1, chosen).sort(descending=True).values
    assert torch.equal(found.relu(), scores.topk(k).values.relu())
    found = scores.flatten()[largest_overall(scores, k)].sort(descending=True).values
    assert torch.equal(found.relu(), scores.flatten().topk(37 * k).values.relu())


@pytest.mark.parametrize("size", [1, 50, 384])
def test_sparse_products_are_the_dense_ones(device, size):
    scores = random(device, 300, 256)
    scores[:, 5] += 10  # One unit that fires on every row.
    code = TopK(8, scores.new_zeros(256)).apply(scores)
    full, atoms, rows = code.to_dense(), random(device, 256, size), random(device, 300, size)
    close = {"rtol": 1e-4, "atol": 1e-3}
    torch.testing.assert_close(code.times(atoms), full @ atoms, **close)
    torch.testing.assert_close(code.transposed_times(rows), full.T @ rows, **close)
    torch.testing.assert_close(code.unit_totals(), full.sum(0), **close)
    sampled = code.sample_product(rows, atoms).values
    torch.testing.assert_close(sampled, (rows @ atoms.T)[code.rows, code.units], **close)


def test_large_products_are_right_in_every_layout(device):
    a, b, bias = random(device, 300, 301), random(device, 301, 302), random(device, 302)
    expected = (a.double() @ b.double() + bias).float()
    for left in a, a.T.contiguous().T, torch.cat([a, a], 1)[:, :301]:
        for right in b, b.T.contiguous().T, torch.cat([b, b], 1)[:, :302]:
            torch.testing.assert_close(product(left, right, bias), expected, rtol=1e-4, atol=1e-3)


def test_the_dictionary_s_step_is_torch_s_adam_then_normalising(device):
    rule, like = TopK(2, random(device, 70)), random(device, 1)
    network = random_autoencoder([30, 70], Relu(), rule, like, torch.Generator(device))
    rows = Rows([5 * random(device, 50, 30)], range(50), device)
    spec = Spec(None, (), (), batch_size=50, precision="float32", device=device).for_network(
        network
    )
    solver = DictionaryDescent(Objective(network, []), rows, 50, spec)
    solver._rate.fill_(0.01)
    update = solver.state.update
    copies = [parameter.clone() for parameter in network.parameters]
    groups = [{"params": [p], "lr": 0.01 * f} for p, f in zip(copies, update.factors, strict=True)]
    oracle = torch.optim.Adam(groups, betas=update.betas)
    for step in range(3):
        for copy in copies:
            copy.grad = random(device, *copy.shape).roll(step)
        solver._move([copy.grad.clone() for copy in copies])
        oracle.step()
        copies[1] /= copies[1].norm(dim=1, keepdim=True)
    torch.testing.assert_close(network.parameters, copies, rtol=1e-4, atol=1e-4)
