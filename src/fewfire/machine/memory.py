"""How much memory a job may take, and refusing one that needs more."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from fewfire.errors import FewfireError

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

#: For cgroups 2 and 1: the files of the limit and the use, and the cache that would be given up.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return min([psutil.virtual_memory().available, *_room_in_groups(), *_room_under_slurm()])
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def require_memory(n_bytes: float, device: torch.device, job: str, remedy: str) -> None:
    if n_bytes > 1e8 and n_bytes > (free := free_bytes(device)):
        memory = "memory" if device.type == "cpu" else "GPU memory"
        raise FewfireError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of {memory}, and "
            f"{max(free, 0) / 1e9:,.1f} GB is free. {remedy}"
        )


def _room_in_groups() -> Iterator[int]:
    """Containers and SLURM set their limits on this process's control group, or on one above it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        for group in (Path(name[1:]), *Path(name[1:]).parents) if controller in _FILES else ():
            folder, (limit, used, cache) = GROUPS / controller / group, _FILES[controller]
            try:
                words = (folder / "memory.stat").read_text().split()
                most, now = (int((folder / file).read_text()) for file in (limit, used))
                yield most - now + int(words[words.index(cache) + 1])
            except OSError, ValueError:  # The group is not visible from here, or has no limit.
                continue


def _room_under_slurm() -> Iterator[int]:
    """Where SLURM has no control groups, it kills a job that it sees using more than it asked."""
    node, each, n_cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := node or each * n_cpus:
        yield megabytes * 2**20 - psutil.Process().memory_info().rss
