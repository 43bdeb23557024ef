import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import fewfire as ff

KINDS = {
    "sparse": ff.SparseAutoencoder(hidden=24, max_iter=15),
    "denoising": ff.DenoisingAutoencoder(hidden=32, noise_level=0.1, tied=True, max_iter=5),
    "deep": ff.Autoencoder(hidden=(24, 12), max_iter=5),
    "topk": ff.SparseAutoencoder(sparsity="topk", hidden=64, k=8, max_iter=5),
    "jumprelu": ff.SparseAutoencoder(sparsity="jumprelu", hidden=64, k=8, max_iter=5),
}
PAIRS = [
    ("sparse", "denoising"),
    ("denoising", "sparse"),
    ("deep", "topk"),
    ("topk", "deep"),
    ("topk", "jumprelu"),
]


@pytest.mark.parametrize("pair", PAIRS)
def test_a_stack_is_its_layers_in_turn_and_fine_tuning_improves_it(digits, pair):
    X, layers = digits * 30 - 4, [KINDS[name] for name in pair]
    stack = ff.StackedAutoencoder(layers, fine_tune=False, random_state=0).fit(X)
    first, second = stack.layers_
    codes = second.transform(first.transform(X))
    assert abs(stack.transform(X, depth=1) - first.transform(X)).max() < 1e-9
    assert abs(stack.transform(X) - codes).max() < 1e-8
    np.testing.assert_allclose(
        stack.reconstruct(X), first.inverse_transform(second.inverse_transform(codes)), atol=1e-7
    )
    tuned = ff.StackedAutoencoder(layers, max_iter=8, random_state=0).fit(X)
    assert tuned.score(X) > stack.score(X)
    assert not hasattr(layers[0], "coefs_")


def test_fine_tuning_keeps_the_last_code_sparse(digits):
    stack = ff.StackedAutoencoder([KINDS["deep"], KINDS["sparse"]], max_iter=10, random_state=0)
    assert stack.fit(digits).transform(digits).mean() == pytest.approx(0.1, abs=0.02)


def test_bad_layers_and_depths_are_named(digits):
    with pytest.raises(ff.FewfireError, match="list of autoencoders"):
        ff.StackedAutoencoder([]).fit(digits)
    with pytest.raises(ff.FewfireError, match="depth must be from 1 to 1"):
        ff.StackedAutoencoder([KINDS["sparse"]], False).fit(digits).transform(digits, depth=2)


def test_unlabelled_rows_and_pretraining_each_help_a_classifier_of_few_labels(digits, labels):
    names = np.array(list("abcdefghij"))[labels]
    few, rest = (digits[:50], names[:50]), (digits[50:], names[50:])
    model = ff.AutoencoderClassifier(
        ff.DenoisingAutoencoder(hidden=128, noise_level=0.5, max_iter=40)
    )
    helped = model.set_params(random_state=0).fit(*few, digits[50:]).score(*rest)
    np.testing.assert_allclose(model.predict_proba(digits).sum(1), 1)
    assert helped > LogisticRegression().fit(*few).score(*rest) + 0.02
    assert helped > model.fit(*few).score(*rest) + 0.02
    assert helped > model.set_params(pretrain=False).fit(*few, digits[50:]).score(*rest) + 0.02


@pytest.mark.parametrize("encoder", [KINDS["sparse"], ff.StackedAutoencoder([KINDS["deep"]] * 2)])
def test_without_pretraining_the_encoder_starts_random_and_still_learns(digits, labels, encoder):
    model = ff.AutoencoderClassifier(encoder, pretrain=False, max_iter=20, random_state=0)
    assert model.fit(digits, labels).score(digits, labels) > 0.8
    assert (model.encoder_.n_iter_, model.encoder_.history_) == (0, {})
    assert model.encoder_.score(digits) < 0.4


def test_dates_as_labels_are_saved(digits, labels, tmp_path):
    days = np.datetime64("2020-01-01") + labels.astype("m8[D]")
    model = ff.AutoencoderClassifier(KINDS["sparse"], max_iter=1).fit(digits, days)
    model.save(tmp_path / "m")
    found = ff.load(tmp_path / "m").predict(digits)
    np.testing.assert_array_equal(found, model.predict(digits), strict=True)


@pytest.mark.parametrize("name", ["sparse", "topk", "jumprelu"])
def test_a_frozen_encoder_is_used_as_it_is(digits, labels, name):
    encoder = ff.StackedAutoencoder([KINDS[name]], False, random_state=0).fit(digits)
    before = encoder.transform(digits)
    fixed = ff.AutoencoderClassifier(FrozenEstimator(encoder), fine_tune=False).fit(digits, labels)
    tuned = ff.AutoencoderClassifier(FrozenEstimator(encoder), max_iter=8).fit(digits, labels)
    assert abs(fixed.transform(digits) - before).max() == 0
    assert abs(tuned.transform(digits) - before).max() > 0.01
    assert abs(encoder.transform(digits) - before).max() == 0
    assert min(fixed.score(digits, labels), tuned.score(digits, labels)) > 0.85


def test_the_softmax_alone_is_logistic_regression_on_the_codes(digits, labels):
    model = ff.AutoencoderClassifier(KINDS["deep"], False, weight_decay=0.01, random_state=0)
    codes = model.fit(digits, labels).transform(digits)
    oracle = LogisticRegression(alpha=len(codes) / 100, max_iter=1000).fit(codes, labels)
    np.testing.assert_allclose(model.predict_proba(digits), oracle.predict_proba(codes), atol=0.03)


def test_a_classifier_stops_early_on_labels_that_are_noise(digits):
    y = np.random.default_rng(0).integers(2, size=300)
    model = ff.AutoencoderClassifier(
        KINDS["denoising"], max_iter=500, early_stopping=True, random_state=0
    )
    assert model.fit(digits[:300], y).n_iter_ < 100


def test_a_unit_that_hardly_fires_is_not_magnified():
    rng = np.random.default_rng(0)
    for seed in range(3):
        X = np.tanh(rng.normal(size=(20, 3)) @ rng.normal(size=(3, 12)))
        stack = ff.StackedAutoencoder(random_state=seed).fit(X)
        assert max(np.abs(it).max() for it in stack.coefs_) < 5
