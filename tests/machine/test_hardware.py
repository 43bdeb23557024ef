import numpy as np
import pytest
import torch

import fewfire as ff
from fewfire.machine import hardware, memory

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_small_job_stays_on_the_cpu_and_a_large_one_takes_the_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "GPU_WORTHY", 1e10)
    small, large = (hardware.choose_device("auto", hardware.CPU, work) for work in (1e6, 1e12))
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


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", ["job/memory.max", "job/memory.current", "job/memory.stat"]),
        ("0::/not/visible", ["memory.max", "memory.current", "memory.stat"]),
        (
            "4:memory:/",
            [f"memory/memory.{n}" for n in ("limit_in_bytes", "usage_in_bytes", "stat")],
        ),
    ],
)
def test_a_container_s_limit_is_heeded(tmp_path, monkeypatch, digits, line, files):
    stat = "anon 5\ninactive_file 100000000\ntotal_inactive_file 100000000\n"
    unlimited = {"job/step/memory.max": "max", "job/step/memory.stat": stat, "own": line}
    for name, text in (
        dict(zip(files, ["900000000", "700000000", stat], strict=True)) | unlimited
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "own")
    with pytest.raises(ff.FewfireError, match=r"0\.5 GB of memory, and 0\.3 GB is free"):
        ff.Autoencoder(hidden=100_000, device="cpu").fit(digits)


@pytest.mark.parametrize("asked", [{"MEM_PER_NODE": 2000}, {"MEM_PER_CPU": 500, "CPUS_ON_NODE": 4}])
def test_slurm_s_limit_is_heeded(monkeypatch, asked):
    for name, value in asked.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert memory.free_bytes(hardware.CPU) < 2000 * 2**20
