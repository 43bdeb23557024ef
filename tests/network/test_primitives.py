"""Each fast path against its plain definition."""

import pytest
import torch

from fewfire import settings
from fewfire.data.rows import Rows
from fewfire.network import products
from fewfire.network.activations import ACTIVATIONS, Relu
from fewfire.network.initial import random_autoencoder
from fewfire.network.layers import SelectingLayer, layer_of
from fewfire.network.noise import NOISES
from fewfire.network.objective import Objective
from fewfire.network.penalties import PENALTIES
from fewfire.network.products import product
from fewfire.network.sparse import rough
from fewfire.network.sparse.ordering import largest_in_rows, largest_overall
from fewfire.network.sparse.selection import SELECTIONS, TopK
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


@pytest.mark.parametrize("by_onednn", [False, True])
def test_large_products_are_right_in_every_layout(device, by_onednn, monkeypatch):
    if by_onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("This torch has no oneDNN.")
    monkeypatch.setattr(products, "_prefers_onednn", lambda: by_onednn)
    a, b, bias = random(device, 300, 301), random(device, 301, 302), random(device, 302)
    expected = (a.double() @ b.double() + bias).float()
    for left in a, a.T.contiguous().T, torch.cat([a, a], 1)[:, :301]:
        for right in b, b.T.contiguous().T, torch.cat([b, b], 1)[:, :302]:
            torch.testing.assert_close(product(left, right, bias), expected, rtol=1e-4, atol=1e-3)


def test_the_quick_steps_of_a_formula_are_torch_s():
    rows = random("cpu", 2000, 9) * torch.logspace(-8, 16, 9)
    rows[0, 0] = torch.nan
    torch.testing.assert_close(
        products.asinh(rows), rows.asinh(), atol=2e-7, rtol=1e-6, equal_nan=True
    )
    rows = rows.asinh()
    torch.testing.assert_close(
        products.sinh(rows), rows.sinh(), atol=2e-7, rtol=1e-6, equal_nan=True
    )
    rows = random("cpu", 2000, 9)
    for keeps in False, True:
        torch.testing.assert_close(products.row_sums(rows, -1, keeps), rows.sum(-1, keeps))
        assert torch.equal(products.argmin(rows, -1, keeps), rows.argmin(-1, keeps))


def test_the_processor_s_bfloat16_is_as_torch_s_public_report_has_it():
    reported = torch.cpu.get_capabilities().get("avx512_bf16", False)
    assert torch.cpu._is_avx512_bf16_supported() == reported


def test_the_steps_on_lists_are_those_on_each_tensor():
    parts, others = [random("cpu", 3), random("cpu", 2, 4)], [torch.empty(3), torch.empty(2, 4)]
    torch._foreach_copy_(others, parts)
    torch._foreach_mul_(others, 2.0)
    torch.testing.assert_close(others, [2 * it for it in parts])
    torch._foreach_zero_(others)
    assert not any(it.any() for it in others)


@pytest.mark.parametrize("rule", ["topk", "batch_topk"])
def test_rough_scores_choose_nearly_the_same_units_and_their_values_are_exact(rule):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("The 8-bit kernels are for x86.")
    rows, matrix, bias = random("cpu", 1024, 200), random("cpu", 2048, 200), random("cpu", 2048)
    rows[:, 3] *= 30  # As a language model's massive activations are.
    matrix[:, 3] /= 30
    assert rough.suits(rows, matrix)
    scores, steps = rough.RoughWeights.of(matrix, bias, rows).times(rows)
    exact = rows @ matrix.T + bias
    assert (scores * steps - exact).std() < 0.04 * exact.std()
    layer = SelectingLayer(matrix, bias, SELECTIONS[rule](16, torch.zeros(2048)))
    careful = layer.forward(rows).to_dense()
    layer.is_hasty = True
    hasty = layer.forward(rows)
    torch.testing.assert_close(hasty.values, exact[hasty.rows, hasty.units], rtol=1e-4, atol=1e-3)
    assert (careful[hasty.rows, hasty.units] > 0).float().mean() > 0.9


def test_the_settings_name_what_the_network_has():
    registries = {"NOISES": NOISES, "PENALTIES": PENALTIES, "SELECTIONS": SELECTIONS}
    for name, registry in (registries | {"ACTIVATIONS": ACTIVATIONS}).items():
        assert set(getattr(settings, name)) == set(registry)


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


@pytest.mark.parametrize("kind", ["usual", "huge column", "twins", "silent"])
def test_a_shortlist_of_rough_scores_gives_the_exact_top_k_code(kind):
    generator = torch.Generator().manual_seed(0)
    rows, weight = (torch.randn(*it, generator=generator) for it in ((1024, 256), (256, 2048)))
    bias = torch.randn(2048, generator=generator) - 50 * (kind == "silent")
    rows[:, 0] *= 300 if kind == "huge column" else 1
    weight = weight[:, :32].repeat(1, 64) + 0.02 * weight if kind == "twins" else weight
    found = layer_of(weight, bias, "topk", 8, torch.zeros(2048)).forward(rows).to_dense()
    expected = (rows.double() @ weight.double() + bias).topk(8).values.relu()
    torch.testing.assert_close(found.topk(8).values.double(), expected, atol=1e-4, rtol=1e-5)
