import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits, load_sample_images
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import fewfire as ff
from fewfire.cli import main
from fewfire.io.pictures.files import write_picture


def gratings(count, side=20, seed=0):
    """Return stripes of any phase, whose class is their direction: no pixel tells it."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:side, :side]
    labels, phases = np.arange(count) % 3, rng.uniform(0, 7, (count, 1, 1))
    waves = np.sin(0.7 * np.stack([x, y, (x + y) * 0.7])[labels] + phases)
    return (128 + 50 * waves + rng.normal(0, 12, waves.shape)).astype(np.uint8), labels


X, Y = gratings(120)


@pytest.fixture(scope="module")
def features():
    return ff.PatchFeatures(16, random_state=0).fit(X)


@pytest.mark.parametrize("encoder", [None, ff.SparseAutoencoder(max_iter=20)], ids=["topk", "kl"])
def test_they_see_what_pixels_do_not(encoder):
    own = make_pipeline(
        ff.PatchFeatures(16, encoder=encoder, random_state=0),
        LinearDiscriminantAnalysis("lsqr", 0.01),
    )
    assert own.fit(X[:60], Y[:60]).score(X[60:], Y[60:]) > 0.95
    flat = X.reshape(120, -1) / 255
    assert LogisticRegression().fit(flat[:60], Y[:60]).score(flat[60:], Y[60:]) < 0.7


def test_a_pictures_features_depend_on_neither_its_form_its_units_nor_the_others(features):
    expected = features.transform(X)[:4]
    assert expected.shape == (4, 64)
    some = X[:4]
    for form in (
        some * 1e-3 + 1e6,
        list(some),
        some.reshape(4, -1),
        some[:, None],
        torch.tensor(some),
    ):
        np.testing.assert_allclose(features.transform(form), expected, atol=2e-3)
    mixed = features.transform([np.dstack([some[0]] * 3), gratings(1, 47)[0][0, :30], some[2]])
    np.testing.assert_allclose(mixed[::2], expected[::2], atol=2e-3)
    module = features.to_torch()
    np.testing.assert_allclose(module(torch.tensor(some).flatten(1).float()), expected, atol=2e-3)


def smoothness(filters):
    return 1 - np.square(np.diff(filters, axis=1)).mean() / (2 * filters.var())


def test_colour_filters_are_edges_and_not_noise():
    photos = load_sample_images().images
    model = ff.PatchFeatures(32, size=8, random_state=0).fit(photos)
    assert smoothness(model.components_.reshape(32, 8, 8, 3)) > 0.3
    assert ff.plot.filters(model).images[0].get_array().shape == (53, 53, 3)
    patches = ff.images.sample_patches(photos, 8, 2000, 0)
    assert (
        smoothness(ff.images.whiten(patches))
        > smoothness(ff.images.whiten(patches, epsilon=1e-5)) + 0.3
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[:, :5], "at least 6"),
        (np.where(X > 200, np.nan, X), "NaN"),
        (np.ones((4, 7)), "square"),
        (["a.png"], "fewfire.read"),
    ],
)
def test_what_is_no_picture_is_refused(features, rows, message):
    for method in features.transform, ff.PatchFeatures(4).fit:
        with pytest.raises(ff.FewfireError, match=message):
            method(rows)


def test_very_many_are_learnt_by_minibatches(features, monkeypatch):
    monkeypatch.setattr("fewfire.training.softmax.MANY_CODES", 100)
    monkeypatch.setattr("fewfire.training.softmax.ROWS_SEEN", 3000)
    model = ff.AutoencoderClassifier(FrozenEstimator(features), random_state=0).fit(X[:60], Y[:60])
    assert (model.solver_, model.score(X[60:], Y[60:])) == ("soap", 1)


def test_they_can_be_a_classifiers_encoder(features):
    for encoder in ff.PatchFeatures(16), FrozenEstimator(features):
        model = ff.AutoencoderClassifier(encoder, random_state=0).fit(X[:30], Y[:30], X[30:])
        assert model.score(X[30:], Y[30:]) > 0.95
        assert isinstance(model.encoder_, ff.PatchFeatures)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_default_classifier_takes_them_for_pictures_even_flat_ones():
    rows, labels = load_digits(return_X_y=True)
    model = ff.AutoencoderClassifier(random_state=0).fit(rows[::9], labels[::9], rows)
    peer = MLPClassifier(random_state=0).fit(rows[::9] / 16, labels[::9])
    assert model.score(rows, labels) > peer.score(rows / 16, labels) + 0.02


@pytest.mark.parametrize(("offset", "factor", "step"), [(30, 0, 2), (30, 0, 30), (0, 2, 2)])
def test_it_does_not_where_brightness_or_contrast_is_the_point(offset, factor, step):
    labels = np.arange(120) // 60
    pictures = (X - 128.0) * (1 + factor * labels[:, None, None]) + offset * labels[:, None, None]
    model = ff.AutoencoderClassifier(random_state=0).fit(pictures[::step], labels[::step], pictures)
    assert isinstance(model.encoder_, ff.DenoisingAutoencoder)
    assert step > 2 or model.score(pictures[1::2], labels[1::2]) > 0.8


def test_pictures_with_their_bands_elsewhere_are_refused():
    colour = np.stack([X[:30]] * 3, 1)
    with pytest.raises(ff.FewfireError, match="in training it was"):
        ff.Autoencoder(hidden=2).fit(colour).transform(np.moveaxis(colour, 1, 3))


def test_the_commands_take_folders_of_any_sizes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, (picture, label) in enumerate(zip(X[:30], Y, strict=False)):
        (folder := tmp_path / "in" / "abc"[label]).mkdir(parents=True, exist_ok=True)
        write_picture(folder / f"{number}.png", picture[: 20 - number % 2])
    for command in (
        "train in --patch 5 --pools 3 --hidden 8 -o f",
        "encode f in -o codes.csv",
        "train in --pools 2 --hidden 8 --labels folders -o c",
        "predict c in -o labels.csv",
    ):
        assert main(command.split()) == 0
    codes, labels = pd.read_csv("codes.csv"), pd.read_csv("labels.csv")
    expected = ff.load("f").transform([ff.read(it) for it in codes.pop("file")])
    np.testing.assert_allclose(codes, expected.reshape(30, 72), atol=1e-4)
    assert labels["prediction"].tolist() == [it[3] for it in labels["file"]]
