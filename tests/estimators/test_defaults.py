"""What the defaults promise on rows that a model has not seen."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import fewfire as ff


def mse(a, b):
    return np.mean((a - b) ** 2)


def low_rank(n, width):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(n, 20)) * np.arange(1, 21) ** -0.5 @ rng.normal(size=(20, width))
    return scale(signal + 0.5 * rng.normal(size=(n, width)))


SETS = {
    "wide": lambda: low_rank(600, 390),
    "skewed": lambda: scale(load_breast_cancer().data),
    "ink": lambda: load_digits().data,
    "greys": lambda: (low_rank(600, 100) / 6 + 0.5).clip(0, 1),
}


def against_pca(X, hidden, n=300):
    X = np.random.default_rng(0).permutation(X)
    model, pca = ff.Autoencoder(hidden=hidden, random_state=0), PCA(np.ravel(hidden)[-1]).fit(X[:n])
    new = X[n:]
    theirs = mse(pca.inverse_transform(pca.transform(new)), new)
    return mse(model.fit(X[:n]).reconstruct(new), new) / theirs


@pytest.mark.parametrize("hidden", [2, 16, (24, 6)], ids=str)
@pytest.mark.parametrize("name", SETS)
def test_a_plain_autoencoder_is_never_behind_pca(name, hidden):
    assert against_pca(SETS[name](), hidden) < 1.05


def test_a_long_tail_is_learnt_as_pca_learns_it():
    X = low_rank(3000, 8)
    X[:, 0] = np.random.default_rng(0).normal(size=3000)
    X[[1, 2, 3, 2500], 0] = 20, -150, 2000, 1500
    X = (X - X[:2000].mean(0)) / X[:2000].std(0)
    models = ff.Autoencoder(hidden=6, random_state=0).fit(X[:2000]), PCA(6).fit(X[:2000])
    ours, theirs = (mse(it.inverse_transform(it.transform(X[2000:])), X[2000:]) for it in models)
    assert not models[0].scaling_.has_wild
    assert ours < 1.05 * theirs


def test_it_is_ahead_where_the_data_is_curved():
    assert against_pca(load_digits().data, 8, 1200) < 0.9
    assert against_pca(load_digits().data, (64, 2), 1200) < 0.85


def test_a_denoiser_does_not_learn_few_wide_rows_by_heart():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(size=(400, 6)) @ rng.normal(size=(6, 400)) * 0.25)
    X, new = np.split(scale(rng.poisson(rates)), [200])
    noisy = new + 0.5 * X.std(0) * rng.normal(size=new.shape)
    guarded, blind = (
        mse(ff.DenoisingAutoencoder(max_iter=it, random_state=0).fit(X).reconstruct(noisy), new)
        for it in ("auto", 200)
    )
    assert guarded < 0.98 * blind


def test_a_run_that_blows_up_late_is_recovered(digits, monkeypatch):
    from fewfire.solvers.minibatch import Minibatch

    usual = Minibatch._scheduled_rate
    monkeypatch.setattr(
        Minibatch,
        "_scheduled_rate",
        lambda it: usual(it) * (400 if it.state.step // 20 == 12 else 1),
    )
    model = ff.Autoencoder(hidden=48, output="linear", solver="adam", max_iter=20, random_state=0)
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert model.fit(digits).score(digits) > 0.85


def test_a_stream_that_gets_harder_is_no_divergence(monkeypatch):
    monkeypatch.setattr("fewfire.data.rows.WINDOW_VALUES", 40_000)
    X = low_rank(2000, 20)
    with warnings.catch_warnings(action="error"):
        ff.Autoencoder(batch_size=32, random_state=0).fit_stream([X, X, 8 * X, 8 * X])


def test_a_fit_whose_units_all_died_says_so(digits):
    model = ff.SparseAutoencoder(sparsity="l1", sparsity_weight=1e3, hidden=8, max_iter=30)
    with pytest.warns(ff.FewfireWarning, match="units died"):
        model.set_params(random_state=0).fit(digits)


def test_the_rare_values_of_sparse_columns_are_learnt():
    X = scipy.sparse.random_array((6000, 4000), density=0.005, format="csr", dtype="f", rng=0)
    model = ff.Autoencoder(hidden=2, max_iter=1, random_state=0).fit(X)
    assert not model.scaling_.has_wild
    X.data[0] = 1e9
    assert model.fit(X).scaling_.spread.max() < 1


def test_more_rows_than_a_sample_holds_still_give_their_own_pca(monkeypatch):
    for module in "principal", "guarding":
        monkeypatch.setattr(f"fewfire.training.{module}.MOST_VALUES", 20_000)
    X = np.random.default_rng(0).normal(size=(5000, 200)) / np.arange(1, 201) ** 0.3
    model, pca = ff.Autoencoder(hidden=10, scale=None, random_state=0).fit(X), PCA(10).fit(X)
    errors = [np.mean((it.inverse_transform(it.transform(X)) - X) ** 2) for it in (model, pca)]
    assert errors[0] < 1.005 * errors[1]


def test_a_deep_denoiser_of_many_rows_starts_as_a_good_linear_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 8)) @ rng.normal(size=(8, 60))
    model = ff.DenoisingAutoencoder(hidden=(40, 20), max_iter=1, learning_rate=1e-9, random_state=0)
    assert model.fit(X).score(X) > 0.8
    assert model.fit(X[:2000]).score(X) < 0.2


def test_a_default_dictionary_has_fewer_units_than_rows():
    X = np.random.default_rng(0).normal(size=(400, 100))
    model = ff.SparseAutoencoder(sparsity="topk", max_iter=1)
    assert model.fit(X).hidden_ == [100]
    assert ff.SparseAutoencoder(sparsity="topk").partial_fit(X).hidden_ == [800]


def test_a_few_huge_rows_do_not_bend_a_plain_autoencoder():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 5)) @ rng.normal(size=(5, 50)) + 0.01 * rng.normal(size=(6000, 50))
    X[:5000:1000] *= 30
    models = ff.Autoencoder(hidden=5, random_state=0).fit(X[:5000]), PCA(5).fit(X[:5000])
    errors = [np.mean((it.inverse_transform(it.transform(X)) - X)[5000:] ** 2) for it in models]
    assert errors[0] < 1.2 * errors[1]


def test_revived_units_do_not_wreck_a_dictionary_of_rows_with_one_huge_column():
    rng = np.random.default_rng(0)
    X = ((rng.random((4000, 100)) < 0.04) * rng.random((4000, 100))) @ rng.normal(size=(100, 48))
    X[:, 0] *= 30
    assert (
        ff.SparseAutoencoder(sparsity="topk", k=8, max_iter=40, random_state=0).fit(X).score(X)
        > 0.99
    )


def test_a_short_run_on_few_wide_rows_stays_at_pca():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5)) @ rng.normal(size=(5, 6000))
    assert ff.Autoencoder(hidden=5, max_iter=1, random_state=0).fit(X).score(X) > 0.9999
