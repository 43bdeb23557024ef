import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer

import fewfire as ff

QUICK = ff.Autoencoder(hidden=32, max_iter=40)


def kinds(model):
    return [column.kind for column in model.columns_.columns]


def test_ids_dates_and_text_are_carried_and_categories_come_back(table):
    model = ff.Autoencoder(hidden=4, random_state=0).fit(table)
    restored = model.reconstruct(table)
    assert kinds(model) == ["id", "date", "number", "category", "number", "number", "text"]
    pd.testing.assert_frame_equal(
        restored[["id", "sold", "kind", "note"]], table[["id", "sold", "kind", "note"]]
    )
    np.testing.assert_allclose(restored["price"], table["price"], atol=5000)
    assert list(model.inverse_transform(model.transform(table))) == [
        "size",
        "kind",
        "price",
        "rooms",
    ]


def test_overrides_take_names_or_positions(table):
    table.loc[:9, "size"] = -200
    model = ff.Autoencoder(ignore=4, categorical="rooms", missing=-200, max_iter=2).fit(table)
    assert kinds(model)[4:6] == ["ignored", "category"]
    assert np.isnan(model.reconstruction_error(table, per_feature=True)[:, 2]).sum() == 10
    with pytest.raises(ff.FewfireError, match="ignore names the column 'prize'"):
        ff.Autoencoder(ignore="prize").fit(table)


def test_rare_and_unseen_categories_share_one_level(table):
    table.loc[0, "kind"] = "castle"
    model = ff.Autoencoder(max_iter=5).fit(table)
    np.testing.assert_array_equal(
        model.transform(table[:1]), model.transform(table[:1].assign(kind="tent"))
    )
    assert model.reconstruct(table[:1])["kind"][0] in ("flat", "house", "farm")


def test_a_stray_word_never_turns_numbers_into_categories(table):
    table["size"] = table["size"].astype(object).mask(table.index == 4, "unknown")
    with pytest.raises(ff.FewfireError, match=r"'size'.*row 5.*--missing='unknown'"):
        ff.Autoencoder().fit(table)
    assert kinds(ff.Autoencoder(missing="unknown", max_iter=1).fit(table))[2] == "number"


@pytest.mark.parametrize("columns", [["size", "price"], ["kind", "big"]])
def test_only_numbers_or_only_categories_work(table, columns):
    frame = table.assign(big=table["size"] > 100)[columns]
    assert ff.Autoencoder(random_state=0).fit(frame).score(frame) > 0.9
    assert ff.AutoencoderDetector(QUICK).fit_predict(frame).shape == (300,)
    assert (
        ff.AutoencoderImputer(QUICK)
        .fit_transform(frame.mask(np.eye(300, 2) > 0))
        .notna()
        .all(axis=None)
    )


@pytest.mark.parametrize("dtype", [object, "category"])
def test_the_imputer_fills_numbers_and_categories_and_touches_nothing_else(table, dtype):
    table["kind"] = table["kind"].mask(table.index == 299, "castle").astype(dtype)
    gappy = table.copy()
    gappy.loc[:29, "price"], gappy.loc[30:59, "kind"], gappy.loc[5, "note"] = np.nan, np.nan, np.nan
    filled = ff.AutoencoderImputer(QUICK, random_state=0).fit_transform(gappy)
    assert filled["kind"].tolist() == table["kind"].tolist()
    assert np.abs(filled["price"] - table["price"])[:30].mean() < 12_000  # Of 0 to 300,000.
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy, check_dtype=False)


def test_the_default_imputer_beats_nearest_neighbours(digits):
    hidden = np.random.default_rng(0).random((1797, 16)) < 0.2
    X = digits[:, 18:50:2] @ np.random.default_rng(1).normal(size=(16, 16))
    gappy = np.where(hidden, np.nan, X)
    ours, theirs = (
        m.fit_transform(gappy) for m in (ff.AutoencoderImputer(random_state=0), KNNImputer())
    )
    np.testing.assert_array_equal(ours[~hidden], X[~hidden])
    assert np.std((ours - X)[hidden]) < 0.9 * np.std((theirs - X)[hidden])
