import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

import fewfire as ff

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(5000, 10)) @ RANDOM.normal(size=(10, 10)) + 30).astype("f")
BENT = np.maximum((X - 30) @ RANDOM.normal(size=(10, 12)) - 8, 0) @ RANDOM.normal(size=(12, 6))
Y = (BENT + X @ RANDOM.normal(size=(10, 6))).astype("f")


def transcoder(**changes):
    return ff.Transcoder(**{"hidden": 64, "k": 6, "max_iter": 12, "random_state": 0} | changes)


def left(model):
    return 1 - r2_score(Y[4000:], model.predict(X[4000:]), multioutput="variance_weighted")


@pytest.fixture(scope="module")
def model():
    return transcoder(batch_size=128).fit(X[:4000], Y[:4000])


def test_it_learns_what_a_linear_map_cannot_and_its_parts_add_up(model):
    assert left(model) < left(LinearRegression().fit(X[:4000], Y[:4000])) / 4
    assert model.score(X[4000:], Y[4000:]) == pytest.approx(1 - left(model), abs=1e-4)
    rest = model.predict(X) - model.transform(X) @ model.directions_ - X @ model.skip_
    np.testing.assert_allclose(rest, np.tile(rest[0], (5000, 1)), atol=5e-3)


def test_shards_streams_sequences_and_huge_rows_do_as_well_as_arrays(model, tmp_path):
    for name, rows in {"x": X, "y": Y}.items():
        (tmp_path / name).mkdir()
        for number, part in enumerate(np.split(rows[:4000], 2)):
            save_file({"rows": part}, tmp_path / name / f"{number}.safetensors")
    pairs = [(X[i : i + 500], Y[i : i + 500]) for i in range(0, 4000, 500)]
    huge = np.where(np.arange(4000) % 400, 1, 1000)[:, None].astype("f")
    others = [
        transcoder(batch_size=128).fit(ff.read(tmp_path / "x"), ff.read(tmp_path / "y")),
        transcoder(batch_size=128).fit_stream(pairs, 4000),
        transcoder(batch_size=128).fit(X[:4000].reshape(80, 50, 10), Y[:4000].reshape(80, 50, 6)),
        transcoder(batch_size=128).fit(
            30 + (X[:4000] - 30) * huge, Y.mean(0) + (Y[:4000] - Y.mean(0)) * huge
        ),
    ]
    assert max(map(left, others)) < 2.2 * left(model)
    assert model.predict(X.reshape(100, 50, 10)).shape == (100, 50, 6)


@pytest.mark.parametrize(
    ("targets", "message"),
    [(None, "y is None"), (Y[:99], "5,000 rows"), (np.where(Y > 0, Y, np.nan), "contain NaN")],
)
def test_bad_targets_are_named(targets, message):
    with pytest.raises(ff.FewfireError, match=message):
        transcoder().fit(X, targets)


def test_the_targets_columns_and_sequences_must_line_up(tmp_path):
    frame = pd.DataFrame(Y, columns=list("abcdef"))
    transcoder(max_iter=1).fit(X, frame).save(tmp_path / "m")
    with pytest.raises(ff.FewfireError, match="in that order"):
        ff.load(tmp_path / "m").score(X, frame.iloc[:, ::-1])
    with pytest.raises(ff.FewfireError, match="100 × 50 rows"):
        transcoder().fit(X.reshape(100, 50, 10), Y.reshape(50, 100, 6))
