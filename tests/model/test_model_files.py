"""Model files that releases wrote must open for ever. Run as a script, this adds this format's."""

import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
import scipy.io
from sklearn.frozen import FrozenEstimator

import fewfire as ff
from fewfire.estimators.base import estimator_of
from fewfire.io import archive
from fewfire.io.archive import FORMAT_VERSION
from fewfire.network import unet
from fewfire.settings import ImageDenoiserSettings
from fewfire.training import denoiser

FOLDER = Path(__file__).parent / "models"
STEPS = np.arange(40)
TABLE = pd.DataFrame({"a": np.sin(STEPS) * 9 + 50, "kind": list("xyzy") * 10, "b": STEPS % 7 / 3})
TABLE.loc[3, "a"] = np.nan
LOG = pd.DataFrame({"a": np.sin(np.arange(96) * np.pi / 12) + np.arange(96) % 5 / 50})
LOG.index = pd.date_range("2026-01-01", periods=96, freq="h")
ROWS = np.sin(np.outer(STEPS, np.arange(1, 7))) * [1, 2, 3, 4, 5, 6] + 2
PICTURES = np.sin(np.arange(12 * 16 * 16).reshape(12, 16, 16) ** 1.1 / 9) / 2 + 0.5


def examples():
    small = {"hidden": 5, "max_iter": 3}
    layers = [ff.DenoisingAutoencoder(**small), ff.SparseAutoencoder(**small)]
    frozen = FrozenEstimator(ff.Autoencoder(**small).fit(ROWS))
    return {
        "plain": ff.Autoencoder(hidden=(4, 2), tied=True, max_iter=3).fit(ROWS.reshape(40, 2, 3)),
        "sparse": ff.SparseAutoencoder(**small, random_state=np.random.RandomState(0)).fit(ROWS),
        "topk": ff.SparseAutoencoder(**small, sparsity="topk", k=2).fit(ROWS.astype("f")),
        "jumprelu": ff.SparseAutoencoder(**small, sparsity="jumprelu", k=2).fit(ROWS),
        "nested": ff.SparseAutoencoder(**small, sparsity="topk", k=2, nested=2).fit(ROWS),
        "transcoder": ff.Transcoder(**small, k=2).fit(ROWS, np.abs(ROWS[:, :3])),
        "denoising": ff.DenoisingAutoencoder(**small).fit(TABLE),
        "stack": ff.StackedAutoencoder(layers, max_iter=2).fit(ROWS),
        "classifier": ff.AutoencoderClassifier(frozen, max_iter=2).fit(ROWS, TABLE["kind"]),
        "detector": ff.AutoencoderDetector(ff.Autoencoder(**small)).fit(TABLE),
        "monitor": ff.AutoencoderDetector(window=4).fit(LOG),
        "features": ff.PatchFeatures(5, 3).fit(PICTURES),
        "patchwise": ff.AutoencoderClassifier(ff.PatchFeatures(5, 3)).fit(PICTURES, STEPS[:12] % 2),
        "defects": ff.AutoencoderDetector(patch=2).fit(PICTURES[:1]),
        "pictures": small_denoiser(),
        "imputer": ff.AutoencoderImputer(ff.Autoencoder(**small)).fit(TABLE),
    }


def small_denoiser():
    """One with the layers of the real one, but so narrow that its file is small."""
    narrow = [(min(channels, 3), geometry) for channels, geometry in unet.LAYERS]
    with mock.patch.object(unet, "LAYERS", narrow):
        model = denoiser.untrained(ImageDenoiserSettings(0.1, views=1))
    model.pictures = {"noise": [[0.5, 0.01, 0.0]]}
    return estimator_of(model)


def has_pictures(model):
    return model.model_.takes_any_size or model.image_shape_ == PICTURES.shape[1:]


def outputs(model):
    """Return what a model gives, under the names of its ONNX graph."""
    X = TABLE if model.columns_ else PICTURES if has_pictures(model) else ROWS
    if getattr(model, "window_", None):
        return {"score_samples": model.score_samples(LOG)}
    if isinstance(model, ff.ImageDenoiser):
        return {"denoised": model.transform(X[:1])[:, None]}
    numbers = model.model_.schema.matrix if model.columns_ else np.asarray
    if hasattr(model, "explain"):
        return {"score_samples": model.score_samples(X)}
    if hasattr(model, "gaps"):
        return {"filled": numbers(model.transform(X))}
    code = {"code": scipy.sparse.csr_array(model.transform(X)).toarray()}
    if isinstance(model, ff.Transcoder):
        return code | {"prediction": model.predict(X)}
    if hasattr(model, "predict"):
        return code | {"probabilities": model.predict_proba(X)}
    if isinstance(model, ff.PatchFeatures):
        return code
    return code | {"reconstruction": numbers(model.reconstruct(X))}


@pytest.mark.parametrize(
    "path",
    sorted(FOLDER.glob("*/*.safetensors")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_a_released_file_opens_with_the_outputs_it_had(path):
    model, expected = ff.load(path), json.loads(path.with_suffix(".json").read_text())
    assert repr(model)
    tolerance = 1e-4 if has_pictures(model) else 1e-6  # Those compute in float32.
    for name, found in outputs(model).items():
        np.testing.assert_allclose(found, expected[name], rtol=tolerance, atol=tolerance)


def test_every_class_round_trips_exactly_and_exports_to_onnx(tmp_path):
    for name, model in examples().items():
        assert (FOLDER / str(FORMAT_VERSION) / f"{name}.safetensors").exists()
        model.save(tmp_path / name)
        loaded = ff.load(tmp_path / name)
        assert type(loaded) is type(model)
        assert name == "sparse" or repr(loaded) == repr(model)
        np.testing.assert_equal(outputs(loaded), outputs(model))
        if name in ("defects", "monitor"):
            continue
        ff.export(model, tmp_path / "m.onnx", to="onnx")
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        x = (model.model_.schema.matrix(TABLE) if model.columns_ else ROWS).astype(np.float32)
        if has_pictures(model):
            x = (PICTURES[:1, None] if name == "pictures" else PICTURES.reshape(12, -1)).astype("f")
        for output, expected in outputs(model).items():
            np.testing.assert_allclose(
                session.run([output], {"x": x})[0], expected, rtol=1e-3, atol=1e-4
            )


def test_any_damage_is_our_own_error_or_changes_nothing(tmp_path):
    path, rng = FOLDER / "1" / "denoising.safetensors", np.random.default_rng(0)
    whole, expected = path.read_bytes(), outputs(ff.load(path))
    for trial in range(200):
        damaged = bytearray(whole if trial % 4 else whole[: rng.integers(1, len(whole))])
        damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
        (tmp_path / "m").write_bytes(damaged)
        try:
            model = ff.load(tmp_path / "m")
        except ff.FewfireError:
            continue
        np.testing.assert_equal(outputs(model), expected)


def keys(node):
    if isinstance(node, dict):
        free = {"parameters", "history", "constants", "summary"}
        return set(node).union(*(keys(item) for key, item in node.items() if key not in free))
    return set().union(*map(keys, node)) if isinstance(node, list) else set()


def test_every_field_is_documented(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text("utf-8")
    for model in *examples().values(), ff.Autoencoder().partial_fit(ROWS):
        model.save(tmp_path / "m")
        assert keys(archive.read(tmp_path / "m", "model")[1]) <= set(re.findall(r"\w+", page))


def test_a_migrated_file_is_whole_and_can_be_saved_again(tmp_path):
    for path in (FOLDER / "1").glob("*.safetensors"):
        ff.load(path).save(tmp_path / path.stem)
        np.testing.assert_equal(outputs(ff.load(tmp_path / path.stem)), outputs(ff.load(path)))
    stack, classifier = ff.load(tmp_path / "stack"), ff.load(tmp_path / "classifier")
    assert [type(layer) for layer in stack.layers_] == [
        ff.DenoisingAutoencoder,
        ff.SparseAutoencoder,
    ]
    assert (stack.n_iter_, stack.layers_[1].solver_, len(stack.history_["loss"])) == (2, "lbfgs", 2)
    np.testing.assert_equal(classifier.encoder.transform(ROWS), classifier.encoder_.transform(ROWS))
    assert ff.load(tmp_path / "plain").partial_fit(ROWS).hidden_ == [4, 2]


def test_foreign_and_newer_files_are_named(tmp_path):
    for metadata, message in [
        (None, "not a fewfire"),
        ({"fewfire": '{"format_version": 99}'}, "newer"),
    ]:
        safetensors.numpy.save_file({"w": np.zeros(1)}, tmp_path / "m", metadata)
        with pytest.raises(ff.FewfireError, match=message):
            ff.load(tmp_path / "m")


def test_the_matlab_file_gives_the_codes(tmp_path):
    model = ff.Autoencoder(hidden=3, activation="tanh", max_iter=3).fit(ROWS)
    ff.export(model, tmp_path / "m.mat", to="mat")
    m = scipy.io.loadmat(tmp_path / "m.mat")
    codes = np.tanh(m["W1"] @ ((ROWS.T - m["offset"]) / m["spread"]) + m["b1"])
    np.testing.assert_allclose(codes.T, model.transform(ROWS))


if __name__ == "__main__":
    (FOLDER / str(FORMAT_VERSION)).mkdir(parents=True)
    for name, model in examples().items():
        path = FOLDER / str(FORMAT_VERSION) / f"{name}.safetensors"
        model.save(path)
        rounded = {key: value.round(8).tolist() for key, value in outputs(model).items()}
        path.with_suffix(".json").write_text(json.dumps(rounded))
