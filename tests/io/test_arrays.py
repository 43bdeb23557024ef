import contextlib
import gzip
import struct
import warnings

import h5py
import numpy as np
import pytest
import safetensors.torch
import scipy.io
import scipy.sparse
import torch

import fewfire as ff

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


def test_shards_in_any_order_of_values_and_bytes(tmp_path):
    whole = np.random.default_rng(0).normal(size=(30, 2, 3))
    for index, form in enumerate([np.asfortranarray, np.asarray, lambda x: x.astype(">f8")]):
        np.save(tmp_path / f"{index}.npy", form(whole[10 * index : 10 * index + 10]))
    numbers = np.array([1, 2, 9, 10, 25])
    np.testing.assert_array_equal(ff.read(tmp_path)[numbers], whole[numbers].reshape(5, 6))


def test_safetensors_of_any_header_and_type(tmp_path):
    path, X = tmp_path / "x.safetensors", torch.arange(12.0).view(4, 3)
    tensors = {"X": X, "mask": X > 3, "fp8": X.to(torch.float8_e4m3fn), "wide": X.to(torch.uint32)}
    content = safetensors.torch.save(tensors | {"z": X.to(torch.complex64)})
    length = int.from_bytes(content[:8], "little")
    header = b'{"__metadata__":null,' + content[9 : 8 + length]
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[8 + length :])
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(ff.read(path, variable=name), tensor.float())
    with pytest.raises(ff.FewfireError, match="type C64"):
        ff.read(path, variable="z")
    safetensors.torch.save_file({"z": X.to(torch.complex64), "other": X}, path)
    with pytest.raises(ff.FewfireError, match="--variable"):
        ff.read(path)


def test_matlab_s_doubles_and_cell_arrays(tmp_path):
    path, cells = tmp_path / "x.mat", np.empty((2, 5), object)
    cells[0], cells[1] = list(STACK), list("abcab")
    scipy.io.savemat(path, {"pictures": cells[0], "labels": cells[1], "s": {"a": 1}})
    np.testing.assert_array_equal(ff.read(path, variable="pictures"), STACK, strict=True)
    assert ff.read(path, variable="labels").ravel().tolist() == list("abcab")
    with pytest.raises(ff.FewfireError, match="struct"):
        ff.read(path, variable="s")
    scipy.io.savemat(path, {"X": STACK[0]})
    content = bytearray(path.read_bytes())
    content[144] = 6  # The class double, over data stored as bytes.
    path.write_bytes(content)
    np.testing.assert_array_equal(ff.read(path), STACK[0].astype(float), strict=True)


def test_matlab_7_3(tmp_path):
    path, sparse = tmp_path / "x.mat", scipy.sparse.csc_array(np.eye(3, 4))
    with h5py.File(path, "w", userblock_size=512) as file:

        def put(name, array, kind):
            file.create_dataset(name, data=array).attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        put("X", STACK.T.astype(float), "double")
        words = [
            put(f"#refs#/{w}", np.array([[ord(c)] for c in w], "u2"), "char") for w in ("a", "bç")
        ]
        put("labels", np.array([words], h5py.ref_dtype), "cell")
        group = file.create_group("S")
        group.update(data=sparse.data, ir=sparse.indices, jc=sparse.indptr)
        group.attrs["MATLAB_sparse"] = 3
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.testing.assert_array_equal(ff.read(path, variable="X"), STACK.astype(float), strict=True)
    assert ff.read(path, variable="labels").tolist() == [["a"], ["bç"]]
    np.testing.assert_array_equal(ff.read(path, variable="S").toarray(), np.eye(3, 4))
