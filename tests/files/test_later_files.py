"""What the data is, is decided once; later files, and labels, are read by that decision."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

import fewfire as ff
from fewfire.files import tables
from fewfire.io.tables import records


@pytest.fixture
def sales(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "branch": rng.choice(["01", "02", "03"], 200),
            "paid": rng.choice(["TRUE", "FALSE"], 200),
            "test": rng.choice(["+ve", "-ve"], 200),
            "a": rng.uniform(1, 9, 200).round(3),
            "b": rng.normal(size=200).round(2),
        }
    )
    frame.to_csv("x.csv", sep=";", decimal=",", index=False)
    cli("outliers x.csv -o first.parquet --save m --max-iter 3")
    return frame


def scores(cli, name, flags=""):
    cli(f"outliers {name} -o later.parquet --model m {flags}")
    return pd.read_parquet("later.parquet")["outlier_score"].to_numpy()


def test_any_form_of_the_same_rows_gets_the_same_scores(cli, sales):
    expected = pd.read_parquet("first.parquet")["outlier_score"].to_numpy()
    typed = sales.assign(paid=sales["paid"] == "TRUE", branch=sales["branch"].astype(int))
    typed.to_excel("typed.xlsx", index=False)
    typed.iloc[:, ::-1].to_parquet("typed.parquet")
    typed.to_csv("points.csv", index=False)
    cli("impute x.csv -o guarded.csv --max-iter 1")
    for name in "typed.xlsx", "typed.parquet", "points.csv", "guarded.csv":
        np.testing.assert_allclose(scores(cli, name), expected, rtol=1e-4)
    # Alone, this row's 3,456 could be three thousand; and one odd cell changes no other row.
    sales[:1].to_csv("one.csv", sep=";", decimal=",", index=False)
    np.testing.assert_allclose(scores(cli, "one.csv"), expected[:1], rtol=1e-4)
    sales.assign(branch=["00", *sales["branch"][1:]]).to_csv("odd.csv", index=False)
    np.testing.assert_allclose(scores(cli, "odd.csv")[1:], expected[1:], rtol=1e-4)


def test_levels_that_are_mostly_unknown_are_pointed_out(cli, sales):
    sales.assign(paid="ja").to_csv("new.csv", index=False)
    assert "100% of paid is unknown" in cli("outliers new.csv -o o.csv --model m")


@pytest.mark.parametrize("command", ["encode ae", "denoise ae", "outliers --model m"])
def test_the_flags_that_an_error_suggests_exist_and_help(cli, sales, command):
    cli("train x.csv -o ae --max-iter 1")
    sales.assign(a=["unknown", *sales["a"][1:]]).to_csv("new.csv", index=False)
    error = cli(f"{command} new.csv -o o.csv", status=2)
    assert re.findall(r"--\S+", error) == ["--missing='unknown'"]
    cli(f"{command} new.csv -o o.csv --missing=unknown")


def test_advice_gives_values_exactly(cli, table):
    table.assign(price=table["price"].mask(table.index < 5, 99999999)).to_csv("x.csv")
    assert "--missing=99999999." in cli("train x.csv -o m --max-iter 1")


def test_a_table_too_large_for_memory_is_sampled_and_all_of_it_written(cli, table, monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", 3000)
    monkeypatch.setattr(records, "TAIL_BYTES", 10)
    monkeypatch.setattr(tables.memory, "free_bytes", lambda device: 60_000)
    table.assign(size=table["size"].mask(table.index % 10 == 0)).to_csv("x.csv", index=False)
    table["kind"].to_csv("y.txt", index=False)
    assert re.search(
        r"so 1?\d\d rows were taken at random", cli("impute x.csv -o o.csv --max-iter 60")
    )
    assert (pd.read_csv("o.csv")["size"] - table["size"]).abs().max() < 60
    cli("train x.csv -o m --labels y.txt --ignore kind --max-iter 5")
    assert (ff.load("m").predict(table) == table["kind"]).mean() > 0.9


Y = ["cat", "dog", "dog", "cat", "cat", "dog"] * 2


@pytest.mark.parametrize(
    "lines",
    [Y, [*Y, ""], ["pet", *Y], ["pet", *Y, "", ""], ["pet", *Y[:-1], ""], [" ".join(Y)]],
    ids=["bare", "blank end", "header", "both", "last unlabelled", "one line"],
)
def test_labels_never_shift(cli, lines):
    np.save("x.npy", X := np.array([[y == "cat", y == "dog"] for y in Y], float))
    Path("y.txt").write_text("\n".join(lines) + "\n")
    cli("train x.npy -o m --labels y.txt --no-fine-tune --max-iter 2 --hidden 16 --random-state 0")
    assert ff.load("m").predict(X).tolist() == Y


@pytest.mark.parametrize("lines", [[*Y, "cat"], Y[1:], ["pet", *Y[1:]], ["pet", *Y, "cat"]])
def test_labels_that_do_not_match_one_to_one_are_refused(cli, lines):
    np.save("x.npy", np.eye(len(Y)))
    Path("y.txt").write_text("\n".join(lines) + "\n")
    assert "y.txt has" in cli("train x.npy -o m --labels y.txt", status=2)


def test_sparse_codes_for_matlab_are_doubles(cli, mixtures):
    np.save("x.npy", mixtures[0][:100])
    cli("train x.npy -o sae.safetensors --k 3 --max-iter 1")
    cli("encode sae.safetensors x.npy -o codes.mat")
    assert scipy.io.loadmat("codes.mat", spmatrix=False)["X"].dtype == np.float64
    assert "is an input" in cli("export sae.safetensors --to sparsify -o .", status=2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a FIFO")
def test_special_and_read_only_files_are_not_replaced(cli):
    np.save("x.npy", np.eye(3))
    os.mkfifo("pipe")
    Path("kept").touch(0o444)
    assert "pipe" in cli("train x.npy -o pipe", status=2)
    assert "read-only" in cli("train x.npy -o kept", status=2)


def test_a_closed_standard_output_loses_nothing(table, tmp_path):
    table.to_csv(tmp_path / "x.csv")
    command = [sys.executable, "-m", "fewfire", "impute", "x.csv", "-o", "o.csv", "--max-iter=1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert len(pd.read_csv(tmp_path / "o.csv")) == 300
