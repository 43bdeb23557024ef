import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

import fewfire as ff
from fewfire.solvers import checkpoint, loop

SMALL = {"hidden": 12, "max_iter": 8}
MODELS = {
    "lbfgs": ff.SparseAutoencoder(**SMALL),
    "soap": ff.DenoisingAutoencoder(**SMALL, early_stopping=True),
    "adam": ff.SparseAutoencoder(**SMALL, solver="adam", batch_size=8),
    "sgd": ff.Autoencoder(**SMALL, solver="sgd"),
    "jumprelu": ff.SparseAutoencoder(hidden=64, k=4, sparsity="jumprelu", max_iter=20),
    "stack": ff.StackedAutoencoder([ff.SparseAutoencoder(**SMALL)] * 2, max_iter=8),
    "classifier": ff.AutoencoderClassifier(ff.Autoencoder(**SMALL), max_iter=8),
}


@pytest.fixture
def interrupt(monkeypatch):
    """Send this process Ctrl-C in the middle of every third iteration."""
    close, calls = loop.Loop._close_iteration, []

    def closing(self, terms):
        calls.append(None)
        if len(calls) % 3 == 0:
            signal.raise_signal(signal.SIGINT)
        close(self, terms)

    # A shell starts its background jobs with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: monkeypatch.setattr(loop.Loop, "_close_iteration", closing)
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("name", MODELS)
def test_an_interrupted_run_is_usable_and_resumes_to_the_same_weights(
    digits, labels, tmp_path, interrupt, name
):
    X, y, model = digits[:500], labels[:500], MODELS[name].set_params(random_state=0, device="cpu")
    unbroken = model.fit(X, y).coefs_
    interrupt()
    for attempt in range(40):  # noqa: B007
        try:
            model.fit(X, y, checkpoint=tmp_path)
            break
        except KeyboardInterrupt:
            assert model.transform(X).shape[0] == 500
    assert 2 <= attempt < 39
    for found, expected in zip(model.coefs_, unbroken, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_checkpoint_of_other_data_or_settings_is_refused(digits, tmp_path):
    ff.Autoencoder(**SMALL).fit(digits, checkpoint=tmp_path)
    with pytest.raises(ff.FewfireError, match="hidden was 12 and is now 5"):
        ff.Autoencoder(hidden=5, max_iter=8).fit(digits, checkpoint=tmp_path)
    changed = digits.copy()
    changed[1000, 5] += 0.01
    with pytest.raises(ff.FewfireError, match="the data was 1797 × 64"):
        ff.Autoencoder(**SMALL).fit(changed, checkpoint=tmp_path)


def test_a_checkpoint_knows_its_frozen_encoder(digits, labels, tmp_path):
    def fit(encoder):
        model = ff.AutoencoderClassifier(FrozenEstimator(encoder), fine_tune=False)
        return model.fit(digits, labels, checkpoint=tmp_path).predict_proba(digits)

    first, second = (ff.Autoencoder(**SMALL).fit(rows) for rows in (digits[:900], digits[900:]))
    np.testing.assert_array_equal(fit(first), fit(first))
    with pytest.raises(ff.FewfireError, match="encoder was a frozen model with checksum"):
        fit(second)


def test_a_full_disk_leaves_the_last_good_model(digits, tmp_path, monkeypatch):
    model = ff.Autoencoder(**SMALL).fit(digits)
    model.save(tmp_path / "model")

    def half_written(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert ff.load(tmp_path / "model").score(digits) == model.score(digits)


def test_the_command_says_where_an_interrupted_run_is(cli, digits, interrupt):
    np.save("x.npy", digits)
    Path("m.st").write_text("an earlier model")
    interrupt()
    said = cli("train x.npy -o m.st --checkpoint run", status=130)
    assert "m.interrupted.st" in said
    assert "carry on from run" in said
    assert Path("m.st").read_text() == "an earlier model"
    assert ff.load("m.interrupted.st").n_iter_ == 3


def kill_repeatedly(folder):
    """Fork before torch has started any thread, so that no run waits for the imports."""
    checkpoint.INTERVAL = 0
    X = np.random.default_rng(0).random((400, 30))
    model = ff.DenoisingAutoencoder(max_iter=150, device="cpu", random_state=0)
    for delay in np.random.default_rng(0).uniform(0.01, 0.06, 50):
        if not (child := os.fork()):
            try:
                model.fit(X, checkpoint=folder)
                while True:
                    model.save(folder / "saved")
            finally:
                os._exit(1)
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL  # It had opened what the last one left.
        assert not (folder / "saved").exists() or ff.load(folder / "saved").n_iter_ == 150
    np.testing.assert_equal(model.fit(X, checkpoint=folder).coefs_, model.fit(X).coefs_)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_fifty_kills_at_random_moments_lose_nothing(tmp_path):
    alone = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, __file__, tmp_path], env=os.environ | alone, check=True)
    assert (tmp_path / "model.safetensors").exists()


if __name__ == "__main__":
    kill_repeatedly(Path(sys.argv[1]))
