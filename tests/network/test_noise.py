import pytest
import torch

from fewfire.network.noise import NOISES


@pytest.fixture
def corrupt(device):
    rows = 1 + torch.rand(4000, 50, generator=torch.Generator().manual_seed(0)).to(device)
    low, high = torch.full_like(rows[0], -1), torch.full_like(rows[0], 3)

    def run(name, level, sources=None):
        noise = NOISES[name](level, low, high, sources)
        return rows, noise.corrupt(rows, torch.Generator(device).manual_seed(1))

    return run


@pytest.mark.parametrize("name", ["masking", "salt_pepper", "swap"])
@pytest.mark.parametrize("level", [0, 0.001, 0.3])
def test_the_stated_share_of_cells_is_hit(corrupt, name, level):
    rows, noisy = corrupt(name, level)
    assert (noisy != rows).float().mean().item() == pytest.approx(level, rel=0.01, abs=2e-4)


def test_gaussian_noise_is_normal_with_the_stated_deviation(corrupt):
    rows, noisy = corrupt("gaussian", 0.5)
    z = (noisy - rows) / 0.5
    assert [(z**power).mean().item() for power in (1, 2, 4)] == pytest.approx([0, 1, 3], abs=0.05)


def test_dropout_rescales_what_it_keeps(corrupt):
    rows, noisy = corrupt("dropout", 0.2)
    torch.testing.assert_close(noisy[noisy != 0], rows[noisy != 0] / 0.8)
    assert noisy.mean().item() == pytest.approx(rows.mean().item(), rel=0.01)


def test_salt_and_pepper_are_the_extremes_in_equal_parts(corrupt):
    rows, noisy = corrupt("salt_pepper", 0.5)
    values, counts = noisy[noisy != rows].unique(return_counts=True)
    assert values.tolist() == [-1, 3]
    assert (counts[0] / counts[1]).item() == pytest.approx(1, abs=0.03)


def test_swapped_values_come_from_the_same_column(corrupt):
    rows, noisy = corrupt("swap", 0.5)
    assert torch.isin(noisy[:, 7], rows[:, 7]).all()


def test_the_inputs_of_one_category_are_hit_together(corrupt, device):
    _, noisy = corrupt("masking", 0.5, torch.arange(50, device=device) // 5)
    hit = (noisy == 0).view(-1, 10, 5)
    assert torch.equal(hit.all(2), hit.any(2))
