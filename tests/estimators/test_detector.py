import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.metrics import roc_auc_score

import fewfire as ff

QUICK = ff.Autoencoder(hidden=32, max_iter=40)


def fitted(X, **settings):
    return ff.AutoencoderDetector(random_state=0, **settings).fit(X)


def flagged(detector, X):
    return (detector.predict(X) == -1).mean()


def loans(n, seed):
    """A sub-grade settles the grade; an income is lognormal, and goes with the amount."""
    rng = np.random.default_rng(seed)
    level, wealth = rng.integers(20, size=n), rng.normal(size=n)
    grade = np.array(list("ABCD"))[level // 5]
    frame = pd.DataFrame(rng.normal(size=(n, 8))).add_prefix("other")
    return frame.assign(
        grade=grade,
        sub_grade=np.char.add(grade, (level % 5).astype(str)),
        state=rng.choice(list("klmnopqrstuv"), n),
        income=np.exp(11 + 0.6 * wealth).round(),
        amount=np.exp(9 + 0.5 * wealth + 0.3 * rng.normal(size=n)),
    )


def test_the_detector_finds_broken_relations_and_a_cluster_in_its_training_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2)) @ rng.normal(size=(2, 10)) + rng.normal(0, 0.1, (1000, 10))
    X[:20] = rng.permuted(X, axis=0)[:20]
    X[20:70] = rng.normal(3, 0.1, (50, 10))
    detector = ff.AutoencoderDetector(contamination=0.07, random_state=0).fit(X)
    assert roc_auc_score(np.arange(1000) < 70, -detector.score_samples(X)) > 0.99
    assert (detector.predict(X) == -1).sum() == 70
    np.testing.assert_allclose(detector.explain(X).sum(1), -detector.score_samples(X))


def test_a_threshold_from_held_out_rows_holds_on_new_ones(digits):
    X = np.random.default_rng(0).permutation(digits)
    detector = ff.AutoencoderDetector(QUICK, 0.1, novelty=True, random_state=0).fit(X[:1000])
    assert (detector.predict(X[1000:]) == -1).mean() == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize("value", [0, 0.002, 5000])
def test_a_change_in_a_column_that_was_constant_is_noticed(value):
    X = np.column_stack([load_wine().data, np.full(178, value)])
    detector = ff.AutoencoderDetector(QUICK, random_state=0).fit(X)
    X[:, -1] = 1.1 * value + 0.001
    assert (detector.predict(X) == -1).all()
    assert (detector.explain(X).argmax(1) == 13).all()


def test_a_wild_cell_is_blamed_whichever_column_it_is_in():
    X = load_wine().data
    detector = ff.AutoencoderDetector(random_state=0).fit(X)
    assert detector.explain(X[:13] + 20 * np.diag(X.std(0))).argmax(1).tolist() == list(range(13))


@pytest.mark.parametrize("shape", [(200, 5), (200, 60), (300, 400), (2000, 20)])
def test_new_rows_are_flagged_as_often_as_the_training_rows(shape):
    rng, (n, width) = np.random.default_rng(0), shape
    X = rng.standard_t(5, (n + 2000, 8)) @ rng.normal(size=(8, width))
    X += rng.normal(size=X.shape)
    assert 0.025 <= flagged(fitted(X[:n]), X[n:]) <= 0.1


def test_the_rate_holds_on_a_small_real_table():
    orders = [
        np.random.default_rng(seed).permutation(load_breast_cancer().data) for seed in range(6)
    ]
    assert 0.035 <= np.mean([flagged(fitted(X[::2]), X[1::2]) for X in orders]) <= 0.07


def test_a_gap_is_no_alarm_and_is_not_blamed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1)) + 0.1 * rng.normal(size=(3000, 6))
    detector, new = fitted(X[:2000]), X[2000:]
    new[:, 0] = np.nan
    assert 0.01 < flagged(detector, new) < 0.08
    assert not detector.explain(new)[:, 0].any()


def test_categories_that_contradict_each_other_are_caught():
    detector, new = fitted(loans(3000, 0)), loans(300, 1)
    new["grade"] = new["grade"].map(dict(zip("ABCD", "CDAB", strict=True)))
    assert flagged(detector, new) > 0.98
    assert set(new.columns[detector.explain(new).argmax(1)]) <= {"grade", "sub_grade"}


@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_slip_of_two_places_shows_in_either_direction_with_the_value_expected(factor):
    detector, new = fitted(loans(3000, 0)), loans(300, 1)
    slipped = new.assign(income=new["income"] * factor)
    assert flagged(detector, slipped) > 0.98
    expected = detector.expected(slipped)
    assert np.median(abs(np.log(expected["income"] / new["income"]))) < 0.3
    assert (expected["other0"] == new["other0"]).mean() > 0.95


def test_rows_that_are_the_same_get_one_verdict():
    for seed in range(4):
        X = np.random.default_rng(seed).integers(5, size=(500, 1)).astype(float)
        detector = ff.AutoencoderDetector(random_state=seed).fit(X)
        alone = np.concatenate([detector.predict([[value]]) for value in range(5)])
        np.testing.assert_array_equal(detector.predict(X), alone[X[:, 0].astype(int)])


def test_a_sparse_matrix_is_never_made_dense_whole(monkeypatch):
    monkeypatch.setattr("fewfire.training.detector.MOST_VALUES", 200_000)
    X = scipy.sparse.random(30_000, 1000, 0.005, "csr", np.float32, np.random.default_rng(0))
    tracemalloc.start()
    fitted(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 1000 * 4 / 2


def test_the_command_names_the_cells_and_what_was_expected(cli):
    frame = loans(1500, 0)
    frame.loc[0, "income"] /= 100
    frame.to_csv("loans.csv", index=False)
    cli("outliers loans.csv -o out.csv --random-state 0")
    first = pd.read_csv("out.csv", dtype=str).iloc[0]
    assert (first["outlier"], first["outlier_columns"]) == ("1", "income")
    assert 0.4 < int(first["outlier_expected"]) / (100 * frame["income"][0]) < 2.5
    assert len(first["outlier_score"]) <= 6


def test_whole_rows_and_rows_with_gaps_get_the_same_rate_of_alarms():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 1500, 40))
    hidden = rng.random(old.shape) < 0.2
    detector = ff.AutoencoderDetector(random_state=0).fit(np.where(hidden, np.nan, old))
    for rows in new, np.where(hidden, np.nan, new):
        assert 0.025 < (detector.predict(rows) == -1).mean() < 0.1


def test_a_contradiction_is_caught_among_many_levels():
    rng = np.random.default_rng(0)
    city = rng.integers(60, size=2200)
    table = pd.DataFrame(rng.normal(size=(2200, 3)), columns=list("abc")).assign(
        city=[f"c{i}" for i in city], country=[f"k{i % 4}" for i in city]
    )
    wrong = table[2000:].assign(country=[f"k{(i + 1) % 4}" for i in city[2000:]])
    assert (
        ff.AutoencoderDetector(random_state=0).fit(table[:2000]).predict(wrong) == -1
    ).mean() > 0.9


def test_ample_rows_keep_the_rate_and_show_their_outliers():
    rng = np.random.default_rng(0)
    X = np.sin(rng.normal(size=(130_000, 2)) @ rng.normal(size=(2, 6)))
    X += 0.02 * rng.normal(size=X.shape)
    detector, new = ff.AutoencoderDetector(random_state=0).fit(X[:100_000]), X[100_000:]
    scores = detector.decision_function(new)
    assert 0.04 < (scores < 0).mean() < 0.06
    np.testing.assert_allclose(detector.decision_function(new[:50]), scores[:50], atol=1e-3)
    assert (detector.predict(rng.permuted(new[:1000], axis=0)) < 0).mean() > 0.95


def test_a_category_of_many_levels_does_not_hide_odd_numbers():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 61) ** 1.3
    X = pd.DataFrame(rng.normal(size=(3300, 3)), columns=list("abc"))
    X = X.assign(b=2 * X["a"] + 0.1 * X["b"], city=rng.choice(60, 3300, p=shares / shares.sum()))
    X["city"] = "city " + X["city"].astype(str)
    detector, new = (
        ff.AutoencoderDetector(contamination=0.01, random_state=0).fit(X[:3000]),
        X[3000:],
    )
    for odd in new.assign(b=new["b"] + 2), new.assign(c=7.0):
        assert (detector.predict(odd) < 0).mean() > 0.9


def test_ample_rows_of_many_clusters_keep_them_apart():
    rng = np.random.default_rng(0)
    X = 5 * rng.normal(size=(120, 6))[rng.integers(120, size=100_000)]
    X += 0.2 * rng.normal(size=X.shape)
    odd = np.column_stack([X[:500, :5], X[500:1000, 5]])
    detector = ff.AutoencoderDetector(contamination=0.01, random_state=0).fit(X)
    assert (detector.predict(odd) < 0).mean() > 0.8
