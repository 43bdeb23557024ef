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


def small(**changes):
    settings = {"sparsity": "topk", "hidden": 96, "k": 3, "max_iter": 15, "random_state": 0}
    return ff.SparseAutoencoder(**settings | changes)


@pytest.mark.parametrize(("every", "times"), [(1000, 1000), (16, 30)])
def test_huge_rows_ruin_neither_the_dictionary_nor_the_typical_figure(mixtures, every, times):
    X, spoilt = mixtures[0], mixtures[0].copy()
    spoilt[::every] += (
        times * 15 * np.float32(mixtures[1][0]) * np.linspace(0.8, 1.2, len(X[::every]))[:, None]
    )
    clean = small().fit(X).evaluate(X)
    for model in small().fit(spoilt), small().fit_stream([spoilt], len(X)):
        assert model.score(X) > clean.explained_variance - 0.05
    found = ff.Autoencoder(hidden=1, scale=None).fit(spoilt).evaluate(spoilt)
    assert found.explained_variance > 0.9 > 0.3 > found.typical_explained_variance


def test_sequences_are_learnt_by_token_and_pictures_whole(mixtures, tmp_path):
    X = mixtures[0]
    sequences, flat = X.reshape(100, 40, 24), small(max_iter=1).fit(X)
    np.save(tmp_path / "0.npy", sequences)
    for model in (
        small(max_iter=1).fit(sequences),
        small().fit_stream(list(sequences[:, None])),
        small(max_iter=1).fit(ff.read(tmp_path)),
    ):
        assert model.n_features_in_ == 24
    assert (flat.transform(sequences) != flat.transform(X)).nnz == 0
    np.testing.assert_array_equal(
        flat.reconstruct(sequences), flat.reconstruct(X).reshape(100, 40, 24)
    )
    assert (
        small(max_iter=1).fit(sequences.cumsum(2) - sequences.cumsum(2).mean(0)).n_features_in_
        == 960
    )


@pytest.mark.parametrize("n_rows", [30, 60, 300])
def test_the_default_width_holds_no_training_row(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 256)).astype("f")
    atoms = ff.SparseAutoencoder(sparsity="topk", random_state=0).fit(X).directions_
    rows, atoms = (it / np.linalg.norm(it, axis=1, keepdims=True) for it in (X - X.mean(0), atoms))
    assert (rows @ atoms.T).max() < 0.95


@pytest.mark.parametrize("sparsity", ["batch_topk", "l1"])
def test_a_nested_prefix_reconstructs_nearly_as_a_dictionary_of_its_size(digits, sparsity):
    def left(**changes):
        model = small(
            sparsity=sparsity, k=8, max_iter=40, scale="auto", output="linear", **changes
        ).fit(digits)
        codes = model.transform(digits) * (np.arange(model.hidden_[0]) < 24)
        return np.mean((model.inverse_transform(codes) - digits) ** 2)

    assert left(nested=(24, 48)) < 1.25 * left(hidden=24) < left() / 1.5


@pytest.mark.parametrize("changes", [{}, {"sparsity": "kl"}, {"sparsity": None, "hidden": (9, 4)}])
def test_directions_are_what_a_unit_adds_in_the_user_s_units(mixtures, changes):
    model = small(max_iter=2, **changes).fit(mixtures[0] * np.arange(1, 25))
    rows = model.inverse_transform(np.eye(model.hidden_[-1] + 1, model.hidden_[-1]))
    np.testing.assert_allclose(model.directions_, rows[:-1] - rows[-1], atol=1e-6)
