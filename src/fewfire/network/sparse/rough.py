"""Rough products in 8-bit integers, at twice float32's rate: enough to choose a few units by."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor

#: Below this many multiplications, rounding the operands takes longer than it saves.
WORTHY = 4e8
#: Inputs have 7 bits, around this zero: without VNNI, pairs of products must fit in 16.
ZERO = 64
N_ONES = 8


@dataclass
class RoughWeights:
    packed: Any
    #: What a step of 1 is worth, in each unit's weights; and each input's typical size.
    steps: Tensor
    sizes: Tensor
    #: The bias is the weight of N_ONES more inputs, which all have this value.
    one: Tensor

    @classmethod
    def of(cls, matrix: Tensor, bias: Tensor, rows: Tensor) -> Self:
        """``matrix`` is units × inputs. An input that is large in ``rows`` is scaled down."""
        sizes = rows[:256].abs().mean(0)
        usual = sizes.median() + 1e-30
        sizes, one = (sizes / usual).clamp_(1, 1e3).sqrt_(), 3 * usual
        scaled = matrix.new_empty(len(matrix), matrix.shape[1] + N_ONES)
        torch.mul(matrix, sizes, out=scaled[:, :-N_ONES])
        scaled[:, -N_ONES:] = (bias / (N_ONES * one))[:, None]
        steps = torch.maximum(scaled.amax(1), scaled.amin(1).neg_()).div_(127).clamp_(min=1e-30)
        whole = scaled.div_(steps[:, None]).round_().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(whole, [len(rows), whole.shape[1]])
        return cls(packed, steps, sizes, one)

    def times(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``rows @ matrix.T + bias`` over each row's step, and those steps as a column."""
        scaled = torch.cat([rows / self.sizes, self.one.expand(len(rows), N_ONES)], 1)
        steps = scaled.abs().amax(1, True).div_(ZERO - 1)
        whole = scaled.div_(steps).add_(ZERO + 0.5).to(torch.uint8)
        zeros = self.steps.new_zeros(len(self.steps), dtype=torch.int64)
        plain: Any = 1.0, 0, torch.float32, "none", [], ""
        products = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, ZERO, self.packed, self.steps, zeros, None, *plain
        )
        return products, steps


def suits(rows: Tensor, matrix: Tensor) -> bool:
    is_large = len(rows) * matrix.numel() >= WORTHY and len(rows) >= 256
    return is_large and rows.is_cpu and rows.dtype == torch.float32 and _works()


@cache
def _works() -> bool:
    """The kernels are private to torch, and fast only on x86."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    ones = torch.ones(8, 64, dtype=torch.float32, device="cpu")
    try:
        products, steps = RoughWeights.of(ones, ones[:, 0], ones).times(ones)
    except AttributeError, RuntimeError:
        return False
    return bool(((products * steps - 65).abs() < 2).all())
