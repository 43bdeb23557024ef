"""The processes that train one model together. A lone process is the case of size 1."""

import atexit
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from fewfire.errors import FewfireError, PeerLostError


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> Self:
        """Join the other processes if torchrun, or the user's own process group, has any."""
        if not dist.is_available():
            return cls()
        if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            _start_group()
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls()

    @property
    def leads(self) -> bool:
        """Whether this is the process that prints and writes."""
        return self.rank == 0

    def share(self, count: int) -> range:
        """Return this process's part of ``count`` items; the leader's is never the smaller."""
        return range(-(-count * self.rank // self.size), -(-count * (self.rank + 1) // self.size))

    def total(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return the sums over all processes of tensors of one type, in one exchange."""
        if self.size == 1:
            return tensors
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        carried = _carried(flat)
        with _reporting_loss():
            dist.all_reduce(carried)
        parts = carried.to(flat.device).split([tensor.numel() for tensor in tensors])
        return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def count(self, number: int) -> int:
        return number if self.size == 1 else int(self.total([torch.tensor(int(number))])[0])

    def from_leader(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        carried = _carried(tensor.contiguous())
        with _reporting_loss():
            dist.broadcast(carried, 0)
        return carried.to(tensor.device)

    def gather(self, tensor: Tensor) -> list[Tensor]:
        """Return every process's tensor; all have the same shape."""
        stacked = tensor.new_zeros(self.size, *tensor.shape)
        stacked[self.rank] = tensor
        return list(self.total([stacked])[0])

    def require_agreement(self, description: str, what: str) -> None:
        """Raise an error unless every process has the same description."""
        marks = self.gather(torch.tensor(zlib.crc32(description.encode())))
        if any(mark != marks[0] for mark in marks):
            raise FewfireError(f"The processes found different {what}. Give each the whole table.")


def local_gpu() -> int:
    """Return the number of the GPU that torchrun means for this process."""
    default = torch.cuda.current_device()
    return int(os.environ.get("LOCAL_RANK", default)) % torch.cuda.device_count()


def _start_group() -> None:
    own_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    store, rank, size = next(dist.rendezvous("env://"))
    attempt = dist.PrefixStore(f"fewfire/{agreed_attempt(store, rank, size)}", store)
    backend = "cpu:gloo,cuda:nccl" if own_gpu and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, store=attempt, rank=rank, world_size=size)
    atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)


def agreed_attempt(store: Any, rank: int, size: int) -> int:
    """Return a number that these processes share, and that no earlier ones had.

    torchrun keeps its store across restarts, with the dead processes' addresses still in it, and
    each machine counts restarts for itself. So the others take a fresh ticket, which the leader
    answers with a fresh number; whatever the dead left behind is never read.
    """
    if rank:
        attempt = int(store.get(f"fewfire/ticket/{store.add('fewfire/tickets', 1)}"))
        store.add(f"fewfire/{attempt}/present", 1)
        return attempt
    attempt, n_answered = store.add("fewfire/attempts", 1), 0
    deadline = time.monotonic() + store.timeout.total_seconds()
    while store.add(f"fewfire/{attempt}/present", 0) < size - 1:
        if time.monotonic() > deadline:
            raise PeerLostError("The other processes of this run never started.")
        while n_answered < store.add("fewfire/tickets", 0):
            n_answered += 1
            store.set(f"fewfire/ticket/{n_answered}", str(attempt))
        time.sleep(0.01)
    return attempt


def _carried(tensor: Tensor) -> Tensor:
    """A group that the user started may have NCCL alone, whatever `get_backend` calls it."""
    needs_gpu = tensor.is_cpu and "cpu:" not in dist.get_backend_config()
    return tensor.cuda(local_gpu()) if needs_gpu else tensor


@contextmanager
def _reporting_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLostError(
            "Another process of this run has stopped, so this one stops too."
        ) from error
