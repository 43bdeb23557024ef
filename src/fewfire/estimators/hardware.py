"""Where a job runs, and whether it fits there."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import psutil
import torch

from fewfire.errors import FewfireError
from fewfire.io.matrices import Matrix
from fewfire.solvers.ranks import local_gpu

CPU = torch.device("cpu")

#: Multiplications below which the CPU has finished before a GPU would have started.
GPU_WORTHY = 2e10

MAX_WEIGHTS = 4_000_000_000


def choose_device(setting: Any, matrix: Matrix, multiplications: float) -> torch.device:
    if str(setting) == "auto":
        if getattr(matrix, "is_cuda", False):
            return torch.device(matrix.device)
        if multiplications < GPU_WORTHY or not torch.cuda.is_available():
            return CPU
    device = torch.device("cuda" if str(setting) == "auto" else setting)
    if device.type == "cpu":
        return CPU
    if (device.index or 0) >= torch.cuda.device_count():
        raise FewfireError(f"device is {str(setting)!r}, but torch finds no such GPU. Use 'cpu'.")
    return torch.device("cuda", local_gpu() if device.index is None else device.index)


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def require_memory(n_bytes: float, device: torch.device, job: str, remedy: str) -> None:
    if n_bytes > 1e8 and n_bytes > free_bytes(device):
        memory = "memory" if device.type == "cpu" else "GPU memory"
        raise FewfireError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of {memory}, and "
            f"{free_bytes(device) / 1e9:,.1f} GB is free. {remedy}"
        )


def require_room_for_weights(n_weights: int, n_bytes: int, device: torch.device) -> None:
    """Refuse a network that cannot be trained here, before any time is spent on it."""
    job, needed = f"A network of {n_weights:,} weights", 9 * n_weights * n_bytes
    if n_weights > MAX_WEIGHTS:
        raise FewfireError(
            f"{job} is past the limit of {MAX_WEIGHTS:,}, and would need about "
            f"{needed / 1e9:,.0f} GB of memory. Reduce hidden."
        )
    require_memory(needed, device, job, "Reduce hidden.")


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large block, without touching it.

    glibc hands freed blocks of a few megabytes back to the system until it has seen a larger one.
    Faulting them in again at every step can take as long as the step's arithmetic.
    """
    torch.empty(30_000_000, dtype=torch.uint8, device=CPU)


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """Shut out the caller's autocast, and explain a GPU's running out of memory."""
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
