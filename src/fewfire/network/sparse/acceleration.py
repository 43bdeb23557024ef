"""Whether the Triton kernels can be used."""

from functools import cache
from types import ModuleType

import torch
from torch import Tensor


def kernels_for(tensor: Tensor, dtype: torch.dtype) -> ModuleType | None:
    """Return the kernels if they can take this tensor, which they expect to be of ``dtype``."""
    fits = tensor.is_cuda and tensor.dtype == dtype and tensor.numel()
    return _kernels(tensor.device) if fits else None


@cache
def _kernels(device: torch.device) -> ModuleType | None:
    """They need Triton and a C compiler, and only trying tells whether both are there."""
    try:
        from fewfire.network.sparse import kernels

        kernels.largest_in_rows(torch.zeros(1, 1024, dtype=torch.bfloat16, device=device), 2)
    except Exception:
        return None
    return kernels
