import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fewfire as ff

QUICK = ff.DenoisingAutoencoder(hidden=32, max_iter=5)


def logistic(X, y):
    search = GridSearchCV(
        LogisticRegression(max_iter=500),
        {"alpha": np.geomspace(1e3, 0.01, 6)},
        scoring="neg_log_loss",
    )
    return make_pipeline(StandardScaler(), search).fit(X, y)


def test_on_a_linear_problem_it_keeps_up_with_logistic_regression():
    X, y = load_breast_cancer(return_X_y=True)
    ours = ff.AutoencoderClassifier(random_state=0).fit(X[::5], y[::5], X)
    losses = [log_loss(y, model.predict_proba(X)) for model in (ours, logistic(X[::5], y[::5]))]
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize("n", [300, 1500])
def test_it_finds_thresholds_and_ratios_and_its_probabilities_are_true(n):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"income": rng.lognormal(10, 1, 6000), "age": rng.uniform(20, 80, 6000)})
    odds = 2 * (np.log(X["income"]) - 10) + 3 * (abs(X["age"] - 50) < 15) - 1.5
    y = rng.logistic(size=6000) < odds
    model = ff.AutoencoderClassifier(random_state=0).fit(X[:n], y[:n], X[n:])
    found = model.predict_proba(X[n:])
    assert log_loss(y[n:], found) < 0.9 * log_loss(
        y[n:], logistic(X[:n], y[:n]).predict_proba(X[n:])
    )
    assert found.max(1).mean() == pytest.approx(model.score(X[n:], y[n:]), abs=0.04)


def test_on_pictures_it_beats_a_perceptron_and_knows_how_often_it_is_right(digits, labels):
    few, rest = (digits[::12], labels[::12]), (digits[5::6], labels[5::6])
    model = ff.AutoencoderClassifier(random_state=0).fit(*few, digits)
    assert (
        model.score(*rest)
        > MLPClassifier(random_state=0, max_iter=900).fit(*few).score(*rest) + 0.01
    )
    assert model.predict_proba(rest[0]).max(1).mean() == pytest.approx(model.score(*rest), abs=0.04)


@pytest.mark.parametrize("encoder", [None, QUICK])
def test_labels_that_are_noise_get_the_base_rate(encoder):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 20)), rng.random(2000) < 0.3
    model = ff.AutoencoderClassifier(encoder, random_state=0).fit(X[:150], y[:150], X[150:500])
    assert log_loss(y[150:], model.predict_proba(X[150:])) < 1.02 * log_loss(
        y[150:], np.full(1850, y[:150].mean())
    )


@pytest.mark.parametrize("kind", [int, float, object])
def test_minus_one_marks_rows_without_a_label(digits, labels, kind):
    y = np.where(np.arange(600) < 100, labels[:600], -1).astype(kind)
    y[:100] = y[:100].astype(str) if kind is object else y[:100]
    model = ff.AutoencoderClassifier(QUICK, max_iter=2, random_state=0)
    expected = model.fit(digits[:100], y[:100], digits[100:600]).predict_proba(digits)
    with pytest.warns(ff.FewfireWarning, match="500 rows labelled -1"):
        np.testing.assert_array_equal(model.fit(digits[:600], y).predict_proba(digits), expected)
    assert model.score(digits[:600], y) == model.score(digits[:100], y[:100])


def test_minus_one_can_be_a_class(digits, labels):
    model = ff.AutoencoderClassifier(QUICK, False, weight_decay=0.01)
    assert model.fit(digits, labels % 2 * 2 - 1).classes_.tolist() == [-1, 1]
    with pytest.raises(ff.FewfireError, match="unlabeled=None"):
        model.fit(digits, labels % 3 - 1)
    for mark, classes in (None, [-1, 0, 1]), (-1, [0, 1]):
        model.set_params(unlabeled=mark)
        assert model.fit(digits, labels % 3 - 1).classes_.tolist() == classes


def test_one_label_for_each_class_still_gives_telling_probabilities(digits, labels):
    model = ff.AutoencoderClassifier(random_state=0).fit(digits[:10], labels[:10], digits[10:500])
    assert model.predict_proba(digits).max(1).mean() == pytest.approx(
        model.score(digits, labels), abs=0.15
    )


def test_dropout_on_few_rows_is_not_taken_for_divergence():
    rows = pd.DataFrame(np.random.default_rng(0).random((20, 3)), columns=list("abc"))
    encoder = ff.Autoencoder(hidden=8, max_iter=3)
    model = ff.AutoencoderClassifier(encoder, max_iter=2, random_state=158)
    assert model.fit(rows, np.arange(20) % 2).n_iter_ == 2
