import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import torch
from scipy.special import expit, rel_entr
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA

import fewfire as ff


def mse(a, b):
    return np.mean((a - b) ** 2)


@pytest.mark.parametrize("tied", [False, True])
def test_a_linear_autoencoder_finds_the_subspace_of_pca(digits, tied):
    model = ff.Autoencoder(hidden=3, activation="linear", tied=tied, random_state=0).fit(digits)
    angles = scipy.linalg.subspace_angles(model.coefs_[1].T, PCA(3).fit(digits).components_.T)
    assert np.degrees(angles.max()) < 1
    assert np.array_equal(model.coefs_[0], model.coefs_[1].T) == tied


@pytest.mark.parametrize("sparsity", ["kl", "squared"])
@pytest.mark.parametrize("solver", ["lbfgs", "soap"])
def test_mean_activation_lands_on_the_target_only_with_the_penalty(digits, sparsity, solver):
    model = ff.SparseAutoencoder(hidden=30, sparsity=sparsity, sparsity_target=0.05, solver=solver)
    model.set_params(max_iter=20, random_state=0)
    assert np.abs(model.fit(digits).transform(digits).mean(0) - 0.05).max() < 0.02
    assert model.score(digits) > 0.4
    assert model.set_params(sparsity_weight=0).fit(digits).transform(digits).mean() > 0.1


def test_a_tanh_unit_is_off_at_minus_one(digits):
    model = ff.SparseAutoencoder(hidden=20, activation="tanh", random_state=0).fit(digits)
    assert model.transform(digits).mean() == pytest.approx(-0.8, abs=0.03)


@pytest.mark.parametrize("batch_size", [2, 599])
def test_kl_is_sound_with_tiny_or_ragged_batches(digits, batch_size):
    X, epochs = (digits[:600], 3) if batch_size == 2 else (digits[:600], 100)
    model = ff.SparseAutoencoder(hidden=30, batch_size=batch_size, max_iter=epochs, solver="adam")
    codes = model.set_params(learning_rate=0.01, random_state=0).fit(X).transform(X)
    assert codes.mean() == pytest.approx(0.1, abs=0.02)
    assert model.score(X) > 0.5


@pytest.mark.parametrize("noise", ["gaussian", "dropout", "masking", "salt_pepper", "swap"])
def test_a_denoiser_beats_its_input_and_a_model_trained_without_noise(digits, noise):
    train, test = digits[:1400], digits[1400:]
    shared = {"hidden": 96, "activation": "relu", "max_iter": 15, "random_state": 0}
    denoiser = ff.DenoisingAutoencoder(noise=noise, noise_level=0.3, **shared).fit(train)
    plain, noisy = ff.Autoencoder(**shared).fit(train), denoiser.corrupt(test)
    restored = mse(denoiser.reconstruct(noisy), test)
    assert restored < 0.7 * mse(noisy, test)
    assert restored < 0.9 * mse(plain.reconstruct(noisy), test)


def test_the_weights_reproduce_codes_objective_and_errors_by_hand():
    X = load_wine().data
    model = ff.SparseAutoencoder(
        hidden=5, weight_decay=0.01, sparsity_weight=2, random_state=0
    ).fit(X)
    scaled = (X - X.mean(0)) / X.std(0)
    np.testing.assert_allclose(
        (X - model.scaling_.offset) / model.scaling_.spread, scaled, atol=1e-9
    )
    (W1, W2), (b1, b2) = model.coefs_, model.intercepts_
    code = expit(scaled @ W1 + b1)
    residual, q = code @ W2 + b2 - scaled, code.mean(0)
    objective = (residual**2).sum() / 2 / len(X) + 0.005 * ((W1**2).sum() + (W2**2).sum())
    objective += 2 * (rel_entr(0.1, q) + rel_entr(0.9, 1 - q)).sum()
    np.testing.assert_allclose(model.transform(X), code, atol=1e-10)
    np.testing.assert_allclose(model.inverse_transform(code), X + residual * X.std(0))
    np.testing.assert_allclose(model.reconstruction_error(X), (residual**2).mean(1))
    np.testing.assert_allclose(
        model.reconstruction_error(X, per_feature=True), residual**2, atol=1e-10
    )
    assert model.objective(X) == pytest.approx(objective, rel=1e-10)
    assert model.history_["objective"][-1] == pytest.approx(objective, rel=1e-4)
    assert model.score(X) == pytest.approx(1 - (residual**2).mean())


def test_the_torch_module_includes_the_scaling():
    X = load_wine().data
    model = ff.Autoencoder(hidden=(8, 3), max_iter=3).fit(X)
    module, rows = model.to_torch(), torch.tensor(X)
    np.testing.assert_allclose(module(rows).detach(), model.reconstruct(X))
    np.testing.assert_allclose(module.encoder(rows).detach(), model.transform(X))


@pytest.mark.parametrize("solver", ["lbfgs", "soap", "adam", "sgd"])
def test_each_solver_learns_and_a_seed_repeats_without_touching_global_state(digits, solver):
    state = torch.get_rng_state()
    first, again, other = (
        ff.Autoencoder(hidden=16, solver=solver, max_iter=15, random_state=seed).fit(digits)
        for seed in (1, 1, 2)
    )
    assert first.score(digits) > 0.5
    assert first.history_["epoch"][-1] == first.n_iter_
    assert np.array_equal(first.coefs_[0], again.coefs_[0])
    assert not np.array_equal(first.coefs_[0], other.coefs_[0])
    assert torch.equal(state, torch.get_rng_state())


FORMS = {
    "pixels": lambda X: (X * 255).astype(np.uint8),
    "deep pixels": lambda X: (X * 65535).astype(">u2").astype(np.uint16),
    "integers": lambda X: (X * 16).astype(np.int32),
    "booleans": lambda X: X > 0.5,
    "half": lambda X: X.astype(np.float16),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1],
    "images": lambda X: X.reshape(-1, 8, 8),
    "sparse": scipy.sparse.csc_matrix,
    "tensor": torch.tensor,
    "list": np.ndarray.tolist,
    "huge": lambda X: (X * 1e30).astype(np.float32),
    "tiny": lambda X: (X - 1) * 1e-30,
    "far": lambda X: X + 1e9,
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_just_works(digits, form):
    X = FORMS[form](digits[:300])
    model = ff.Autoencoder(max_iter=30, random_state=0).fit(X)
    restored = model.reconstruct(X)
    assert model.score(X) > 0.75
    assert restored.shape == np.shape(X)
    assert restored.dtype == (np.float64 if np.asarray(X).dtype.itemsize == 8 else np.float32)


@pytest.mark.parametrize("kind", [ff.Autoencoder, ff.SparseAutoencoder, ff.DenoisingAutoencoder])
@pytest.mark.parametrize("X", [np.array([[3.0, -2, 8]]), np.full((20, 3), 7.0)])
def test_one_row_or_constant_columns_are_reconstructed(kind, X):
    np.testing.assert_allclose(kind(random_state=0).fit(X).reconstruct(X), X, atol=0.05)


def test_missing_cells_are_not_trained_on_as_zeros_or_means():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1)) * np.ones(6) + 10
    gappy = X.copy()
    gappy[rng.random(600) < 0.6, 0] = np.nan
    model = ff.Autoencoder(hidden=2, random_state=0).fit(gappy)
    assert mse(model.reconstruct(gappy)[:, 0], X[:, 0]) < 0.02
    assert (
        np.isnan(model.reconstruction_error(gappy, per_feature=True)).sum() == np.isnan(gappy).sum()
    )


def test_zeros_of_wide_mostly_zero_rows_stay_small():
    rng = np.random.default_rng(0)
    topics = (rng.random((12, 300)) < 0.03) * rng.uniform(1, 50, (12, 300))
    X = topics[rng.integers(12, size=500)] * rng.uniform(0.5, 1, (500, 1))
    restored = ff.Autoencoder(hidden=16, random_state=0).fit(X).reconstruct(X)
    assert np.abs(restored[X == 0]).mean() < 0.02 * restored[X > 0].mean()


@pytest.mark.parametrize("hidden", [48, 256])
def test_default_l1_is_sparse_without_blurring_or_killing_units(digits, hidden):
    model = ff.SparseAutoencoder(sparsity="l1", hidden=hidden, max_iter=40, random_state=0)
    metrics = model.fit(digits).evaluate(digits)
    assert metrics.explained_variance > 0.85
    assert metrics.active_units < 0.6 * hidden
    assert metrics.dead_share < 0.1


def test_relu_features_are_not_all_zero(digits):
    model = ff.Autoencoder(hidden=(64, 16), activation="relu", max_iter=20, random_state=0)
    assert model.fit(digits * 1000 + 5).evaluate(digits * 1000 + 5).dead_share == 0


def test_very_wide_rows_need_no_features_by_features_matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3)).astype("f") @ rng.normal(size=(3, 100_000)).astype("f")
    for solver, least in ("lbfgs", 0.9), ("soap", 0):
        model = ff.Autoencoder(hidden=4, solver=solver, max_iter=12, random_state=0)
        assert model.fit(X).score(X) > least


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8"])
def test_large_integers_come_back_in_float64(dtype):
    rng = np.random.default_rng(0)
    X = (1_700_000_000 + 20 * rng.normal(size=(300, 1)) + rng.normal(size=(300, 4))).astype(dtype)
    model = ff.Autoencoder(random_state=0).fit(X)
    for restored in model.reconstruct(X), model.inverse_transform(model.transform(X)):
        assert mse(restored, X) < 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"sparsity": "kl", "activation": "relu"}, "sparsity='kl'.*activation='relu'"),
        ({"solver": "lbfgs", "noise": "masking"}, "solver='lbfgs'.*noise='masking'"),
        ({"solver": "lbfgs", "sparsity": "topk"}, "solver='lbfgs'.*sparsity='topk'"),
        ({"loss": "cross_entropy", "scale": "standard"}, r"cross_entropy.*\[0, 1\].*standard"),
        ({"loss": "cross_entropy", "output": "linear"}, "cross_entropy.*linear"),
        ({"noise": "dropout", "noise_level": 1}, "dropout.*noise_level=1"),
        ({"sparsity": "topk", "k": 9, "hidden": 8}, "k=9.*hidden=8"),
        ({"hidden": (4, 0)}, "hidden must be"),
        ({"sparsity_target": 1}, "sparsity_target must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"activation": "swish"}, "activation must be"),
        ({"device": "cuda:99"}, "no such GPU"),
        ({"hidden": 10**9}, "GB of memory"),
    ],
)
def test_settings_that_cannot_work_are_named(digits, parameters, message):
    with pytest.raises(ff.FewfireError, match=message):
        ff.Autoencoder(**parameters).fit(digits)


def test_bad_data_is_named_and_a_failed_fit_keeps_the_old_model(digits):
    model = ff.Autoencoder(hidden=4, max_iter=2).fit(digits)
    before, infinite = model.transform(digits), np.where(digits > 0.9, np.inf, digits)
    for method in model.fit, model.transform, model.objective, model.partial_fit:
        with pytest.raises(ValueError, match="infinity"):
            method(infinite)
        with pytest.raises(ValueError, match="empty"):
            method(digits[:0])
    with pytest.raises(ValueError, match=r"63 features.*64"):
        model.transform(digits[:, 1:])
    with pytest.raises(ValueError, match=r"64 columns.*4 code units"):
        model.inverse_transform(digits)
    np.testing.assert_array_equal(model.transform(digits), before)


def random_job(rng):
    options = {
        "hidden": [1, 3, 40, (5, 2), (2, 70)],
        "activation": ["auto", "auto", "sigmoid", "tanh", "relu", "elu", "linear"],
        "tied": [False, True],
        "loss": ["squared", "squared", "cross_entropy"],
        "sparsity": [None, "kl", "squared", "l1", "topk", "batch_topk", "jumprelu"],
        "noise": [None, None, None, "gaussian", "dropout", "salt_pepper", "swap"],
        "scale": ["auto", "auto", "minmax", "standard", None],
        "solver": ["auto", "auto", "lbfgs", "soap", "adam", "sgd"],
        "batch_size": ["auto", 1, 7],
        "early_stopping": [False, False, True],
        "precision": ["auto", "float64"],
    }
    parameters = {name: values[rng.integers(len(values))] for name, values in options.items()}
    X = rng.normal(
        size=(rng.choice([1, 2, 5, 30]), rng.choice([1, 2, 9, 130]))
    ) * 10.0 ** rng.integers(-3, 4)
    X = X.astype(rng.choice(["f2", "f4", "f8", "i8", "?"]))
    if X.dtype.kind == "f" and rng.random() < 1 / 3:
        X[rng.random(X.shape) < 0.2] = np.nan
    return parameters, X


def cannot_work(p, X):
    """The documented refusals, stated apart from the library."""
    selects = p["sparsity"] in ("topk", "batch_topk", "jumprelu")
    in_range = not (np.any(X < 0) or np.any(X > 1))
    varies = (np.fmax.reduce(X) > np.fmin.reduce(X)).any()
    leaves_range = {None: not in_range, "standard": varies}.get(p["scale"], False)
    return (
        (p["sparsity"] == "kl" and p["activation"] in ("relu", "elu", "linear"))
        or (selects and p["activation"] not in ("auto", "relu") and np.size(p["hidden"]) == 1)
        or (p["solver"] == "lbfgs" and (selects or p["noise"]))
        or (p["loss"] == "cross_entropy" and leaves_range)
        or (p["early_stopping"] and len(X) == 1)
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_job_is_refused_for_a_documented_reason_or_ends_finite(seed):
    rng = np.random.default_rng(seed)
    while cannot_work(*(job := random_job(rng))):
        with pytest.raises(ff.FewfireError, match=r"cannot be used with|needs"):
            ff.Autoencoder(**job[0]).fit(job[1])
    parameters, X = job
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        model = ff.Autoencoder(max_iter=3, random_state=seed, **parameters).fit(X)
    assert np.isfinite(model.reconstruct(X)).all()
    assert np.isfinite([model.objective(X), model.score(X)]).all()


def test_fitting_works_while_the_caller_handles_an_error(digits):
    try:
        ff.load("no such model")
    except FileNotFoundError:
        model = ff.Autoencoder(max_iter=2).fit(digits)
    assert model.n_iter_ == 2
