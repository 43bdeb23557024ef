import warnings

import numpy as np
import pytest
import scipy.optimize
import torch

import fewfire as ff
from fewfire.data import rows
from fewfire.machine.ranks import Ranks
from fewfire.solvers import lbfgs, progress, solver
from fewfire.solvers.basis import Basis


@pytest.mark.parametrize("subsampled", [False, True])
def test_lbfgs_passes_400_plain_iterations_in_a_quarter_as_many(digits, monkeypatch, subsampled):
    if subsampled:
        monkeypatch.setattr(lbfgs, "LARGE_JOB", 0)
        monkeypatch.setattr(lbfgs, "SAMPLE_ROWS", 200)
    X = digits[:600]
    theta = np.random.default_rng(0).uniform(-0.2, 0.2, 2 * 64 * 16 + 80)
    arguments = 64, 16, 1e-4, 0.05, 3, X.T
    plain = scipy.optimize.minimize(
        ff.ufldl.sparse_autoencoder_cost,
        theta,
        arguments,
        "L-BFGS-B",
        True,
        options={"maxiter": 400},
    )
    model = ff.SparseAutoencoder(hidden=16, sparsity_target=0.05, weight_decay=1e-4, max_iter=100)
    assert model.set_params(random_state=0).fit(X).objective(X) < plain.fun


@pytest.mark.parametrize(("offset", "noise"), [(0, 0.3), (1000, 0.3), (0, 1e-3)])
def test_bfloat16_ends_where_float32_does(monkeypatch, offset, noise):
    monkeypatch.setattr(solver, "has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr(solver, "ROUNDING_WORTHY", 0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4)) @ rng.normal(size=(4, 24)) + rng.normal(offset, noise, (400, 24))
    model = ff.Autoencoder(hidden=4, activation="linear", scale=None, random_state=0)
    rounded, full = (model.set_params(precision=p).fit(X).objective(X) for p in ("auto", "float32"))
    assert rounded < 1.002 * full


@pytest.mark.parametrize("size", [6, 200])
def test_a_basis_is_orthogonal_and_leads_with_the_principal_axes(size):
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(500, 3, generator=generator) @ torch.randn(3, size, generator=generator)
    basis = Basis.of(X, 8, Ranks())
    Q, turned = basis.rotate(torch.eye(size), 1), basis.rotate(X, 1)
    torch.testing.assert_close(Q @ Q.T, torch.eye(size))
    torch.testing.assert_close(
        turned[:, :3].norm(dim=0), torch.linalg.svdvals(X)[:3], rtol=1e-4, atol=0
    )
    torch.testing.assert_close(basis.unrotate(basis.rotate(X.T, 0), 0), X.T, atol=1e-4, rtol=0)


def test_divergence_is_recovered_from_or_is_an_error(digits):
    model = ff.Autoencoder(
        solver="sgd", output="linear", learning_rate=20, max_iter=30, random_state=0
    )
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert model.fit(digits).score(digits) > 0.5
    with pytest.warns(RuntimeWarning), pytest.raises(ff.FewfireError, match="learning_rate"):
        model.set_params(learning_rate=1e30).fit(digits)


def test_kl_stays_finite_at_a_rate_that_saturates_the_units(digits):
    model = ff.SparseAutoencoder(solver="adam", learning_rate=5, max_iter=10, random_state=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        assert np.isfinite(model.fit(digits).history_["objective"]).all()


@pytest.mark.parametrize("solver", ["lbfgs", "soap"])
def test_early_stopping_keeps_the_best_model(solver):
    X = np.random.default_rng(0).normal(size=(40, 60))
    model = ff.Autoencoder(
        hidden=20, solver=solver, early_stopping=True, max_iter=999, random_state=0
    )
    best = np.argmin(model.fit(X).history_["validation"])
    assert best < model.n_iter_ - 1 < 300
    held_out = np.random.default_rng(np.random.RandomState(0).randint(2**31)).permutation(40)[:4]
    assert model.objective(X[held_out]) == pytest.approx(
        model.history_["validation"][best], rel=1e-4
    )


def test_a_constant_schedule_does_not_depend_on_the_length_of_the_run(digits):
    def first_epoch(schedule, epochs):
        model = ff.Autoencoder(solver="adam", schedule=schedule, max_iter=epochs, random_state=0)
        history = model.fit(digits).history_
        return history["objective"][history["epoch"].count(1) - 1]

    assert first_epoch("constant", 1) == first_epoch("constant", 4)
    assert first_epoch("auto", 1) != first_epoch("auto", 4)


def test_fit_stream_takes_loaders_and_generators_that_reuse_their_buffer(mixtures, monkeypatch):
    monkeypatch.setattr(rows, "WINDOW_VALUES", 30_000)
    X = mixtures[0]

    def reusing():
        buffer = np.empty((100, 24), np.float32)
        for chunk in np.split(X, 40) * 10:
            buffer[:] = chunk
            yield buffer

    model = ff.SparseAutoencoder(sparsity="topk", hidden=96, k=3, batch_size=128, random_state=0)
    assert model.fit_stream(reusing(), n_rows=40_000).score(X) > 0.7
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(X)), 500)
    assert model.set_params(max_iter=10).fit_stream(loader).score(X) > 0.7
    with pytest.raises(ff.FewfireError, match="only once"):
        model.fit_stream(reusing())
    with pytest.raises(ff.FewfireError, match="empty"):
        model.fit_stream([])


def test_rows_on_disk_are_all_used_mixed_and_resumable(tmp_path, monkeypatch, device):
    monkeypatch.setattr(rows, "WINDOW_VALUES", 4000)
    np.save(tmp_path / "x.npy", np.arange(8000.0)[:, None])
    source = rows.Rows([np.load(tmp_path / "x.npy", mmap_mode="r")], range(8000), device)
    batches = torch.stack([batch.inputs for batch in source.batches(300, 27, 0, 0)])
    assert len(batches.unique()) == 8000
    assert batches.std(1).min() > 2000
    assert torch.equal(
        torch.stack([b.inputs for b in source.batches(300, 27, 0, 17)]), batches[17:]
    )


def test_progress_shows_on_a_terminal_and_nowhere_else_by_default(digits, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    ff.SparseAutoencoder(max_iter=5).fit(digits)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    ff.SparseAutoencoder(max_iter=5).fit(digits)
    shown = capsys.readouterr().err
    assert all(word in shown for word in ("loss", "active units", "left"))
