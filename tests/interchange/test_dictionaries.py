"""The tests against the real packages run where the bench extra is installed."""

import json
import warnings

import numpy as np
import pytest
import scipy.sparse
import torch
from safetensors.numpy import load_file

import fewfire as ff


def dense(codes):
    return scipy.sparse.csr_array(codes).toarray()


def trained(X, sparsity):
    return ff.SparseAutoencoder(sparsity=sparsity, hidden=128, k=4, max_iter=2, random_state=0).fit(
        X
    )


def assert_same(model, X, codes, reconstruction):
    np.testing.assert_allclose(dense(model.transform(X)), codes, atol=1e-4)
    np.testing.assert_allclose(model.reconstruct(X), reconstruction, atol=1e-4)


def peer(name):
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip(name)


@pytest.fixture
def X(mixtures):
    return mixtures[0][:400]


@pytest.mark.parametrize(
    ("sparsity", "tool"),
    [*((s, "saelens") for s in ("topk", "batch_topk", "l1")), ("topk", "sparsify")],
)
def test_an_exported_folder_opens_with_the_same_codes(X, tmp_path, sparsity, tool):
    model = trained(X, sparsity)
    ff.export(model, tmp_path, to=tool)
    ff.load(tmp_path).save(tmp_path / "ours")
    assert_same(ff.load(tmp_path / "ours"), X, dense(model.transform(X)), model.reconstruct(X))


def test_batch_top_k_is_written_as_jumprelu_with_the_scaling_folded_in(X, tmp_path):
    model = trained(X, "batch_topk")
    ff.export(model, tmp_path, to="saelens")
    w, config = (
        load_file(tmp_path / "sae_weights.safetensors"),
        json.loads((tmp_path / "cfg.json").read_text()),
    )
    z = (X - w["b_dec"]) @ w["W_enc"] + w["b_enc"]
    codes = z * (z > w["threshold"])
    assert config["architecture"] == "jumprelu"
    assert_same(model, X, codes, codes @ w["W_dec"] + w["b_dec"])
    (tmp_path / "cfg.json").write_text(json.dumps(config | {"architecture": "gated"}))
    with pytest.raises(ff.FewfireError, match="architecture='gated', which fewfire lacks"):
        ff.load(tmp_path)


@torch.no_grad()
@pytest.mark.parametrize("sparsity", ["topk", "batch_topk", "jumprelu", "l1"])
def test_saelens_opens_ours(X, tmp_path, sparsity):
    model, rows = trained(X, sparsity), torch.tensor(X)
    ff.export(model, tmp_path, to="saelens")
    sae = peer("sae_lens").SAE.load_from_disk(tmp_path)
    assert_same(model, X, sae.encode(rows), sae(rows))


@torch.no_grad()
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("TopKSAE", {"k": 4, "rescale_acts_by_decoder_norm": True}),
        ("TopKSAE", {"k": 4, "apply_b_dec_to_input": False}),
        ("JumpReLUSAE", {}),
        ("StandardSAE", {}),
    ],
)
def test_we_open_saelens_s(X, tmp_path, kind, options):
    package, rows = peer("sae_lens"), torch.tensor(X)
    sae = getattr(package, kind)(getattr(package, f"{kind}Config")(d_in=24, d_sae=64, **options))
    for parameter in sae.parameters():
        parameter.normal_(0, 0.1, generator=torch.Generator().manual_seed(len(parameter)))
    sae.save_model(tmp_path)
    assert_same(ff.load(tmp_path), X, sae.encode(rows), sae(rows))


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_sparsify_opens_ours_and_we_open_its(X, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    package, model = peer("sparsify"), trained(X, "topk")
    ff.export(model, tmp_path / "ours", to="sparsify")
    fresh = package.SparseCoder(24, package.SparseCoderConfig(expansion_factor=2, k=5))
    fresh.b_dec += 7
    fresh.save_to_disk(tmp_path / "theirs")
    loaded = package.SparseCoder.load_from_disk(tmp_path / "ours")
    for ours, theirs in (model, loaded), (ff.load(tmp_path / "theirs"), fresh):
        result = theirs(torch.tensor(X))
        codes = torch.zeros(400, theirs.num_latents).scatter(
            1, result.latent_indices, result.latent_acts
        )
        assert_same(ours, X, codes, result.sae_out)


@pytest.mark.parametrize("skip", [False, True])
def test_a_transcoder_s_folder_opens_with_the_same_predictions(X, tmp_path, skip):
    model = ff.Transcoder(64, 4, skip, max_iter=2).fit(X, np.abs(X[:, ::-1]))
    ff.export(model, tmp_path, to="sparsify")
    ff.load(tmp_path).save(tmp_path / "ours")
    np.testing.assert_allclose(ff.load(tmp_path / "ours").predict(X), model.predict(X), atol=1e-3)


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_transcoders_go_both_ways_with_sparsify(X, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    package, model = peer("sparsify"), ff.Transcoder(64, 4, max_iter=2).fit(X, np.abs(X[:, ::-1]))
    ff.export(model, tmp_path / "ours", to="sparsify")
    config = package.SparseCoderConfig(
        expansion_factor=2, k=5, transcode=True, skip_connection=True
    )
    fresh = package.SparseCoder(24, config)
    for parameter in fresh.parameters():
        parameter.normal_(0, 0.1)
    fresh.save_to_disk(tmp_path / "theirs")
    loaded = package.SparseCoder.load_from_disk(tmp_path / "ours")
    for ours, theirs in (model, loaded), (ff.load(tmp_path / "theirs"), fresh):
        np.testing.assert_allclose(ours.predict(X), theirs(torch.tensor(X)).sae_out, atol=1e-3)
