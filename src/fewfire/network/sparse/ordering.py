"""Finding the largest scores and sorting indices: the steps that a top-k code adds to a network.

On a CPU these go through NumPy, whose vectorised partition and sort are several times faster
than torch's. Only the order of the positive scores is kept, since the others never fire.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fewfire.network.sparse.acceleration import kernels_for

_SAME_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def ascending(indices: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Sort whole numbers below ``bound``, stably; return them and where they came from."""
    if not indices.is_cpu:
        # A radix sort takes time in proportion to the keys' width.
        ordered, order = indices.to(torch.int16 if bound < 2**15 else torch.int32).sort(stable=True)
        return ordered, order
    keys = _packed(indices, 32, torch.int64)
    keys.numpy().sort()
    return keys >> 32, keys & (2**32 - 1)


def group_size(width: int, k: int) -> int:
    """Return a power of two that divides ``width`` and balances the two stages of selection."""
    return math.gcd(width, 1 << int(math.log2(width / k) / 2))


def largest_in_rows(scores: Tensor, k: int) -> Tensor:
    """Return the columns of each row's ``k`` largest scores.

    Only the ``k`` groups with the largest maxima can hold them, so most scores are read once.
    """
    if (kernels := kernels_for(scores, torch.bfloat16)) and kernels.selects(scores, k):
        return kernels.largest_in_rows(scores, k)
    n, width = scores.shape
    size = group_size(width, k)
    n_groups = width // size
    groups = _comparable(scores).view(n, size, n_groups)
    best = _largest(groups.amax(1), k)
    chosen = _largest(groups.gather(2, best[:, None].expand(n, size, k)).view(n, size * k), k)
    return chosen // k * n_groups + best.gather(1, chosen % k)


def largest_overall(scores: Tensor, k: int) -> Tensor:
    """Return the flat positions, ascending, of the ``k · rows`` largest scores, in two stages."""
    n, width = scores.shape
    size = group_size(width, k)
    n_groups = width // size
    values = _comparable(scores)
    best = _largest(values.view(n, size, n_groups).amax(1).view(-1), n * k)
    first = best // n_groups * width + best % n_groups
    members = (first[:, None] + torch.arange(0, width, n_groups, device=first.device)).view(-1)
    chosen = members[_largest(values.view(-1).index_select(0, members), n * k)]
    return torch.from_numpy(np.sort(chosen.numpy())) if chosen.is_cpu else chosen.sort().values


def _comparable(scores: Tensor) -> Tensor:
    """Positive floats are ordered as their bits are, and a CPU compares integers faster."""
    return scores.view(_SAME_SIZE[scores.itemsize]) if scores.is_cpu else scores


def _largest(values: Tensor, count: int) -> Tensor:
    """Return the places of the ``count`` largest values along the last dimension."""
    if not values.is_cpu or values.itemsize == 8 or not values.numel():
        return values.topk(count, sorted=False).indices
    narrow = values.itemsize == 2 and values.shape[-1] <= 2**16
    bits, dtype = (16, torch.int32) if narrow else (32, torch.int64)
    keys = _packed(values, bits, dtype)
    keys.numpy().partition(values.shape[-1] - count)
    return (keys[..., -count:] & (2**bits - 1)).long()


def _packed(values: Tensor, bits: int, dtype: torch.dtype) -> Tensor:
    """Return keys that hold a value in their high bits and its place in the low ``bits``."""
    return torch.add(torch.arange(values.shape[-1], dtype=dtype), values, alpha=2**bits)
