from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import fewfire as ff
from fewfire.io.pictures.files import write_picture

CHINA, FLOWER = (photo / 255 for photo in load_sample_images().images)
CLEAN = 0.2 + 0.6 * FLOWER[100:160, 200:280].mean(2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    patches = ff.images.vary_patches(ff.images.sample_patches(CHINA.mean(2), 6, 10_000, 0), 0)
    path = tmp_path_factory.mktemp("model") / "m.safetensors"
    ff.DenoisingAutoencoder(noise_level=0.1, max_iter=8, random_state=0).fit(patches).save(path)
    return path


def noisy(clean):
    return (clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)).clip(0, 1)


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (0, 4095, "u2"),
        (1000, 1300, "u2"),
        (10, 70, "u1"),
        (-1000, 2000, "i2"),
        (0, 255, "f4"),
        (-3e-9, 5e-9, "f4"),
        (1e9, 1e9 + 1, "f8"),
    ],
)
def test_any_range_is_denoised_as_well_as_the_usual_one(model, black, white, dtype):
    def error(black, white, dtype):
        picture = black + (white - black) * noisy(CLEAN)
        picture = (picture if dtype[0] == "f" else picture.round()).astype(dtype)
        restored = ff.images.denoise(ff.load(model), picture)
        assert restored.dtype == picture.dtype
        return np.mean(((restored.astype(float) - black) / (white - black) - CLEAN) ** 2)

    assert error(black, white, dtype) < 1.15 * error(0, 1, "f4") < 0.01 / 3


@pytest.mark.parametrize(
    ("axes", "lengths", "options"),
    [
        ("QYX", {"Q": 3}, {"photometric": "minisblack", "compression": "lzw", "metadata": None}),
        ("SYX", {"S": 3}, {"photometric": "rgb", "planarconfig": "separate"}),
        ("SYX", {"S": 4}, {"photometric": "minisblack", "planarconfig": "separate"}),
        ("YXS", {"S": 6}, {"photometric": "minisblack", "planarconfig": "contig"}),
        ("QYXS", {"Q": 2, "S": 3}, {"photometric": "rgb"}),
        ("YX", {}, {"photometric": "miniswhite"}),
        (
            "TCYX",
            {"T": 2, "C": 2},
            {"imagej": True, "metadata": {"axes": "TCYX", "unit": "um", "Labels": list("abcd")}},
        ),
    ],
)
def test_every_page_and_band_of_a_tiff_is_denoised_and_its_form_kept(
    cli, model, axes, lengths, options
):
    shape = [{"Y": 60, "X": 80, **lengths}[axis] for axis in axes]
    clean = np.broadcast_to(CLEAN[..., None] if axes[-1] == "S" else CLEAN, shape)
    tifffile.imwrite("in.tif", (4095 * noisy(clean)).astype("u2"), resolution=(3, 7), **options)
    cli(f"denoise {model} in.tif -o out.tif")
    with tifffile.TiffFile("in.tif") as given, tifffile.TiffFile("out.tif") as written:
        for name in "photometric", "planarconfig", "resolution", "resolutionunit", "dtype", "shape":
            assert getattr(written.pages[0], name) == getattr(given.pages[0], name)
        assert written.imagej_metadata == given.imagej_metadata
        assert written.asarray().shape == clean.shape
        errors = (written.asarray() / 4095 - clean) ** 2
    assert errors.mean((axes.index("Y"), axes.index("X"))).max() < 0.01 / 3


@pytest.mark.parametrize("name", ["p.png", "p.tif"])
def test_transparency_and_sixteen_bit_colour_are_kept(cli, model, name):
    picture = np.random.default_rng(0).integers(65536, size=(6, 7, 4), dtype=np.uint16)
    write_picture(Path(name), picture)
    np.testing.assert_array_equal(ff.read(name), picture, strict=True)
    cli(f"denoise {model} {name} -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif")[..., 3], picture[..., 3])
    assert "values of uint16" in cli(f"denoise {model} {name} -o out.jpg", status=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_pictures_are_turned_as_their_camera_noted(tmp_path, suffix):
    photo, path = (
        Image.fromarray((255 * FLOWER[100:116, 200:224]).astype("u1")),
        tmp_path / f"p.{suffix}",
    )
    for orientation in range(1, 9):
        (exif := Image.Exif())[274] = orientation
        photo.save(path, exif=exif)
        with Image.open(path) as saved:
            np.testing.assert_allclose(ff.read(path), ImageOps.exif_transpose(saved), atol=3)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "tif"), ("1", "tif"), ("RGB", "bmp")])
def test_palettes_and_bits_are_read_as_they_look(tmp_path, mode, suffix):
    photo = Image.fromarray((255 * FLOWER[100:116, 200:224]).astype("u1")).convert(mode)
    photo.save(path := tmp_path / f"p.{suffix}")
    np.testing.assert_array_equal(ff.read(path), photo.convert("L" if mode == "1" else "RGB"))


def test_a_folder_of_mixed_pictures_is_one_stack(tmp_path):
    Image.new("RGB", (8, 6), "red").save(tmp_path / "a.png")
    Image.new("L", (8, 6), 255).save(tmp_path / "b.jpg")
    Image.new("I;16", (20, 20), 65535).save(tmp_path / "c.tif")
    (tmp_path / "d.heic").touch()
    with pytest.warns(ff.FewfireWarning, match=r"left out.*d\.heic"):
        stack = ff.read(tmp_path)
    assert stack.shape == (3, 6, 8, 3)
    assert stack[:, 0, 0].tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 1]]
    for name in "d.png", "e.png":
        Image.new("L", (2000, 2000)).save(tmp_path / name)
    with pytest.raises(ff.FewfireError, match=r"limit.*--patch"):
        ff.read(tmp_path / "[de].png")


def test_a_stack_s_pages_are_rows_in_the_units_that_they_have(cli, digits):
    stack = (100 + 400 * digits[:80]).astype("u2").reshape(-1, 8, 8)
    tifffile.imwrite("s.tif", stack)
    cli("train s.tif -o m --hidden 4")
    cli("encode m s.tif -o codes.csv")
    codes = pd.read_csv("codes.csv")
    assert codes["page"].tolist() == list(range(1, 81))
    np.testing.assert_allclose(codes.iloc[:, 2:], ff.load("m").transform(stack), atol=1e-4)
    assert "several pages" in cli("denoise m s.tif -o s.png", status=2)


def test_class_folders_give_the_labels(cli, digits, labels):
    for number in np.flatnonzero(labels < 2)[:60]:
        folder = Path("set", ["zero", "one"][labels[number]] if number < 200 else "")
        folder.mkdir(parents=True, exist_ok=True)
        write_picture(folder / f"{number}.png", (255 * digits[number]).astype("u1").reshape(8, 8))
    assert f"{(labels[:200] < 2).sum()} rows have a label" in cli(
        "train set --labels folders -o m --hidden 16 --max-iter 3"
    )
    cli("predict m set/one -o p.csv")
    assert (pd.read_csv("p.csv")["prediction"] == "one").all()


@pytest.mark.parametrize("kept", [0, 6, 200])
def test_a_damaged_tiff_is_named(cli, model, kept):
    tifffile.imwrite("in.tif", (255 * CLEAN).astype("u1"), compression="lzw")
    Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:kept])
    assert "in.tif" in cli(f"denoise {model} in.tif -o out.tif", status=2)
