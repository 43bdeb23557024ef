import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.datasets import load_sample_images

import fewfire as ff
from fewfire.cli import main
from fewfire.files import content
from fewfire.io.pictures.files import write_picture


@pytest.mark.parametrize("command", ["outliers", "impute", "train", "denoise", "report"])
def test_help_leads_with_a_few_flags_and_still_has_all(cli, command):
    text = cli(f"{command} --help")
    first = text.split("Main options:")[1].split("\n\n")[0]
    assert 2 <= first.count("\n  -") <= 9
    assert "--tied" not in first
    assert all(flag in text for flag in ("--separator", "--device", "--help"))


def test_help_needs_no_heavy_library():
    code = (
        "import sys; from fewfire.cli import main; main(['train', '--help']); print(*sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "--sparsity-target" in printed
    assert not {"torch", "numpy", "sklearn"} & set(printed.split())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("info m.safetensors", "Layers"),
        ("train x.npy -o n.safetensors --hidden 0", "hidden must be"),
        ("train x.npy -o n.safetensors --sparsity topk --solver lbfgs", "lbfgs"),
        ("outliers x.npy -o o.csv --contamination 2", "contamination must be"),
        ("impute absent.csv -o o.csv", "absent.csv"),
    ],
)
def test_info_and_mistakes_need_no_torch(cli, digits, line, said):
    np.save("x.npy", digits[:50])
    ff.Autoencoder(max_iter=1).fit(digits[:50]).save("m.safetensors")
    code = "import sys; from fewfire.cli import main; main(); print('torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, *line.split()], capture_output=True, text=True
    )
    assert said in done.stdout + done.stderr
    assert done.stdout.split()[-1] == "False"


def test_a_table_s_outliers_need_neither_scipy_nor_scikit_learn(cli, table):
    table.to_csv("in.csv", index=False)
    code = "import sys; from fewfire.cli import main; main(); print(*sys.modules)"
    line = [sys.executable, "-c", code, "outliers", "in.csv", "-o", "out.csv"]
    printed = subprocess.run(line, capture_output=True, text=True).stdout.split()
    assert "Flagged" in printed
    assert not {"scipy", "sklearn", "matplotlib"} & set(printed)


def test_the_demo_learns_edge_detectors(cli):
    cli("demo -o out")
    filters = ff.load("out/edges.safetensors").components_.reshape(25, 8, 8)
    assert np.corrcoef(filters[:, 1:].ravel(), filters[:, :-1].ravel())[0, 1] > 0.4
    assert {"filters.png", "denoised.png"} <= {path.name for path in Path("out").iterdir()}


def test_train_encode_denoise_and_info_agree_with_python(cli, digits, monkeypatch):
    monkeypatch.setattr(content, "BATCH_VALUES", 40_000)
    X = (digits * 255).astype(np.uint8).reshape(-1, 8, 8)
    np.save("x.npy", X)
    cli("train x.npy -o m --hidden 20,6 --noise dropout --tied --max-iter 2 --random-state 0")
    model = ff.Autoencoder(
        hidden=(20, 6), noise="dropout", tied=True, max_iter=2, random_state=0
    ).fit(X)
    for suffix in "npy", "npz", "mat", "csv", "parquet", "xlsx":
        cli(f"encode m x.npy -o codes.{suffix}")
        np.testing.assert_allclose(ff.read(f"codes.{suffix}"), model.transform(X), atol=1e-5)
    cli("denoise m x.npy -o clean.npy")
    np.testing.assert_allclose(np.load("clean.npy"), model.reconstruct(X), atol=1e-2)
    assert "64 → 20 relu → 6 relu → 20 relu → 64 sigmoid" in cli("info m")


def test_shards_train_a_dictionary_with_sparse_codes(cli, mixtures):
    Path("shards").mkdir()
    for index, shard in enumerate(np.array_split(mixtures[0], 3)):
        np.save(f"shards/{index}.npy", shard.astype(np.float16))
    cli("train shards -o m --sparsity topk --k 3 --hidden 96 --max-iter 10")
    cli("encode m shards -o codes.npz")
    codes = scipy.sparse.load_npz("codes.npz")
    assert (
        np.mean((ff.load("m").inverse_transform(codes) - mixtures[0]) ** 2)
        < 0.3 * mixtures[0].var()
    )


def test_a_label_column_is_never_a_feature_and_blanks_are_unlabelled(cli, table):
    table.assign(kind=table["kind"].mask(table.index >= 30)).to_csv("in.csv", index=False)
    said = cli("train in.csv -o m --labels kind --ignore 5 --stack --hidden 16,8 --random-state 0")
    assert "30 rows have a label, and 270 do not" in said
    assert "Ignored                     rooms" in said
    assert "kind" not in ff.load("m").feature_names_in_
    table[["price", "size"]].to_csv("later.csv", index=False)
    cli("predict m later.csv -o out.csv")
    assert (pd.read_csv("out.csv")["prediction"] == table["kind"]).mean() > 0.95
    table[["size", "rooms"]].to_csv("later.csv", index=False)
    assert "lacks: 'price'" in cli("predict m later.csv -o out.csv", status=2)


@pytest.mark.parametrize("header", ["", "digit\n"])
def test_labels_come_from_a_file_with_blank_lines(cli, digits, labels, header):
    np.save("x.npy", digits[:300])
    Path("y.txt").write_text(
        header + "".join(f"{y if i % 3 else ''}\n" for i, y in enumerate(labels[:300]))
    )
    assert "200 rows have a label" in cli(
        "train x.npy -o m --labels y.txt --max-iter 5 --no-fine-tune"
    )
    cli("predict m x.npy -o y.npy")
    assert (np.load("y.npy") == labels[:300]).mean() > 0.9


def test_a_saved_detector_explains_tomorrow_s_file(cli, table):
    table.loc[:4, "rooms"] = -200
    table.to_csv("today.csv", index=False)
    said = cli("outliers today.csv -o out.csv --save detector --max-iter 30")
    assert "--missing=-200" in said
    table.loc[9, "price"] = 3e6
    table.iloc[5:, ::-1].to_csv("tomorrow.csv", index=False)
    cli("outliers tomorrow.csv -o out.csv --model detector")
    worst = pd.read_csv("out.csv").nlargest(1, "outlier_score").iloc[0]
    assert (worst["id"], worst["outlier"], worst["outlier_columns"].split(",")[0]) == (
        1009,
        1,
        "price",
    )


def test_a_picture_of_any_size_is_denoised_at_its_own_depth(cli):
    china, flower = load_sample_images().images
    write_picture(Path("photo.png"), china[..., 1])
    clean = flower[100:171, 200:303] / 255
    noisy = (clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)).clip(0, 1)
    write_picture(Path("noisy.png"), (noisy * 65535).astype(np.uint16))
    cli("train photo.png -o m --patch 6 --patches 5000 --noise-level 0.1 --max-iter 15")
    cli("denoise m noisy.png -o clean.png")
    restored = ff.read("clean.png")
    assert restored.dtype == np.uint16
    assert np.mean((restored / 65535 - clean) ** 2) < 0.4 * np.mean((noisy - clean) ** 2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nothing.npy -o out.npy", "nothing.npy: No such file"),
        ("train bad.npy -o out.npy", "infinity"),
        ("train x.npy -o x.npy", "would be overwritten"),
        ("train x.npy -o nowhere/m", "Cannot write in the folder"),
        ("train x.npy -o out.npy --checkpoint x.npy/run", "x.npy"),
        ("train x.npy -o out.npy --hidden many", "--hidden must be"),
        ("train x.npy -o out.npy --sparsity kl --activation relu", "cannot be used with"),
        ("train x.npy -o out.npy --hiden 3", "--hidden"),
        ("train x.npy", "--out"),
        ("encode m narrow.npy -o out.npy", "2 features"),
        ("encode m bad.npy -o out.npy", "infinity"),
        ("encode x.npy x.npy -o out.npy", "not a fewfire model"),
        ("encode m x.npy -o out.doc", "extension"),
        ("predict m x.npy -o out.npy", "--labels"),
        ("export m --to sparsify -o folder", "only topk"),
    ],
)
def test_a_mistake_is_a_short_message_and_damages_nothing(cli, command, message):
    X = np.random.default_rng(0).random((20, 3))
    np.save("x.npy", X)
    np.save("narrow.npy", X[:, :2])
    np.save("bad.npy", np.where(X > 0.9, np.inf, X))
    ff.Autoencoder(max_iter=1).fit(X).save("m")
    Path("out.npy").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(command, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("error", [ValueError, RuntimeError, KeyError])
def test_a_bug_keeps_its_traceback(monkeypatch, error):
    monkeypatch.setattr(ff.files, "info", Mock(side_effect=error("a bug")))
    with pytest.raises(error, match="a bug"):
        main(["info", "m"])


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_is_one_line(cli, monkeypatch, allocate):
    monkeypatch.setattr(ff.files, "info", lambda _: allocate(10**15))
    assert "ran out of memory" in cli("info m", status=2)


def test_a_loop_of_links_is_one_line(cli):
    np.save("x.npy", np.eye(3))
    Path("loop").symlink_to("loop")
    assert "symbolic links" in cli("train x.npy -o loop", status=2)


def test_a_column_may_have_any_attribute_s_name(cli, table):
    names = {"size": "paths", "price": "notes", "rooms": "image_shape"}
    table.assign(kind=table["kind"].mask(table.index > 99)).rename(columns=names).to_csv("x.csv")
    assert "100 rows have a label" in cli("train x.csv -o m --labels kind --max-iter 2")


def test_python_reaches_what_the_commands_do(cli, table, caplog):
    table.to_csv("x.csv", index=False)
    said = cli("outliers x.csv -o a.csv --max-iter 2 --random-state 0 --ignore rooms")
    with caplog.at_level("INFO", "fewfire"):
        caplog.clear()
        ff.files.outliers("x.csv", "b.csv", max_iter=2, random_state=0, ignore="rooms")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert caplog.messages[:-1] == said.splitlines()[:-1]
