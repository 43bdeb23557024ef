import pickle

import nbclient
import nbformat
import numpy as np
import pytest

import fewfire as ff


def dictionary(**changes):
    settings = {"sparsity": "topk", "hidden": 64, "k": 3, "batch_size": 10, "max_iter": 1}
    return ff.SparseAutoencoder(**settings | changes, random_state=0)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X: dictionary().fit(X),
        lambda X: dictionary(max_iter=3, batch_size=50, early_stopping=True).fit(X),
        lambda X: dictionary(max_iter=450).fit(X[:10]),
        lambda X: dictionary(batch_size=4).fit_stream(iter(np.split(X, 4))),
    ],
    ids=["one pass", "held out", "many epochs", "unknown length"],
)
def test_any_run_leaves_about_a_hundred_points(fit, mixtures):
    history = fit(mixtures[0]).history_
    (length,) = {len(values) for values in history.values()}
    assert 90 <= length <= 200
    assert (np.diff(history["step"]) > 0).all()
    assert np.mean(history["loss"][-10:]) < np.mean(history["loss"][:3])


@pytest.mark.parametrize("solver", ["lbfgs", "adam"])
def test_the_history_s_active_and_dead_units_are_those_that_evaluate_finds(
    digits, solver, monkeypatch
):
    if solver == "lbfgs":  # It stops soon after its units have died.
        monkeypatch.setattr("fewfire.solvers.history.SILENCE", 1)
    model = ff.SparseAutoencoder(sparsity="l1", hidden=40, sparsity_weight=0.3, solver=solver)
    model.set_params(max_iter=40, random_state=0).fit(digits)
    found, last = model.evaluate(digits), {name: it[-1] for name, it in model.history_.items()}
    assert last["active_units"] == pytest.approx(found.active_units, rel=0.15)
    assert 0.2 < found.dead_share <= last["dead_share"] <= np.mean(found.firing_frequencies < 0.01)


def test_a_callback_sees_the_history_and_changes_nothing(mixtures):
    points, X = [], mixtures[0]
    model = dictionary(batch_size=40).fit(X, callback=lambda point: points.append(point))
    assert {name: [it[name] for it in points] for name in points[0]} == model.history_
    np.testing.assert_array_equal(model.coefs_[0], dictionary(batch_size=40).fit(X).coefs_[0])
    assert pickle.dumps(model)


def test_a_callback_ends_the_fit_with_a_usable_model_that_a_checkpoint_carries_on(
    mixtures, tmp_path
):
    X, model = mixtures[0], dictionary(sparsity="batch_topk", batch_size=20)
    model.fit(X, callback=lambda point: point["step"] >= 60, checkpoint=tmp_path)
    assert model.history_["step"][-1] == 100
    assert model.evaluate(X).active_units == pytest.approx(3, abs=0.3)
    whole = dictionary(sparsity="batch_topk", batch_size=20).fit(X)
    assert model.fit(X, checkpoint=tmp_path).history_ == whole.history_


def test_a_callback_s_steps_rise_through_all_of_a_stack_s_runs(digits):
    layers, steps = [ff.SparseAutoencoder(hidden=n, max_iter=4) for n in (8, 4)], []
    ff.StackedAutoencoder(layers, max_iter=1).fit(
        digits, callback=lambda it: steps.append(it["step"])
    )
    assert steps == list(range(1, len(steps) + 1))
    assert len(steps) > 8


def test_the_bar_and_the_plot_call_the_same_number_loss(mixtures, capsys):
    model = dictionary(verbose=True, batch_size=100).fit(mixtures[0])
    (line,) = ff.plot.history(model).lines
    assert (
        f"{line.get_label()} {line.get_ydata()[-1]:.4g} "
        in capsys.readouterr().err.splitlines()[-1]
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_in_a_notebook_the_bar_is_one_output_that_ends_complete(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Other tests have the other core.
    code = """import fewfire as ff, numpy as np, time
X = np.random.default_rng(0).normal(size=(1000, 8))
model = ff.DenoisingAutoencoder(max_iter=40).fit(X, callback=lambda _: time.sleep(0.01))"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    (output,) = nbclient.execute(notebook, timeout=120).cells[0].outputs
    assert '<progress value="1.000">' in output.data["text/html"]
    assert "100%  step 640" in output.data["text/plain"]
