import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from fewfire import FewfireError
from fewfire.ufldl import numerical_gradient, sparse_autoencoder_cost

#: Computed by MATLAB code under GNU Octave 7.3.
REFERENCE = json.loads((Path(__file__).parent / "ufldl_cost_reference.json").read_text())
NAMES = "visible", "hidden", "weight_decay", "sparsity_target", "sparsity_weight"
THETA, DATA = np.array(REFERENCE["theta"]), np.array(REFERENCE["data"])


def cost(theta):
    return sparse_autoencoder_cost(theta, *(REFERENCE[name] for name in NAMES), DATA)


def test_it_matches_octave_and_leaves_theta_alone():
    theta = THETA.copy()
    value, gradient = cost(theta)
    assert value == pytest.approx(REFERENCE["cost"], abs=1e-12)
    np.testing.assert_allclose(gradient, REFERENCE["grad"], rtol=0, atol=1e-12)
    np.testing.assert_array_equal(theta, THETA)


def test_it_matches_finite_differences():
    exact, estimate = cost(THETA)[1], numerical_gradient(cost, THETA)
    assert np.linalg.norm(exact - estimate) / np.linalg.norm(exact + estimate) < 1e-9


def test_it_matches_a_loop_over_examples():
    v, h, decay, p, beta = (REFERENCE[name] for name in NAMES)
    W1, W2, b1, b2 = np.split(THETA, [v * h, 2 * v * h, 2 * v * h + h])
    W1, W2, n = W1.reshape(h, v, order="F"), W2.reshape(v, h, order="F"), DATA.shape[1]
    q = sum(expit(W1 @ x + b1) for x in DATA.T) / n
    value = decay / 2 * ((W1**2).sum() + (W2**2).sum())
    value += beta * (p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))).sum()
    gradient = decay * np.concatenate([THETA[: 2 * v * h], np.zeros(h + v)])
    for x in DATA.T:
        a = expit(W1 @ x + b1)
        y = expit(W2 @ a + b2)
        outer = (y - x) * y * (1 - y)
        inner = (W2.T @ outer + beta * ((1 - p) / (1 - q) - p / q)) * a * (1 - a)
        value += ((y - x) ** 2).sum() / 2 / n
        gradient += np.concatenate([np.kron(x, inner), np.kron(a, outer), inner, outer]) / n
    assert cost(THETA)[0] == pytest.approx(value, rel=1e-13)
    np.testing.assert_allclose(cost(THETA)[1], gradient, atol=1e-13)


def test_wrong_shapes_are_named():
    with pytest.raises(FewfireError, match="theta has 136"):
        cost(THETA[1:])
    with pytest.raises(FewfireError, match="12 × examples"):
        sparse_autoencoder_cost(THETA, 12, 5, 0, 0.1, 1, DATA.T)
