import numpy as np
import pytest
import torch

import fewfire as ff
from fewfire.estimators import hardware

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_small_job_stays_on_the_cpu_and_a_large_one_takes_the_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "GPU_WORTHY", 1e10)
    small, large = (hardware.choose_device("auto", None, work) for work in (1e6, 1e12))
    assert small.type == "cpu"
    assert (large.type == "cuda") == torch.cuda.is_available()


def test_the_caller_s_autocast_changes_nothing(digits, device):
    X, model = digits.astype("f"), ff.Autoencoder(max_iter=3, random_state=0)
    expected = model.fit_transform(X)
    with torch.autocast(device.type, torch.bfloat16):
        np.testing.assert_array_equal(model.fit_transform(X), expected)


@needs_gpu
@pytest.mark.parametrize("sparsity", ["kl", "topk", "batch_topk", "jumprelu"])
def test_a_model_trained_on_gpu_tensors_agrees_on_the_cpu(digits, tmp_path, sparsity):
    rows = torch.tensor(digits, dtype=torch.float32, device="cuda")
    model = ff.SparseAutoencoder(sparsity=sparsity, hidden=2048, max_iter=10, random_state=0)
    model.fit(rows).save(tmp_path / "m")
    on_cpu = ff.load(tmp_path / "m").set_params(device="cpu")
    assert on_cpu.score(digits) == pytest.approx(model.score(rows), abs=1e-4)
    assert on_cpu.score(digits) > 0.3


@needs_gpu
def test_data_that_does_not_fit_on_the_gpu_streams_to_it(digits, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1000, 1000))
    assert ff.DenoisingAutoencoder(device="cuda", max_iter=20).fit(digits).score(digits) > 0.8


@needs_gpu
def test_running_out_of_gpu_memory_says_what_to_reduce(digits):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.002)
    try:
        with pytest.raises(ff.FewfireError, match="Reduce batch_size or hidden"):
            ff.Autoencoder(hidden=500_000, device="cuda", solver="adam").fit(digits)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
