"""Matrix products, and other steps where torch's own is slow, by the fastest route."""

from functools import cache

import torch
from torch import Tensor

# Below this many multiplications, oneDNN's set-up costs more than it saves.
LARGE_PRODUCT = 8_000_000


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 natively."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _has_avx512() and torch.cpu._is_avx512_bf16_supported()


def _has_avx512() -> bool:
    is_built = torch.backends.mkldnn.is_available()
    return is_built and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _prefers_onednn() -> bool:
    """MKL, torch's default for float32, leaves half of an AMD processor's AVX-512 unused.

    Without AVX-512 it is the faster of the two.
    """
    return _has_avx512() and torch.backends.mkl.is_available()


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``a @ b + bias`` in the operands' type."""
    # In bfloat16 torch takes oneDNN's route itself, but adds a bias in a pass of its own.
    gains = a.dtype == torch.float32 or (a.dtype == torch.bfloat16 and bias is not None)
    if gains and a.numel() * b.shape[1] >= LARGE_PRODUCT and a.is_cpu and _prefers_onednn():
        result: Tensor = torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")
        return result
    return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)


def argmin(rows: Tensor, axis: int, keeps: bool = False) -> Tensor:
    """NumPy's is several times faster than torch's."""
    if rows.is_cpu:
        places = torch.from_numpy(rows.numpy().argmin(axis, keepdims=True))
        return places if keeps else places.squeeze(axis)
    return rows.argmin(axis, keeps)


def asinh(values: Tensor) -> Tensor:
    """On a CPU torch's own goes one value at a time. This is within 2e-7 of it."""
    if not _is_many_floats(values):
        return values.asinh()
    sizes = values.abs().clamp_(max=1e18)
    return sizes.square().add_(1).sqrt_().add_(sizes).log_().copysign_(values)


def sinh(values: Tensor) -> Tensor:
    """The same goes for this one."""
    if not _is_many_floats(values):
        return values.sinh()
    rising = values.exp()
    return rising.sub_(rising.reciprocal()).mul_(0.5)


def _is_many_floats(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and values.numel() >= 4096


def row_sums(rows: Tensor, axis: int, keeps: bool = False) -> Tensor:
    """torch's sum is slow along short rows."""
    if axis != -1 or rows.ndim != 2 or rows.shape[1] > 64 or len(rows) < 1024:
        return rows.sum(axis, keeps)
    sums = rows.mv(rows.new_ones(rows.shape[1]))
    return sums[:, None] if keeps else sums


def column_sums(rows: Tensor) -> Tensor:
    """On a GPU, torch's sum is slow down long columns."""
    return rows.new_ones(len(rows)) @ rows if rows.is_cuda and len(rows) > 4096 else rows.sum(0)


def inner(a: Tensor, b: Tensor) -> Tensor:
    """Return ``Σ a·b`` over all elements."""
    return torch.dot(a.reshape(-1), b.reshape(-1))
