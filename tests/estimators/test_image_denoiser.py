import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_image

import fewfire as ff
from fewfire.cli import main
from fewfire.training import denoiser

COLOUR = load_sample_image("china.jpg")[90:221, 100:250] / 255
GREY = COLOUR.mean(2)


def noisy(clean, deviation=0.1, seed=0):
    return clean + np.random.default_rng(seed).normal(0, deviation, clean.shape)


def psnr(found, clean):
    return -10 * np.log10(np.mean((found - clean) ** 2))


@pytest.fixture(scope="module")
def model():
    return ff.ImageDenoiser(max_iter=0).fit([noisy(GREY)])


@pytest.mark.parametrize("deviation", [0.06, 0.2])
@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_it_beats_the_best_blur_without_being_told_the_noise(model, clean, deviation):
    given = noisy(clean, deviation)
    blurred = (gaussian_filter(given, it, axes=(0, 1)) for it in np.arange(0.3, 2, 0.1))
    assert psnr(ff.images.denoise(model, given), clean) > max(psnr(it, clean) for it in blurred) + 1


def test_the_shipped_weights_are_small():
    assert len(denoiser.WEIGHTS.read_bytes()) < 2e6


@pytest.mark.parametrize(
    ("factor", "offset", "dtype"),
    [(2000, 1000, "u2"), (1e-9, 0, "f4"), (3, -1e7, "f8"), (900, 0, "i2")],
)
def test_units_and_types_do_not_matter(model, factor, offset, dtype):
    found = model.transform((noisy(GREY) * factor + offset).astype(dtype))
    assert found.dtype == dtype
    assert psnr((found.astype(float) - offset) / factor, model.transform(noisy(GREY))) > 48


def test_poisson_noise_is_found_and_gains_on_one_level(model):
    clean = load_sample_image("china.jpg").mean(2)[:300, :300] ** 2 / 255**2
    counts = np.random.default_rng(0).poisson(clean * 30).astype(np.float32)
    own = ff.ImageDenoiser(max_iter=0).fit(counts)
    flat = ff.ImageDenoiser(own.noise_level_, max_iter=0).fit(counts)
    assert own.noise_.startswith("Poisson")
    assert psnr(own.transform(counts) / 30, clean) > psnr(flat.transform(counts) / 30, clean) + 1


def test_black_stays_black_under_clipped_noise(model):
    clean = np.where(GREY > 0.5, GREY, 0)
    found = model.transform((noisy(clean, 0.15).clip(0, 1) * 255).round().astype(np.uint8))
    assert np.median(found[clean == 0]) < 8  # The clipped noise's own mean is 15.


def test_a_clean_or_blank_picture_stays_nearly_as_it_was(model):
    flower = load_sample_image("flower.jpg")[100:300, 200:400]
    assert psnr(model.transform(flower) / 255, flower / 255) > 40
    for blank in np.full((40, 50), 7, np.uint8), np.ones((1, 1)), np.full((9, 9, 3), np.nan):
        np.testing.assert_array_equal(ff.ImageDenoiser().fit_transform([blank])[0], blank)


def test_grey_that_was_saved_as_colour_is_restored_as_grey(model):
    found = model.transform(np.dstack([noisy(GREY)] * 3))
    np.testing.assert_array_equal(found, np.dstack([model.transform(noisy(GREY))] * 3))


def test_a_hot_or_missing_pixel_harms_only_itself(model):
    given = noisy(GREY)
    given[20, 30], given[80, 90] = 1e9, np.nan
    found, is_usual = model.transform(given), np.abs(given) < 9
    np.testing.assert_array_equal(found[~is_usual], given[~is_usual])
    assert psnr(found[is_usual], model.transform(noisy(GREY))[is_usual]) > 45


def test_tiles_leave_no_seams(model, monkeypatch):
    whole = model.transform(given := noisy(COLOUR))
    monkeypatch.setattr("fewfire.model.denoiser.TILE", 48)
    assert 0 < np.abs(model.transform(given) - whole).max() < 1 / 255


@pytest.mark.parametrize("is_clean", [False, True])
def test_it_learns_what_no_photograph_has(model, is_clean):
    clean = np.tile(np.random.default_rng(5).random((4, 4)) * 0.3 + 0.3, (32, 32))
    own = ff.ImageDenoiser(0.1, clean=is_clean, max_iter=40, random_state=0)
    own.fit([clean if is_clean else noisy(clean, seed=1)])
    before = ff.ImageDenoiser(0.1, max_iter=0).fit_transform(noisy(clean))
    assert psnr(own.transform(noisy(clean)), clean) > psnr(before, clean) + 1
    untaught = ff.ImageDenoiser(0.1, max_iter=0, views=1 if is_clean else 4).fit_transform(
        noisy(COLOUR)
    )
    np.testing.assert_array_equal(own.transform(noisy(COLOUR)), untaught)


@pytest.mark.parametrize("clean", [GREY[:64, :80], COLOUR[:64, :80]], ids=["grey", "colour"])
def test_the_exports_restore_as_it_does(clean, tmp_path):
    own = ff.ImageDenoiser(max_iter=0, device="cpu").fit(given := noisy(clean))
    x, expected = (
        np.atleast_3d(it).transpose(2, 0, 1)[None] for it in (given, own.transform(given))
    )
    ff.export(own, tmp_path / "m.onnx", "onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.astype("f")})
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(
        own.to_torch()(torch.tensor(x).float()).detach(), expected, atol=1e-4
    )
    with pytest.raises(ff.FewfireError, match="convolutions"):
        ff.export(own, tmp_path / "m.mat", "mat")


def test_the_command_needs_no_model_and_says_what_it_found(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = np.stack([noisy(GREY, seed=seed) * 3000 + 1500 for seed in (0, 1)]).astype(np.uint16)
    tifffile.imwrite("noisy.tif", pages, imagej=True)
    assert main(["denoise", "noisy.tif", "-o", "a.tif", "--max-iter", "2", "--save", "m"]) == 0
    assert "Noise: Gaussian, of deviation 3" in capsys.readouterr().out
    assert main(["denoise", "m", "noisy.tif", "-o", "b.tif"]) == 0
    np.testing.assert_array_equal(found := tifffile.imread("a.tif"), tifffile.imread("b.tif"))
    assert psnr((found - 1500.0) / 3000, GREY) > 24
    assert main(["train", "a.tif", "--clean", "--max-iter", "1", "-o", "c"]) == 0
    assert ff.load("c").clean


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("denoise t.csv -o o.csv", "takes picture files"),
        ("denoise none.tif -o o.tif", "No such file"),
        ("denoise p.tif -o p.tif", "overwritten"),
        ("denoise p.tif -o o.png", "cannot hold"),
        ("denoise p.tif -o o.tif --noise-level 25", "share of white"),
        ("denoise p.tif p.tif -o o.tif", "one picture"),
        ("train p.tif --clean --hidden 5 -o m", "--hidden cannot"),
    ],
)
def test_mistakes_are_named(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("p.tif", GREY)
    (tmp_path / "t.csv").write_text("a\n1\n")
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_each_doubling_of_the_views_gains(clean):
    model, given = ff.ImageDenoiser(max_iter=0).fit(noisy(clean)), noisy(clean)
    found = [psnr(model.set_params(views=n).transform(given), clean) for n in (1, 2, 4, 8)]
    assert found == sorted(found)
    assert found[2] > found[0] + 0.05
