import contextlib
import gzip
import struct
import warnings

import numpy as np
import pytest
import safetensors.torch
import scipy.io
import torch
from PIL import Image

import fewfire as ff
from fewfire.io import pictures

STACK = np.arange(60, dtype=np.uint8).reshape(5, 3, 4)
IDX = struct.pack(">4B3I", 0, 0, 8, 3, 5, 3, 4) + STACK.tobytes()
WRITERS = {
    "x.npy": lambda path: np.save(path, STACK),
    "x.npz": lambda path: np.savez_compressed(path, X=STACK, y=np.arange(5)),
    "x.mat": lambda path: scipy.io.savemat(path, {"X": STACK, "y": np.arange(5)}),
    "x.safetensors": lambda path: safetensors.torch.save_file({"X": torch.tensor(STACK)}, path),
    "x-idx3-ubyte": lambda path: path.write_bytes(IDX),
    "x.idx.gz": lambda path: path.write_bytes(gzip.compress(IDX)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_reads_exactly_and_a_damaged_one_is_our_own_error(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    WRITERS[name](path)
    np.testing.assert_array_equal(ff.read(path), STACK, strict=True)
    whole = path.read_bytes()
    for content in whole[: len(whole) // 2], b"", b"not an array at all" * 20:
        path.write_bytes(content)
        with pytest.raises(ff.FewfireError, match=name):
            ff.read(path)
    for _ in range(60 * (name != "x.mat")):
        damaged = bytearray(whole)
        damaged[rng.integers(min(len(whole), 128))] = rng.integers(256)
        path.write_bytes(damaged)
        with contextlib.suppress(ff.FewfireError), warnings.catch_warnings(action="ignore"):
            assert ff.read(path).size <= 120


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}, []], object))
    np.savez(tmp_path / "x.npz", X=np.array([{}, []], object))
    for name in "x.npy", "x.npz":
        with pytest.raises(ff.FewfireError):
            ff.read(tmp_path / name)


def test_several_matrices_need_a_choice(tmp_path):
    np.savez(tmp_path / "x.npz", a=np.eye(2), b=np.ones((2, 3)))
    with pytest.raises(ff.FewfireError, match=r"\['a', 'b'\].*--variable"):
        ff.read(tmp_path / "x.npz")
    assert ff.read(tmp_path / "x.npz", variable="b", transpose=True).shape == (3, 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_shards_are_one_matrix_in_natural_order(tmp_path, dtype):
    whole = torch.arange(240).view(60, 4).to(dtype)
    for index, shard in enumerate(whole.split(5)):
        safetensors.torch.save_file({"acts": shard.clone()}, tmp_path / f"part{index}.safetensors")
    shards, numbers = ff.read(tmp_path / "*.safetensors"), np.array([0, 3, 3, 4, 5, 6, 59, 1])
    assert torch.equal(shards[:], whole)
    assert torch.equal(shards[numbers], whole[numbers])
    np.save(tmp_path / "other.npy", np.eye(3))
    with pytest.raises(ff.FewfireError, match="shards differ"):
        ff.read(tmp_path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_colour_keeps_its_depth_and_order(tmp_path, suffix):
    picture = np.random.default_rng(0).integers(65536, size=(6, 7, 3), dtype=np.uint16)
    pictures.write_picture(tmp_path / f"p.{suffix}", picture)
    np.testing.assert_array_equal(ff.read(tmp_path / f"p.{suffix}"), picture, strict=True)


def test_a_folder_of_mixed_pictures_is_one_stack(tmp_path):
    Image.new("RGB", (8, 6), "red").save(tmp_path / "a.png")
    Image.new("L", (8, 6), 255).save(tmp_path / "b.jpg")
    Image.new("I;16", (20, 20), 65535).save(tmp_path / "c.tif")
    stack = ff.read(tmp_path)
    assert stack.shape == (3, 6, 8, 3)
    assert stack[:, 0, 0].tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 1]]
    for name in "d.png", "e.png":
        Image.new("L", (2000, 2000)).save(tmp_path / name)
    with pytest.raises(ff.FewfireError, match=r"limit.*--patch"):
        ff.read(tmp_path / "[de].png")
