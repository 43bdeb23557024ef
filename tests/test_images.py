import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import fewfire as ff


@pytest.fixture(scope="module")
def patches():
    return ff.images.sample_patches(
        [photo[..., 0] for photo in load_sample_images().images], 4, 3001, 0
    )


def test_patches_are_windows_of_the_images():
    image = np.arange(600.0).reshape(20, 30)
    for patch in ff.images.sample_patches(image, 5, 50, 0):
        top, left = divmod(int(patch[0, 0]), 30)
        np.testing.assert_array_equal(patch, image[top : top + 5, left : left + 5])
    with pytest.raises(ff.FewfireError, match="at least 25 × 25"):
        ff.images.sample_patches(image, 25, 1)


def test_normalised_patches_are_centred_and_clipped(patches):
    normalised = ff.images.normalize_patches(patches)
    assert normalised.shape == (3001, 4, 4)
    assert (normalised.min(), normalised.max()) == pytest.approx((0.1, 0.9))
    assert np.median(normalised.mean((1, 2))) == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize("method", ["pca", "zca"])
def test_whitening_gives_unit_covariance_and_zca_stays_like_the_input(patches, method):
    white = ff.images.whiten(patches, method, epsilon=0).reshape(3001, 16)
    np.testing.assert_allclose(np.cov(white.T, bias=True), np.eye(16), atol=1e-4)
    cross = white.T @ patches.reshape(3001, 16) / 3001
    assert np.allclose(cross, cross.T, atol=1e-4) == (method == "zca")


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (45, 38), (21, 3, 3), (20, 20, 4)])
@pytest.mark.parametrize("stride", [None, 3])
def test_a_model_that_changes_nothing_leaves_any_image_as_it_is(
    patches, monkeypatch, shape, stride
):
    monkeypatch.setattr(ff.images, "BAND_VALUES", 100)
    model = ff.Autoencoder(hidden=16, activation="linear", max_iter=1).fit(patches)
    for coef, intercept in zip(model.coefs_, model.intercepts_, strict=True):
        coef[:], intercept[:] = np.eye(16), 0
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    np.testing.assert_array_equal(ff.images.denoise(model, image, stride), image, strict=True)


def test_varied_patches_keep_their_texture_at_every_brightness(patches):
    varied = ff.images.vary_patches(patches, 0)
    contrast = np.ptp(varied, (1, 2)) / np.ptp(patches, (1, 2)).clip(1e-9)
    assert (varied.min(), varied.max()) == pytest.approx((0, 1), abs=0.01)
    assert np.quantile(contrast, [0.1, 1]) == pytest.approx([0.55, 1], abs=0.05)


def test_whitened_patches_keep_one_scale_for_a_sparse_autoencoder(patches):
    model = ff.SparseAutoencoder(max_iter=1).fit(ff.images.whiten(patches))
    assert model.scale_ == "pixels"
