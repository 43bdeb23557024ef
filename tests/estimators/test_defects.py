import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score

import fewfire as ff
from fewfire.cli import main
from fewfire.io.pictures.files import write_picture


def cloth(count, seed, side=64):
    noise = np.random.default_rng(seed).normal(size=(count, side, side))
    return (128 + 100 * gaussian_filter(noise, (0, 0.6, 2))).astype(np.uint8)


def flawed(pictures):
    """Turn one square, which changes no pixel's usual values."""
    pictures = pictures.copy()
    pictures[:, 10:22, 40:52] = pictures[:, 10:22, 40:52].swapaxes(1, 2)
    return pictures


@pytest.fixture(scope="module")
def detector():
    return ff.AutoencoderDetector(contamination=0.1, random_state=0).fit(cloth(100, 0))


def test_large_pictures_are_judged_by_patches_which_find_what_whole_ones_miss(detector):
    pictures, labels = np.concatenate([cloth(20, 1), flawed(cloth(20, 2))]), np.arange(40) // 20
    whole = ff.AutoencoderDetector(patch=None, random_state=0).fit(cloth(40, 0))
    assert roc_auc_score(labels, -detector.score_samples(pictures)) > 0.98
    assert roc_auc_score(labels, -whole.score_samples(pictures)) < 0.8


def test_the_rate_of_alarms_holds_on_new_pictures(detector):
    assert 0.05 <= np.mean(detector.predict(cloth(150, 3)) < 0) <= 0.2


@pytest.mark.parametrize("count", [1, 4])
def test_few_pictures_give_no_flood_of_alarms(count):
    own = ff.AutoencoderDetector(random_state=0).fit(cloth(count, 0))
    assert np.mean(own.predict(cloth(40, 3)) < 0) <= 0.25
    assert np.mean(own.predict(flawed(cloth(10, 2))) < 0) >= 0.9


def test_a_blank_spot_is_a_defect(detector):
    pictures = cloth(5, 4)
    pictures[:, 20:36, 20:36] = 128
    assert (detector.predict(pictures) < 0).all()


def test_a_pictures_type_does_not_matter(detector):
    picture = cloth(1, 5)
    for form in picture / 255, picture * np.uint16(257), picture * 1.0, picture[0]:
        np.testing.assert_allclose(
            detector.score_samples(form), detector.score_samples(picture), 1e-3
        )


def test_the_heat_is_on_the_defect_and_adds_up_to_the_score(detector):
    heat = detector.explain(pictures := flawed(cloth(3, 2)))
    assert heat.shape == pictures.shape
    assert heat[:, 8:24, 38:54].sum() > 0.9 * heat.sum()
    np.testing.assert_allclose(heat.sum((1, 2)), -detector.score_samples(pictures))
    assert [it.shape for it in detector.explain([pictures[0, :8], pictures[1]])] == [
        (8, 64),
        (64, 64),
    ]


def test_the_command_writes_heat_maps(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for name, picture in {
        "a": cloth(1, 1, 80)[0],
        "b": flawed(cloth(1, 2))[0] * np.uint16(257),
    }.items():
        write_picture(tmp_path / "in" / f"{name}.png", picture)
    detector.save("m")
    assert main(["outliers", "in", "--model", "m", "-o", "o.csv", "--heat-maps", "maps"]) == 0
    assert pd.read_csv("o.csv")["outlier"].tolist() == [0, 1]
    tint = np.ptp(ff.read("maps/b.png.heat.png"), axis=2)
    assert tint[16, 46] > 100
    assert not tint[40:].any()
    assert main(["outliers", "in", "-o", "o.csv", "--heat-maps", "in/maps", "--patch", "2"]) == 2
