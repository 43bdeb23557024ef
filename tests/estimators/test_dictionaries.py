import numpy as np
import pytest
import scipy.sparse
import torch

import fewfire as ff
from fewfire.solvers import dictionary

FAMILY = ["topk", "batch_topk", "jumprelu"]


@pytest.fixture(scope="module")
def models(mixtures):
    settings = {"hidden": 96, "k": 3, "max_iter": 25, "random_state": 0}
    return {
        name: ff.SparseAutoencoder(sparsity=name, **settings).fit(mixtures[0]) for name in FAMILY
    }


@pytest.mark.parametrize("name", FAMILY)
def test_it_recovers_the_true_directions_with_k_units_a_row(models, mixtures, name):
    (X, atoms), model = mixtures, models[name]
    metrics = model.evaluate(X)
    np.testing.assert_allclose(np.linalg.norm(model.coefs_[1], axis=1), 1, rtol=1e-5)
    assert np.median((atoms @ model.coefs_[1].T).max(1)) > 0.97
    assert metrics.active_units == pytest.approx(3, abs=0.1)
    assert metrics.explained_variance > 0.9
    assert np.ptp(model.scaling_.spread) == 0


@pytest.mark.parametrize("name", FAMILY)
def test_codes_are_csr_and_each_row_is_treated_on_its_own(models, mixtures, name):
    X, model = mixtures[0].astype(float), models[name]
    codes = model.transform(X)
    assert isinstance(codes, scipy.sparse.csr_array)
    assert codes.has_canonical_format
    np.testing.assert_allclose(model.transform(X[7:8]).toarray(), codes[[7]].toarray())
    np.testing.assert_allclose(model.inverse_transform(codes), model.reconstruct(X))
    np.testing.assert_allclose(model.inverse_transform(codes.toarray()), model.reconstruct(X))
    module = model.to_torch().double()
    np.testing.assert_allclose(
        module.encoder(torch.tensor(X[:200])).detach(), codes[:200].toarray(), atol=1e-4
    )
    np.testing.assert_allclose(model.evaluate(X).firing_frequencies, (codes > 0).mean(0))


def test_jumprelu_learns_a_threshold_for_each_unit(models):
    assert np.ptp(models["jumprelu"].thresholds_) > 0.01
    assert np.ptp(models["batch_topk"].thresholds_) == 0


def test_top_examples_are_the_strongest_rows_across_blocks(models, mixtures):
    X = np.random.default_rng(0).normal(7, 4, (50_000, 24))
    codes, top = models["topk"].transform(X).toarray(), models["topk"].top_examples(X, 4)
    np.testing.assert_allclose(top.activations, -np.sort(-codes.T)[:, :4])
    np.testing.assert_allclose(
        np.where(top.rows < 0, 0, codes[top.rows, np.arange(96)[:, None]]), top.activations
    )
    assert (models["topk"].top_examples(X[:1], 4).rows == -1).sum() == 93


def test_dead_units_are_revived(mixtures, monkeypatch):
    def dead_share():
        model = ff.SparseAutoencoder(sparsity="topk", hidden=64, k=3, max_iter=1, random_state=0)
        model.fit(mixtures[0]).intercepts_[0][:32] = -1000
        for _ in range(6):
            model.partial_fit(mixtures[0])
        return model.evaluate(mixtures[0]).dead_share

    assert dead_share() < 0.05
    monkeypatch.setattr(dictionary, "PATIENCE", np.inf)
    assert dead_share() >= 0.5


def test_sharing_k_between_rows_reconstructs_real_rows_at_least_as_well(digits):
    model = ff.SparseAutoencoder(hidden=128, k=4, max_iter=20, random_state=0)
    X = digits * np.random.default_rng(0).uniform(0.2, 3, (1797, 1))
    topk, *others = (model.set_params(sparsity=name).fit(X).score(X) for name in FAMILY)
    assert min(others) >= topk
