import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import fewfire as ff


def survey(n, seed):
    """Skewed amounts, a column that is mostly zero, counts, pure noise and a category."""
    rng = np.random.default_rng(seed)
    age, job = rng.uniform(20, 70, n), rng.choice(["clerk", "nurse", "pilot"], n, p=[0.5, 0.3, 0.2])
    income = np.exp(
        9 + age / 50 + (job == "pilot") + 0.5 * (job == "nurse") + rng.normal(0, 0.1, n)
    )
    return pd.DataFrame(
        {
            "age": age,
            "job": job,
            "income": income,
            "tax": income * rng.normal(0.3, 0.03, n),
            "fines": np.where(rng.random(n) < 0.1, rng.exponential(500, n), 0),
            "children": rng.poisson(age / 20).astype(float),
            "noise": rng.normal(size=n),
        }
    )


@pytest.fixture(scope="module")
def case():
    """An imputer, and new rows: whole, with gaps, and filled."""
    rng = np.random.default_rng(0)
    old, new = survey(1500, 1), survey(4000, 2)
    imputer = ff.AutoencoderImputer(random_state=0).fit(old.mask(rng.random(old.shape) < 0.15))
    gappy = new.mask(rng.random(new.shape) < 0.15)
    return imputer, new, gappy, imputer.transform(gappy)


def error(filled, whole, gappy, name):
    return np.abs(filled - whole[name])[gappy[name].isna()].mean()


def test_it_is_as_good_as_boosted_trees(case):
    _, whole, gappy, filled = case
    old, X = survey(1500, 1), gappy.astype({"job": "category"})
    old = old.mask(np.random.default_rng(0).random(old.shape) < 0.15).astype({"job": "category"})
    for name in "age", "income", "tax":
        known = old[old[name].notna()]
        trees = HistGradientBoostingRegressor().fit(known.drop(columns=name), known[name])
        theirs = error(trees.predict(X.drop(columns=name)), whole, gappy, name)
        assert error(filled[name], whole, gappy, name) < 1.05 * theirs
    assert (filled["job"] == whole["job"])[gappy["job"].isna()].mean() > 0.8


def test_no_column_loses_to_its_median_and_whole_numbers_stay_whole(case):
    _, whole, gappy, filled = case
    for name in "fines", "noise", "children":
        trivial = error(gappy[name].median(), whole, gappy, name)
        assert error(filled[name], whole, gappy, name) < 1.04 * trivial
    assert (filled["children"] % 1 == 0).all()
    assert (filled["fines"][gappy["fines"].isna()] == 0).mean() > 0.95


def test_the_errors_that_it_measures_are_those_of_new_rows(case):
    imputer, whole, gappy, filled = case
    for name in "age", "income", "noise":
        found = imputer.errors_[name]
        assert found.error == pytest.approx(error(filled[name], whole, gappy, name), rel=0.3)
        assert found.trivial_error == pytest.approx(
            error(whole[name].median(), whole, gappy, name), rel=0.3
        )
    assert imputer.errors_["job"].error < 0.3 < imputer.errors_["job"].trivial_error


def test_draws_hold_their_share_of_the_truth_and_fit_each_other(case):
    imputer, whole, gappy, _ = case
    whole, gappy, names = whole[:1500], gappy[:1500], ["age", "income", "tax", "noise"]
    draws = imputer.sample(gappy, 40)
    low, high = np.quantile([it[names] for it in draws], [0.1, 0.9], axis=0, method="weibull")
    is_held = (low <= whole[names]) & (whole[names] <= high)
    assert 0.75 < is_held.to_numpy()[gappy[names].isna()].mean() < 0.85
    pd.testing.assert_frame_equal(draws[0].mask(gappy.isna()), gappy)
    assert draws[0].equals(imputer.sample(gappy, 1)[0])
    assert (draws[0]["children"] % 1 == 0).all()
    (blank,) = imputer.sample(whole.assign(income=np.nan, tax=np.nan, job=None), 1)
    assert blank["income"].corr(blank["tax"]) > 0.8
    assert (blank["job"] == "pilot").mean() == pytest.approx(0.2, abs=0.06)


def test_a_wild_cell_counts_as_a_gap_for_the_rest_of_its_row(case):
    imputer, whole, _, _ = case
    rows = whole[:20].assign(tax=np.nan)
    wild, blank = (imputer.transform(rows.assign(age=it))["tax"] for it in (1e9, np.nan))
    np.testing.assert_allclose(wild, blank, rtol=1e-5)


def test_the_command_prints_its_errors_and_writes_draws(cli, table):
    table.assign(price=table["price"].mask(table.index < 30)).to_csv("t.csv", index=False)
    printed = cli("impute t.csv -o d.csv --draws 3 --save m.safetensors --random-state 0")
    line = next(line.split() for line in printed.splitlines() if line.startswith("price"))
    assert line[1] == "30"
    assert float(line[2]) < float(line[3]) / 5
    drawn = pd.read_csv("d.csv")
    assert drawn["draw"].tolist() == [1] * 300 + [2] * 300 + [3] * 300
    assert (drawn.groupby("id")["price"].nunique() > 1).tolist() == [True] * 30 + [False] * 270
    cli("impute t.csv -o e.csv --draws 3 --model m.safetensors --random-state 0")
    pd.testing.assert_frame_equal(pd.read_csv("e.csv"), drawn)


@pytest.mark.parametrize("columns", [["job"], ["age"], ["job", "children"]])
@pytest.mark.parametrize("n", [2, 40])
def test_tiny_tables_are_filled(columns, n):
    gappy = survey(n + 1, 5)[columns].mask(np.eye(n + 1, len(columns)) > 0)
    imputer = ff.AutoencoderImputer(
        ff.Autoencoder(categorical=columns[0] if "job" in columns else None), random_state=0
    ).fit(gappy)
    for filled in imputer.transform(gappy), *imputer.sample(gappy, 2):
        assert filled.notna().all(axis=None)


def test_columns_that_are_missing_together_are_measured_and_drawn_so():
    whole = survey(2000, 3)
    gappy = whole.assign(
        **{name: whole[name].mask(whole.index % 3 == 0) for name in ("income", "tax")}
    )
    imputer = ff.AutoencoderImputer(random_state=0).fit(gappy := gappy.drop(columns="job"))
    real = error(imputer.transform(gappy)["tax"], whole, gappy, "tax")
    assert imputer.errors_["tax"].error == pytest.approx(real, rel=0.3)
    low, high = np.quantile(
        [it["tax"] for it in imputer.sample(gappy, 30)], [0.1, 0.9], axis=0, method="weibull"
    )
    assert 0.72 < ((low <= whole["tax"]) & (whole["tax"] <= high))[::3].mean() < 0.88


@pytest.mark.parametrize("seed", [1, 3])
def test_one_row_is_enough(seed):
    row = np.random.default_rng(seed).random((1, 10))
    imputer = ff.AutoencoderImputer(random_state=seed).fit(row)
    np.testing.assert_allclose(imputer.transform(np.where(row > 0.5, np.nan, row)), row, 1e-3)


def test_many_rows_get_the_fills_that_few_do(case):
    imputer, _, gappy, filled = case
    many = imputer.transform(pd.concat([gappy] * 10, ignore_index=True))[: len(gappy)]
    assert np.isclose(many["income"], filled["income"], 1e-4).mean() > 0.999


def test_an_empty_cell_in_a_table_of_one_column_is_a_gap(cli):
    pd.DataFrame({"x": [1.5, None, 2.5, 3.5, None, 2.0]}).to_csv("t.csv", index=False)
    cli("impute t.csv -o o.csv")
    assert pd.read_csv("o.csv")["x"].notna().tolist() == [True] * 6
