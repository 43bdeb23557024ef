import gc
import os

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from fewfire.cli import main
from fewfire.machine import hardware

matplotlib.use("agg")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run every job, however small, on the GPU")


def pytest_collection_finish():
    gc.freeze()  # Or every collection would search all that torch and transformers have imported.
    gc.set_threshold(50_000)


def pytest_unconfigure():
    gc.unfreeze()


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        torch.set_num_threads(1)
        threadpool_limits(1)
    hardware.GPU_WORTHY = 0 if config.getoption("--gpu") else float("inf")
    if config.getoption("--gpu") and not torch.cuda.is_available():
        raise pytest.UsageError("--gpu needs a CUDA GPU")


@pytest.fixture(scope="session")
def device(request):
    return torch.device("cuda", 0) if request.config.getoption("--gpu") else torch.device("cpu")


@pytest.fixture(scope="session")
def digits():
    """1,797 × 64 pixels in [0, 1]. Read-only, so any test that writes to its input fails."""
    X = load_digits().data / 16
    X.flags.writeable = False
    return X


@pytest.fixture(scope="session")
def labels():
    return load_digits().target


@pytest.fixture(scope="session")
def mixtures():
    """Rows that are each the sum of 3 of 48 directions, off centre; and the directions."""
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(48, 24))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    chosen = rng.integers(48, size=(4000, 3))
    X = (atoms[chosen] * rng.uniform(1, 3, (4000, 3, 1))).sum(1)
    return (5 * X + 7).astype(np.float32), atoms


@pytest.fixture
def table():
    """A table in which size, price and kind predict each other."""
    rng = np.random.default_rng(0)
    kind = rng.choice(["flat", "house", "farm"], 300)
    size = np.select([kind == "flat", kind == "house"], [50, 150], 400) + rng.normal(0, 8, 300)
    return pd.DataFrame(
        {
            "id": np.arange(300) + 1000,
            "sold": pd.date_range("2020-01-01", periods=300).strftime("%Y-%m-%d"),
            "size": size.round(1),
            "kind": kind,
            "price": (700 * size + rng.normal(0, 2000, 300)).round(),
            "rooms": (size / 25).round().astype(int),
            "note": [f"viewed by agent number {i}" for i in range(300)],
        }
    )


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in a scratch folder; check its status and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        found = main(command.split())
        out, err = capsys.readouterr()
        assert found == status, err
        if status == 2:
            assert 1 <= len(err.splitlines()) <= 2
            return err
        return out

    return run


@pytest.fixture(scope="session")
def story():
    words = ["the", "cat", "sat", "on", "a", "mat", "naïve", "猫", "<b>", "and", "ran.\n"]
    return " ".join(np.random.default_rng(0).choice(words, 1200))


@pytest.fixture(scope="session")
def tiny_gpt(tmp_path_factory):
    """The folder of a GPT-2 with random weights, whose tokens are single bytes."""
    import tokenizers
    import transformers

    level, folder = tokenizers.pre_tokenizers.ByteLevel, tmp_path_factory.mktemp("gpt")
    vocabulary = {it: i for i, it in enumerate([*sorted(level.alphabet()), "<s>"])}
    plain = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    plain.pre_tokenizer, plain.decoder = level(False), tokenizers.decoders.ByteLevel()
    special = {"bos_token": "<s>", "eos_token": "<s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=plain, **special).save_pretrained(folder)
    shape = {"n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 128, "initializer_range": 0.3}
    config = transformers.GPT2Config(vocab_size=257, bos_token_id=256, eos_token_id=256, **shape)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder
