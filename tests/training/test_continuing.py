"""More training never undoes a model."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import fewfire as ff
from fewfire.data import rows

WIDE = {"hidden": 128, "k": 3}
SETTINGS = {
    "plain": {},
    "tied": {"tied": True, "hidden": (12, 6)},
    "kl": {"sparsity": "kl"},
    "cross-entropy": {"loss": "cross_entropy"},
    "soap": {"noise": "masking", "solver": "soap"},
    "l1": {"sparsity": "l1", "hidden": 128},
    **{name: {"sparsity": name, **WIDE} for name in ("topk", "batch_topk", "jumprelu")},
}
ORIGINS = [(name, origin) for name in SETTINGS for origin in ("fit", "partial_fit", "file")]
ORIGINS += [(name, "saelens") for name in ("l1", "topk", "jumprelu")]


def model_from(origin, X, folder, **settings):
    model = ff.Autoencoder(max_iter=4, random_state=0, **settings)
    model.partial_fit(X[:500]) if origin == "partial_fit" else model.fit(X)
    if origin in ("fit", "partial_fit"):
        return model
    model.save(folder / "m") if origin == "file" else ff.export(model, folder / "m", origin)
    return ff.load(folder / "m")


def answers(model, X):
    codes = scipy.sparse.csr_array(model.transform(X)).toarray()
    return codes, model.reconstruct(X), model.reconstruction_error(X)


@pytest.mark.parametrize(("name", "origin"), ORIGINS)
def test_at_a_rate_of_nearly_zero_no_batch_changes_an_answer(mixtures, tmp_path, name, origin):
    X, rng = mixtures[0], np.random.default_rng(0)
    model = model_from(origin, X, tmp_path, **SETTINGS[name]).set_params(learning_rate=1e-12)
    gappy = np.where(rng.random((200, 24)) < 0.1, np.nan, X[:200])
    before = answers(model, gappy)
    wild = np.where(np.eye(30, 24), 1e7, X[:30])
    for batch in X[:1], 0 * X[:9], 50 * X[:300] - 9, wild, gappy, np.repeat(X[:2], 8000, 0):
        for found, expected in zip(answers(model.partial_fit(batch), gappy), before, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("sparsity", ["l1", "topk", "jumprelu"])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_an_imported_dictionary_carries_on_in_any_units(mixtures, tmp_path, sparsity, unit):
    X = mixtures[0] * unit
    model = model_from("saelens", X, tmp_path, **SETTINGS[sparsity], scale="standard")
    before = model.evaluate(X)
    assert model.partial_fit(X[:256]).score(X) > before.explained_variance - 0.01
    for _ in range(8):
        after = model.partial_fit(X).evaluate(X)
    assert after.explained_variance > before.explained_variance - 0.02 * (sparsity == "l1")
    assert after.active_units < 1.1 * before.active_units


@pytest.mark.parametrize("size", [8, 256])
def test_thresholds_keep_k_units_a_row_from_many_batches(mixtures, size):
    X, model = mixtures[0], ff.SparseAutoencoder(sparsity="batch_topk", **WIDE, random_state=0)
    for batch in np.random.default_rng(0).integers(len(X), size=(200, size)):
        model.partial_fit(X[batch])
    assert model.evaluate(X).active_units == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("n_rows", [100, 1797])
def test_one_cell_out_of_range_does_not_change_the_way_of_scaling(digits, n_rows):
    X, model = digits[:n_rows], ff.Autoencoder(hidden=32, random_state=0)
    for _ in range(20):
        before = model.partial_fit(X).score(X)
    assert model.partial_fit(np.where(X == 1, 1.001, X)[:64]).scale_ is None
    assert model.score(X) > before - 0.02


def test_a_change_of_scaling_is_folded_into_the_weights(table):
    model = ff.Autoencoder(random_state=0).partial_fit(table[table["kind"] != "farm"])
    spread, before = model.scaling_.spread, model.transform(table)
    restored = model.reconstruct(table)["price"]
    model.set_params(learning_rate=2e-6).partial_fit(table)
    assert (model.scaling_.spread > 1.5 * spread).all()
    np.testing.assert_allclose(model.transform(table), before, atol=1e-4)
    np.testing.assert_allclose(model.reconstruct(table)["price"], restored, rtol=1e-4)


def test_a_stream_s_later_windows_leave_the_scaling_alone(digits, monkeypatch):
    monkeypatch.setattr(rows, "WINDOW_VALUES", digits.size)
    late = np.where(digits == 1, 1.001, digits)
    model = ff.Autoencoder(batch_size=64, random_state=0).fit_stream([digits] * 8 + [late[:64]])
    assert model.scale_ is None
    assert model.score(digits) > 0.85


@pytest.mark.parametrize(
    "change",
    [
        *({"hidden": 7}, {"activation": "tanh"}, {"output": "tanh"}, {"tied": True}),
        *({"sparsity": "topk"}, {"scale": "minmax"}, {"ignore": 0}),
    ],
    ids=str,
)
def test_a_change_of_shape_is_refused_and_harms_nothing(mixtures, change):
    X = mixtures[0][:300]
    model = ff.Autoencoder(max_iter=3).fit(X)
    before = model.transform(X)
    with pytest.raises(ff.FewfireError, match=f"cannot change {next(iter(change))}"):
        model.set_params(**change).partial_fit(X)
    np.testing.assert_array_equal(model.transform(X), before)


def test_partial_fit_is_not_fixed_by_an_unlucky_first_batch(digits):
    X = (digits - 0.5) * 200
    model = ff.Autoencoder(hidden=32, random_state=0).partial_fit(np.zeros((1, 64)))
    for index, batch in enumerate(np.array_split(X, 20) * 15):
        model = pickle.loads(pickle.dumps(model)) if index == 50 else model
        model.partial_fit(batch)
    np.testing.assert_array_equal(model.scaling_.spread, 200)  # The pixels' shared range.
    assert np.mean((model.reconstruct(X) - X) ** 2) < 0.3 * X.var(0).mean()
    assert model.n_iter_ == len(model.history_["loss"]) == 301


def test_partial_fit_carries_on_from_a_saved_fit(digits, tmp_path):
    ff.Autoencoder(hidden=16, tied=True, random_state=0).fit(digits).save(tmp_path / "m")
    model = ff.load(tmp_path / "m").partial_fit(digits[:100])
    assert model.score(digits) > 0.8
    np.testing.assert_array_equal(model.coefs_[0], model.coefs_[1].T)
