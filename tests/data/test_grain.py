import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_image

from fewfire.data.grain import Grain

CLEAN = load_sample_image("china.jpg").mean(2)[None]


def noise(deviation):
    return np.random.default_rng(0).normal(0, deviation, CLEAN.shape)


@pytest.mark.parametrize("is_clipped", [False, True])
@pytest.mark.parametrize("deviation", [5, 15, 50])
def test_gaussian_noise_is_measured(deviation, is_clipped):
    noisy = CLEAN + noise(deviation)
    grain = Grain.of(noisy.clip(0, 255).round() if is_clipped else noisy)
    assert grain.gain == 0
    assert grain.variance**0.5 == pytest.approx(deviation, rel=0.05, abs=0.5)


@pytest.mark.parametrize(("gain", "deviation"), [(1, 0), (10, 0), (4, 15)])
def test_poisson_noise_is_measured_with_any_gaussian_beside_it(gain, deviation):
    grain = Grain.of(gain * np.random.default_rng(1).poisson(CLEAN / gain) + noise(deviation))
    assert grain.gain == pytest.approx(gain, rel=0.2)
    assert grain.variance == pytest.approx(gain * CLEAN.mean() + deviation**2, rel=0.1)
    assert ("Gaussian" in str(grain)) == bool(deviation)


def test_units_offsets_and_a_blank_border_change_nothing():
    noisy = CLEAN + noise(20)
    other = np.pad(noisy * 1e-3 + 1e4, [(0, 0), (150, 150), (0, 0)], constant_values=np.nan)
    assert Grain.of(other).variance * 1e6 == pytest.approx(Grain.of(noisy).variance, rel=0.05)
    assert Grain.of(np.pad(noisy, [(0, 0), (150, 150), (0, 0)])).variance == pytest.approx(400, 0.1)


@pytest.mark.parametrize("count", [0.5, 3, 40])
def test_evened_counts_come_back_without_bias(count):
    grain = Grain(middle=20.0, variance=40.0, gain=2.0)
    even = grain.evened(torch.tensor(2.0 * np.random.default_rng(0).poisson(count, 100_000)))
    assert float(grain.restored(even.mean())) == pytest.approx(2 * count, rel=0.03)
    assert count < 3 or float(even.std()) == pytest.approx(1, abs=0.03)


def test_the_bias_of_clipping_is_undone():
    values = np.array([3.0, 30, 128, 250])
    means = np.array([(value + noise(40)).clip(0, 255).mean() for value in values])
    np.testing.assert_allclose(Grain(0, 1600, 0, 0, 255).unclipped(means), values, atol=0.7)
