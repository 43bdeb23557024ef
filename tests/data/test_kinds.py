import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fewfire as ff

RNG = np.random.default_rng(0)
AMOUNTS = RNG.integers(1000, 9000, 100)
QUICK = ff.Autoencoder(max_iter=2)


def kind(name, cells, **settings):
    frame = pd.DataFrame({name: cells, "x": np.linspace(0, 1, len(cells))})
    return ff.Autoencoder(max_iter=1, **settings).fit(frame).columns_.columns[0].kind


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        *((name, AMOUNTS // 20, "number") for name in ("NO", "cell_number", "index")),
        ("invoice_no", np.sort(AMOUNTS) * 100 + np.arange(100), "id"),
        ("note", [None] * 30_001 + ["filter changed"] + [None] * 30_000, "category"),
        ("user_id", AMOUNTS // 1000, "id"),
        ("phone", AMOUNTS + 5551230000, "id"),
        ("hasID", AMOUNTS % 2, "number"),
        ("mobile_revenue", AMOUNTS * 1000, "number"),
        ("contact", [f"+34 612 345 {z // 10}" for z in AMOUNTS], "text"),
        ("price", ["€12", *(f"${z}" for z in AMOUNTS)], "number"),
        ("band", pd.cut(AMOUNTS, 3), "category"),
        ("phone_calls", AMOUNTS // 1000, "number"),
        ("contact", [f"+44 20 7946 {z}" for z in AMOUNTS], "text"),
        ("contact", [f"020 7946 {z}" for z in AMOUNTS], "text"),
        ("contact", [f"+4915112{z}" for z in AMOUNTS], "id"),
        ("zip", [f"0{z // 3000}134" for z in AMOUNTS], "category"),
        ("amount", [f"{z}-" for z in AMOUNTS], "number"),
        ("tags", [["u"] * (z % 3) for z in AMOUNTS], "other"),
        ("embedding", list(RNG.normal(size=(100, 5))), "vector"),
    ],
)
def test_the_values_decide_a_column_s_kind(name, cells, expected):
    assert kind(name, cells) == expected


@pytest.mark.parametrize("odd", ["4111111111111111", "0999999", "0999", "2020.5"])
def test_one_odd_cell_does_not_change_a_column_s_kind(odd):
    assert kind("amount", [odd, *map(str, AMOUNTS)]) == "number"


def test_numeric_makes_a_column_numbers():
    assert kind("id", AMOUNTS, numeric="id") == kind("z", ["01", "02"] * 9, numeric=0) == "number"


def test_a_marker_is_found_in_float32():
    X = np.where(np.eye(20, 3), -999.9, RNG.normal(size=(20, 3))).astype("f")
    imputer = ff.AutoencoderImputer(ff.Autoencoder(missing=-999.9, max_iter=1)).fit(X)
    np.testing.assert_array_equal(imputer.gaps(X), np.eye(20, 3))


def test_a_column_of_vectors_is_learnt_as_the_array_is(digits):
    frame = pd.DataFrame({"id": range(1797), "embedding": list(digits.astype("f"))})
    model = ff.Autoencoder(max_iter=3, random_state=0)
    expected = model.fit_transform(digits.astype("f")), model.reconstruct(digits.astype("f"))
    np.testing.assert_allclose(model.fit_transform(frame), expected[0], atol=1e-5)
    np.testing.assert_allclose(
        np.stack(model.reconstruct(frame)["embedding"]), expected[1], atol=1e-5
    )
    with pytest.raises(ff.FewfireError, match="lists of 64 numbers"):
        model.transform(frame.assign(embedding=list(digits[:, :5])))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_tables_are_answered_in_kind(table, convert):
    table = table.mask(np.eye(300, 7, dtype=bool)).astype({"kind": "category", "rooms": "Int64"})
    imputer = ff.AutoencoderImputer(QUICK, random_state=0)
    expected, given = imputer.fit_transform(table), convert(table)
    found = imputer.fit_transform(given)
    assert (type(found), found.schema) == (type(given), given.schema)
    assert found.to_pandas()["kind"].tolist() == expected["kind"].tolist()
    np.testing.assert_allclose(
        found.to_pandas()[["size", "rooms"]].astype(float),
        expected[["size", "rooms"]].astype(float),
    )
    model = ff.Autoencoder(max_iter=2).fit(given)
    assert type(model.reconstruct(given)) is type(given)
    assert list(model.feature_names_in_) == list(table)


def test_a_model_of_categories_alone_is_saved(tmp_path):
    frame = pd.DataFrame({"a": list("xyz") * 30, "b": ["y", "n"] * 45})
    model = ff.AutoencoderDetector(QUICK).fit(frame)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(ff.load(tmp_path / "m").explain(frame), model.explain(frame))


@pytest.mark.parametrize(
    ("X", "advice"),
    [
        (type("AnnData", (), {})(), "adata.X"),
        ("x.csv", "fewfire.read"),
        (pl.LazyFrame(), "collect"),
    ],
)
def test_an_object_that_is_not_rows_is_refused_with_what_to_pass(X, advice):
    with pytest.raises(ff.FewfireError, match=advice):
        ff.Autoencoder().fit(X)
