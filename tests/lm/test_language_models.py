"""The oracle is the model's own forward pass, with its hidden states or plain hooks."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import fewfire as ff

DOCUMENTS = ["the cat sat", "a", "", "on a mat, and then ran far away"]


@pytest.fixture(scope="module")
def lm(tiny_gpt):
    return ff.lm.LanguageModel(tiny_gpt, device="cpu")


def ids(lm, text):
    return torch.tensor([[256, *lm.tokenizer(text).input_ids]])


@pytest.fixture(scope="module")
def dictionary(lm, story):
    source = ff.lm.Activations(lm, [story], 1, context=32, random_state=0)
    model = ff.SparseAutoencoder(sparsity="topk", hidden=64, k=8, max_iter=5, batch_size=128)
    return model.set_params(random_state=0).fit_stream(source)


def llama(lm):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(vocab_size=257, num_attention_heads=2, **sizes)
    return ff.lm.LanguageModel(transformers.LlamaForCausalLM(config), lm.tokenizer)


@torch.no_grad()
@pytest.mark.parametrize("make", [lambda lm: lm, llama], ids=["gpt2", "llama"])
def test_shards_hold_each_token_s_hidden_state_without_padding_or_first_tokens(lm, make, tmp_path):
    own = make(lm)
    ff.lm.Activations(own, DOCUMENTS, 1).save(tmp_path)
    shards, tokens = ff.read(tmp_path), [ids(lm, text) for text in DOCUMENTS]
    states = [own.model(it, output_hidden_states=True).hidden_states[2][0, 1:] for it in tokens]
    np.testing.assert_allclose(np.asarray(shards), torch.cat(states), atol=1e-4)
    assert lm.tokenizer.decode(np.asarray(shards.beside("tokens")).ravel()) == "".join(DOCUMENTS)


def test_a_block_s_parts_add_up_to_its_output(lm, tmp_path):
    def rows(layer, site):
        ff.lm.Activations(lm, DOCUMENTS, layer, site).save(tmp_path / f"{site}{layer}")
        return np.asarray(ff.read(tmp_path / f"{site}{layer}"))

    block, attended, mixed = lm.blocks[1], rows(1, "attention_out"), rows(1, "mlp_out")
    np.testing.assert_allclose(
        rows(0, "residual") + attended + mixed, rows(1, "residual"), atol=1e-4
    )
    with torch.no_grad():
        np.testing.assert_allclose(block.mlp(torch.tensor(rows(1, "mlp"))), mixed, atol=1e-4)
        np.testing.assert_allclose(
            block.attn.c_proj(torch.tensor(rows(1, "heads"))), attended, atol=1e-4
        )


def test_a_stream_has_every_row_once_and_mixes_passages(lm, story, tmp_path):
    source = ff.lm.Activations(lm, [story], 0, "mlp", context=32, n_tokens=3100)
    source.save(tmp_path)
    shards = ff.read(tmp_path)
    in_order = np.hstack([np.asarray(shards), np.asarray(shards.beside("targets"))])
    streamed = torch.cat([torch.cat(pair, 1) for pair in source])
    assert len(streamed) == source.n_rows == 3100
    distances = torch.cdist(streamed, torch.tensor(in_order)).min(1)
    assert distances.values.max() < 0.05
    np.testing.assert_allclose(streamed.sum(0), in_order.sum(0), rtol=1e-3, atol=0.05)
    assert len(set((distances.indices[:64] // 31).tolist())) > 30


def test_a_pool_smaller_than_the_stream_loses_no_row():
    from fewfire.lm.activations import _mixed

    batches = ([it, -it] for it in torch.arange(70_000.0)[:, None].expand(-1, 2).split(900))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fewfire.lm.activations.POOL_VALUES", 1)
        chunks = list(_mixed(batches, 70_000, np.random.default_rng(0)))
    first, second = (torch.cat(parts)[:, 0] for parts in zip(*chunks, strict=True))
    assert torch.equal(first, -second)
    assert torch.equal(first.sort().values, torch.arange(70_000.0))


@torch.no_grad()
def test_loss_recovered_and_kl_are_those_of_a_splice_by_hand(lm, dictionary):
    def predictions(change):
        def hook(_, __, states):
            return torch.cat([states[:, :1], change(states[:, 1:])], 1)

        with lm.blocks[1].register_forward_hook(hook):
            return torch.cat([lm.model(ids(lm, it)).logits[0, 1:-1] for it in texts]).log_softmax(1)

    texts = DOCUMENTS[0], DOCUMENTS[3]
    answers = torch.cat([ids(lm, it)[0, 2:] for it in texts])
    changes = torch.clone, lambda it: torch.tensor(dictionary.reconstruct(it)), torch.zeros_like
    own, spliced, ablated = found = list(map(predictions, changes))
    a, b, c = (float(torch.nn.functional.nll_loss(it, answers)) for it in found)
    kl = float(torch.nn.functional.kl_div(spliced, own, reduction="batchmean", log_target=True))
    assert not torch.allclose(own, ablated)
    assert kl > 1e-3
    measured = list(vars(ff.lm.evaluate(lm, dictionary, DOCUMENTS)).values())
    assert measured == pytest.approx([a, b, c, (c - b) / (c - a), kl], rel=2e-3)


@torch.no_grad()
def test_steering_adds_the_direction_with_or_without_a_cache_and_then_ends(lm, dictionary):
    def states():
        seen = []
        with lm.blocks[2].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            lm.model(ids(lm, "the cat"))
        return seen[0][0].numpy()

    letters = {"suppress_tokens": list(range(94, 257))}
    before, plain = states(), lm.generate("the cat", 12, **letters)
    with ff.lm.steered(lm, dictionary, 5, 9.0):
        added = states() - before
        cached, uncached = (
            lm.generate("the cat", 12, use_cache=it, **letters) for it in (True, False)
        )
    np.testing.assert_allclose(added[1:], np.tile(9 * dictionary.directions_[5], (7, 1)), atol=1e-4)
    assert not added[0].any()
    assert cached == uncached != plain == lm.generate("the cat", 12, **letters)


def test_a_transcoder_learns_an_mlp_from_a_stream_and_stands_in_for_it(lm, story):
    source = ff.lm.Activations(lm, [story], 1, "mlp", context=32)
    model = ff.Transcoder(128, 16, max_iter=6, batch_size=128, random_state=0).fit_stream(source)
    brief = ff.Transcoder(2, 1, skip=False, max_iter=1, random_state=0).fit_stream(source)
    good, bad = (ff.lm.evaluate(lm, it, [story], n_tokens=500).kl for it in (model, brief))
    assert 0 < good < bad / 3


def test_three_commands_lead_from_text_to_a_report(cli, tiny_gpt, story):
    Path("book.txt").write_text(story, "utf-8")
    assert "2,000 tokens" in cli(f"collect {tiny_gpt} book.txt --layer 1 -o s --n-tokens 2000")
    assert "blocks.1.hook_resid_post" in cli("train s -o m --k 4 --hidden 64 --max-iter 2")
    cli("report m s -o report.html")
    assert "2,000 tokens" in Path("report.html").read_text("utf-8")
    cli("export m --to saelens -o out")
    assert ff.load("out").origin_ == ff.load("m").origin_
    cli(f"collect {tiny_gpt} book.txt --layer 1 --site mlp -o pairs --n-tokens 2000")
    assert "linear skip" in cli("train pairs --targets pairs -o t --k 4 --hidden 64 --max-iter 2")
    cli("report t pairs -o report.html")
    cli("predict t pairs -o y.npy")
    assert np.load("y.npy").shape == (2000, 16)
    assert "holds shards already" in cli(f"collect {tiny_gpt} book.txt --layer 1 -o s", 2)
    assert "layers 0 to 2" in cli(f"collect {tiny_gpt} book.txt --layer 3 -o other", 2)
    assert "from 2 to 128" in cli(f"collect {tiny_gpt} book.txt --layer 1 -o b --context 999", 2)


def test_a_dictionary_of_unknown_origin_asks_for_its_layer(lm, mixtures):
    model = ff.SparseAutoencoder(sparsity="topk", hidden=32, max_iter=1).fit(mixtures[0][:200])
    with pytest.raises(ff.FewfireError, match="Give layer"):
        ff.lm.spliced(lm, model)
    with pytest.raises(ff.FewfireError, match=r"takes 24 values, but .* has 16"):
        ff.lm.evaluate(lm, model, DOCUMENTS, layer=0)


@torch.no_grad()
def test_saelens_runs_an_exported_dictionary_where_it_belongs(lm, tiny_gpt, dictionary, tmp_path):
    """This runs where the bench extra is installed."""
    ff.export(dictionary, tmp_path, to="saelens")
    tokens = ids(lm, "the cat sat on a mat")
    with warnings.catch_warnings(action="ignore"):
        bridge = pytest.importorskip("sae_lens.analysis.sae_transformer_bridge")
        sae = pytest.importorskip("sae_lens").SAE.load_from_disk(tmp_path)
        theirs = bridge.SAETransformerBridge.boot_transformers(
            sae.cfg.metadata.model_name, device="cpu"
        )
        found = theirs.run_with_saes(tokens, saes=[sae])
    with lm.blocks[1].register_forward_hook(
        lambda *it: torch.tensor(dictionary.reconstruct(it[2]))
    ):
        expected = lm.model(tokens).logits
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert (found - lm.model(tokens).logits).abs().max() > 0.1


def test_an_mlp_s_shards_as_targets_are_its_outputs_and_another_layer_s_are_named(
    lm, story, tmp_path
):
    for layer in 0, 1:
        ff.lm.Activations(lm, [story], layer, "mlp", n_tokens=600).save(tmp_path / str(layer))
    first, second = ff.read(tmp_path / "0"), ff.read(tmp_path / "1")
    model = ff.Transcoder(32, 4, max_iter=3, random_state=0).fit(first, second)
    assert (
        model.score(first, np.asarray(second.beside("targets"))) == model.score(first, second) > 0
    )
    assert model.origin_["hook_name_out"] == "blocks.1.hook_mlp_out"
    with pytest.warns(ff.FewfireWarning, match="shards are of blocks.1"):
        model.transform(second)


@pytest.mark.parametrize("kind", ["Bloom", "OPT"])
def test_other_architectures_keep_their_site_and_their_first_token(lm, story, kind):
    import transformers

    sizes = {"vocab_size": 257, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    with warnings.catch_warnings(action="ignore"):
        network = transformers.AutoModelForCausalLM.from_config(
            getattr(transformers, f"{kind}Config")(**sizes)
        )
    own = ff.lm.LanguageModel(network, lm.tokenizer)
    part, whole = (ff.lm.Activations(own, DOCUMENTS, 0, it) for it in ("attention_out", "residual"))
    assert next(iter(part)).norm() < 0.7 * next(iter(whole)).norm()
    model = ff.SparseAutoencoder(sparsity="topk", hidden=8, k=2).fit_stream(part)
    assert ff.lm.evaluate(own, model, DOCUMENTS, layer=0) == ff.lm.evaluate(own, model, DOCUMENTS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_as_people_save_it_gives_the_same_tokens(lm, tmp_path, encoding):
    text = "Un café naïve,\nand then another line.\nThe end"
    (tmp_path / "a.txt").write_text(text, encoding, newline="\r\n")
    assert ff.lm.Activations(lm, [tmp_path / "a.txt"], 0).n_rows == len(text.encode())
    with pytest.raises(ff.FewfireError, match="is a file"):
        ff.lm.Activations(lm, [str(tmp_path / "a.txt")], 0)
