"""Folders as other tools write them, against their formulas written out."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import fewfire as ff

RANDOM = np.random.default_rng(0)
SHAPES = {"W_enc": (6, 9), "b_enc": 9, "W_dec": (9, 6), "b_dec": 6}
W = {name: RANDOM.normal(size=shape).astype("f") for name, shape in SHAPES.items()}
X = RANDOM.normal(size=(20, 6)).astype("f")
RELU = np.maximum((X - W["b_dec"]) @ W["W_enc"] + W["b_enc"], 0)


def saelens(folder, tensors=(), **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cfg.json").write_text(json.dumps({"d_in": 6, "d_sae": 9} | config))
    save_file(W | dict(tensors), folder / "sae_weights.safetensors")
    return folder


def sparsify(folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "cfg.json").write_text(json.dumps({"d_in": 6, "k": 2} | config))
    encoder = {"encoder.weight": W["W_enc"].T.copy(), "encoder.bias": W["b_enc"]}
    save_file(encoder | {name: W[name] for name in ("W_dec", "b_dec")}, folder / "sae.safetensors")
    return folder


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"activation_fn": "tanh-relu"}, "tanh-relu"),
        ({"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 2, "signed": True}}, "signed"),
        ({"normalize_activations": "layer_norm"}, "layer_norm"),
        ({"tomorrow": 1}, "tomorrow"),
        ({"tensors": {"b_gate": W["b_enc"]}}, "b_gate"),
        ({"tensors": {"threshold": W["b_enc"]}}, "threshold"),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, config, name):
    with pytest.raises(ff.FewfireError, match=name):
        ff.load(saelens(tmp_path, **config))


@pytest.mark.parametrize("run", [{"transcode": True}, {"sae": {"signed": True}}])
def test_sparsify_s_settings_a_folder_above_are_heeded(tmp_path, run):
    folder = sparsify(tmp_path / "layers.3.mlp")
    assert ff.load(folder).origin_["hook_name"] == "blocks.3.hook_mlp_out"
    (tmp_path / "config.json").write_text(json.dumps(run))
    with pytest.raises(ff.FewfireError, match=r"transcode|signed"):
        ff.load(folder)


def test_an_old_folder_s_scaling_factor_is_honoured_and_its_names_are_kept(tmp_path):
    factors, names = np.linspace(0.5, 2, 9, dtype="f"), {"hook_point": "blocks.1.attn.hook_z"}
    folder = saelens(
        tmp_path / "a", {"scaling_factor": factors}, **names, model_name="gpt2", lr=1e-3
    )
    ff.load(folder).save(tmp_path / "m")
    ff.export(ff.load(tmp_path / "m"), tmp_path / "b", to="saelens")
    config, model = json.loads((tmp_path / "b" / "cfg.json").read_text()), ff.load(tmp_path / "b")
    assert config["reshape_activations"] == "hook_z"
    assert model.origin_ == {"model_name": "gpt2", "hook_name": "blocks.1.attn.hook_z"}
    by_head = model.reconstruct(X.reshape(4, 5, 2, 3))
    expected = RELU * factors @ W["W_dec"] + W["b_dec"]
    np.testing.assert_allclose(by_head, expected.reshape(4, 5, 2, 3), atol=1e-4)


def test_gemma_scope_s_encoder_subtracts_nothing_and_its_path_tells_the_layer(tmp_path):
    folder = tmp_path / "gemma-scope-2b-pt-res" / "layer_20" / "width_16k" / "average_l0_71"
    folder.mkdir(parents=True)
    np.savez(folder / "params.npz", **W, threshold=np.full(9, 0.7, "f"))
    z = X @ W["W_enc"] + W["b_enc"]
    for model in ff.load(folder), ff.load(folder / "params.npz"):
        np.testing.assert_allclose(
            model.reconstruct(X), z * (z > 0.7) @ W["W_dec"] + W["b_dec"], atol=1e-4
        )
        assert model.origin_["hook_name"] == "blocks.20.hook_resid_post"


def test_a_repository_gives_one_folder_and_names_the_others(tmp_path, monkeypatch, cli):
    asked, root = [], saelens(tmp_path / "repo" / "layer3").parent

    def download(name, revision, allow_patterns):
        asked.append((name, revision, allow_patterns))
        return root

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    files = ["layer3/sae_weights.safetensors"]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: files)
    np.testing.assert_allclose(ff.load("hf://a/b@v1/layer3").transform(X), RELU, atol=1e-5)
    assert asked[0][:2] == ("a/b", "v1")
    assert {Path(it).parts[0] for it in asked[0][2]} == {"layer3", "config.json"}
    assert "6 → 9 relu" in cli("info hf://a/b/layer3")
    assert "its folders: layer3" in cli("export hf://a/b --to onnx -o m.onnx", 2)
    with pytest.raises(FileNotFoundError):
        ff.load("a/b/layer3")
    assert len(asked) == 3


def test_saelens_is_told_the_hook_or_the_user_that_it_will_skip(tmp_path, caplog):
    model = ff.load(saelens(tmp_path / "a"))
    ff.export(model, tmp_path / "b", to="saelens")
    assert "will skip" in caplog.text
    ff.export(
        model, tmp_path / "b", to="saelens", model_name="gpt2", hook_name="blocks.0.hook_mlp_out"
    )
    assert ff.load(tmp_path / "b").origin_ == {
        "model_name": "gpt2",
        "hook_name": "blocks.0.hook_mlp_out",
    }
    assert model.origin_ == {}


@pytest.mark.parametrize("tool", ["onnx", "mat"])
def test_an_export_past_2_gb_is_refused_before_any_work(tmp_path, tool):
    model = ff.load(saelens(tmp_path / "a"))
    network = model.model_.network
    for layer in network.layers:
        layer.matrix = layer.matrix[:1, :1].expand(4096, 2**16)
    model.model_.network = type(network)(network.layers, 1)
    with pytest.raises(ff.FewfireError, match="at most 2 GB"):
        ff.export(model, tmp_path / "m", to=tool)
