"""Triton kernels for a top-k code's primitives. Their plain torch forms say what they compute."""

# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

#: A long run of entries is summed through partial sums of this many.
SEGMENT = 64
#: A program of so many warps sums this many columns, holding a tile of so many values.
WARPS, BLOCK, TILE = 2, 256, 1024
#: Selection's first stage reduces a row to this many maxima, each over stretches of 8 columns.
GROUPS, SELECTING_WARPS = 512, 2


@triton.jit
def _add_entries(total, table, indices, weights, start, stop, columns, size, CHUNK: tl.constexpr):
    for first in range(start, stop, CHUNK):
        entries = first + tl.arange(0, CHUNK)
        rows = tl.load(indices + entries, entries < stop, 0)
        factors = tl.load(weights + entries, entries < stop, 0)
        inside = (entries < stop)[:, None] & (columns < size)[None, :]
        total += factors[:, None] * tl.load(
            table + rows[:, None] * size + columns[None, :], inside, 0
        )
    return total


@triton.jit
def _partial_sums(
    table, indices, runs, weights, out, size,
    SEGMENT: tl.constexpr, CHUNK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Only a segment that lies within one run is ever asked for."""
    segment = tl.program_id(0).to(tl.int64)
    start, columns = segment * SEGMENT, tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    if tl.load(runs + start) == tl.load(runs + start + SEGMENT - 1):
        total = tl.zeros((CHUNK, BLOCK), tl.float32)
        total = _add_entries(
            total, table, indices, weights, start, start + SEGMENT, columns, size, CHUNK
        )
        tl.store(out + segment * size + columns, tl.sum(total, 0), columns < size)


@triton.jit
def _weighted_sums(
    table, indices, starts, weights, partials, out, size,
    SEGMENT: tl.constexpr, CHUNK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    run = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    start, stop = tl.load(starts + run), tl.load(starts + run + 1)
    total = tl.zeros((CHUNK, BLOCK), tl.float32)
    if SEGMENT > 0:  # noqa: SIM102
        if stop - start >= 2 * SEGMENT:
            low, high = (start + SEGMENT - 1) // SEGMENT, stop // SEGMENT
            total = _add_entries(
                total, table, indices, weights, start, low * SEGMENT, columns, size, CHUNK
            )
            for first in range(low, high, CHUNK):
                segments = first + tl.arange(0, CHUNK)
                inside = (segments < high)[:, None] & (columns < size)[None, :]
                total += tl.load(partials + segments[:, None] * size + columns[None, :], inside, 0)
            start = high * SEGMENT
    total = _add_entries(total, table, indices, weights, start, stop, columns, size, CHUNK)
    tl.store(out + run * size + columns, tl.sum(total, 0), columns < size)


def weighted_sums(
    table: Tensor, indices: Tensor, starts: Tensor, weights: Tensor, runs: Tensor | None
) -> Tensor:
    """torch's kernel takes a run's entries one by one, so a unit that is always on holds it up."""
    size, n_runs = table.shape[1], len(starts) - 1
    out = partials = table.new_empty(n_runs, size)
    block = min(BLOCK, triton.next_power_of_2(size))
    chunk, n_blocks = min(64, TILE // block), triton.cdiv(size, block)
    if is_uneven := runs is not None and len(indices) >= 2 * SEGMENT:
        partials = table.new_empty(len(indices) // SEGMENT, size)
        _partial_sums[len(partials), n_blocks](
            table, indices, runs, weights, partials, size, SEGMENT, chunk, block, num_warps=WARPS
        )
    _weighted_sums[n_runs, n_blocks](
        table, indices, starts, weights, partials, out, size,
        SEGMENT * is_uneven, chunk, block, num_warps=WARPS,
    )  # fmt: skip
    return out


@triton.jit
def _sampled_products(
    left, right, units, starts, out, size, CHUNK: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    stop = tl.load(starts + row + 1)
    for first in range(tl.load(starts + row), stop, CHUNK):
        entries = first + tl.arange(0, CHUNK)
        chosen = tl.load(units + entries, entries < stop, 0)
        total = tl.zeros((CHUNK, BLOCK), tl.float32)
        for offset in range(0, size, BLOCK):
            columns = offset + tl.arange(0, BLOCK)
            own = tl.load(left + row * size + columns, columns < size, 0)
            atoms = tl.load(
                right + chosen[:, None] * size + columns[None, :], (columns < size)[None, :], 0
            )
            total += own[None, :] * atoms
        tl.store(out + entries, tl.sum(total, 1), entries < stop)


def sampled_products(left: Tensor, right: Tensor, units: Tensor, starts: Tensor) -> Tensor:
    out = left.new_empty(len(units))
    _sampled_products[(len(left),)](
        left, right, units, starts, out, left.shape[1], 16, 128, num_warps=2
    )
    return out


@triton.jit
def _take_largest(keys, k, K: tl.constexpr):
    """Return the low halves of the ``k`` largest of distinct keys. Sorting them is far slower."""
    found = tl.zeros((K,), tl.int32)
    for place in range(k):
        largest = tl.max(keys)
        keys = tl.where(keys == largest, -1, keys)
        found = tl.where(tl.arange(0, K) == place, largest & 0xFFFF, found)
    return found


@triton.jit
def _largest_in_rows(
    bits, out, width, k, K: tl.constexpr, GROUPS: tl.constexpr, SIZE: tl.constexpr
):
    """Keys hold a positive bfloat16's bits above a group's or a column's number."""
    row = tl.program_id(0).to(tl.int64)
    bits += row * width
    best = tl.zeros((GROUPS,), tl.int32)
    for first in range(0, width, 8 * GROUPS):
        columns = first + 8 * tl.arange(0, GROUPS)[:, None] + tl.arange(0, 8)[None, :]
        best = tl.maximum(best, tl.max(tl.load(bits + columns, columns < width, 0).to(tl.int32), 1))
    numbers = tl.arange(0, GROUPS)
    groups = _take_largest(tl.where(8 * numbers < width, (best << 16) | numbers, -1), k, K)
    places = tl.arange(0, SIZE)
    members = 8 * groups[:, None] + (places // 8 * (8 * GROUPS) + places % 8)[None, :]
    inside = (members < width) & (tl.arange(0, K) < k)[:, None]
    values = tl.maximum(tl.load(bits + members, inside, 0).to(tl.int32), 0)
    chosen = _take_largest(tl.where(inside, (values << 16) | members, -1), k, K)
    tl.store(out + row * k + tl.arange(0, K), chosen, tl.arange(0, K) < k)


def selects(scores: Tensor, k: int) -> bool:
    return 512 <= scores.shape[1] <= 2**16 and 2 <= k <= 64


def largest_in_rows(scores: Tensor, k: int) -> Tensor:
    """Both stages of the selection, in one read of each row."""
    n, width = scores.shape
    out = torch.empty(n, k, dtype=torch.int64, device=scores.device)
    size = 8 * triton.next_power_of_2(triton.cdiv(width, 8 * GROUPS))
    _largest_in_rows[(n,)](
        scores.view(torch.int16),
        out,
        width,
        k,
        triton.next_power_of_2(k),
        GROUPS,
        size,
        num_warps=SELECTING_WARPS,
    )
    return out


@triton.jit
def _adam(
    parameter, gradient, mean, square, count, rate, factor, beta1, beta2, size, total,
    UNIT_ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    places = tl.program_id(0).to(tl.int64) * size + tl.arange(0, BLOCK)
    inside = (tl.arange(0, BLOCK) < size) & (places < total)
    slope, steps = tl.load(gradient + places, inside, 0), tl.load(count)
    first = beta1 * tl.load(mean + places, inside, 0) + (1 - beta1) * slope
    second = beta2 * tl.load(square + places, inside, 0) + (1 - beta2) * slope * slope
    spread = tl.sqrt(second / (1 - tl.exp(steps * tl.log(beta2)))) + 1e-8
    length = tl.load(rate) * factor / (1 - tl.exp(steps * tl.log(beta1)))
    moved = tl.load(parameter + places, inside, 0) - length * first / spread
    if UNIT_ROWS:
        moved /= tl.maximum(tl.sqrt(tl.sum(moved * moved)), 1e-12)
    tl.store(parameter + places, moved, inside)
    tl.store(mean + places, first, inside)
    tl.store(square + places, second, inside)


def adam(
    tensors: list[Tensor],
    count: Tensor,
    rate: Tensor,
    factor: float,
    betas: tuple[float, float],
    unit_rows: bool,
) -> None:
    """Step a parameter, given with its gradient and two moments, and perhaps normalise its rows."""
    total, size = tensors[0].numel(), tensors[0].shape[1] if unit_rows else 1024
    _adam[(triton.cdiv(total, size),)](
        *tensors, count, rate, factor, *betas, size, total, unit_rows, triton.next_power_of_2(size)
    )
