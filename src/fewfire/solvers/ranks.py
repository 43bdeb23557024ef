"""The processes that train one model together. A lone process is the case of size 1."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from torch import Tensor

from fewfire.errors import PeerLostError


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


def local_gpu() -> int:
    """Return the number of the GPU that torchrun means for this process."""
    default = torch.cuda.current_device()
    return int(os.environ.get("LOCAL_RANK", default)) % torch.cuda.device_count()


def _start_group() -> None:
    own_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    store, rank, size = next(dist.rendezvous("env://"))
    # torchrun keeps its store across restarts, with the dead processes' addresses still in it.
    attempt = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    backend = "cpu:gloo,cuda:nccl" if own_gpu and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, store=attempt, rank=rank, world_size=size)
    atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)


def _carried(tensor: Tensor) -> Tensor:
    """A group that the user started with NCCL alone cannot carry CPU tensors."""
    return tensor.cuda(local_gpu()) if tensor.is_cpu and dist.get_backend() == "nccl" else tensor


@contextmanager
def _reporting_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerLostError(
            "Another process of this run has stopped, so this one stops too."
        ) from error
