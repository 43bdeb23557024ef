"""Where a job runs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch

from fewfire.errors import OUT_OF_MEMORY, FewfireError, is_out_of_memory
from fewfire.machine.ranks import local_gpu

CPU = torch.device("cpu")

#: Multiplications below which the CPU has finished before a GPU would have started.
GPU_WORTHY = 2e10


def choose_device(setting: Any, home: torch.device, multiplications: float) -> torch.device:
    """``home`` is where the data is."""
    if str(setting) == "auto":
        if home.type == "cuda":
            return home
        if multiplications < GPU_WORTHY or not torch.cuda.is_available():
            return CPU
    device = torch.device("cuda" if str(setting) == "auto" else setting)
    if device.type == "cpu":
        return CPU
    if (device.index or 0) >= torch.cuda.device_count():
        raise FewfireError(f"device is {str(setting)!r}, but torch finds no such GPU. Use 'cpu'.")
    return torch.device("cuda", local_gpu() if device.index is None else device.index)


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large block, without touching it.

    glibc hands freed blocks of a few megabytes back to the system until it has seen a larger one.
    Faulting them in again at every step can take as long as the step's arithmetic.
    """
    torch.empty(30_000_000, dtype=torch.uint8, device=CPU)


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """Shut out the caller's autocast, and explain running out of memory."""
    _keep_freed_memory()
    casting = torch.is_autocast_enabled(device.type)
    try:
        with (
            torch.autocast(device.type, enabled=False) if casting else nullcontext(),
            torch.cuda.device(device) if device.type == "cuda" else nullcontext(),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise FewfireError(
            "The GPU ran out of memory. Reduce batch_size or hidden, take a minibatch solver in "
            "place of 'lbfgs', or use device='cpu'."
        ) from error
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise FewfireError(OUT_OF_MEMORY) from error
        raise
