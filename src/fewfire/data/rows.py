"""Where the solvers get their inputs and targets: one process's share of a matrix, or a stream."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewfire.errors import FewfireError
from fewfire.io.matrices import Array, Matrix, as_tensor, is_on_disk, is_resident
from fewfire.machine.hardware import CPU
from fewfire.machine.ranks import Ranks
from fewfire.network.feeds import Examples

# Data that is not resident is shuffled a window at a time. From disk, a window is nearly two
# thousand runs of adjacent rows, drawn from all over the data. In float32 it is small enough for
# the allocator to reuse, where a larger one would be faulted in afresh each time.
WINDOW_VALUES = 7_000_000
RUN_VALUES = 4_000


#: Rows of each matrix, and the order in which to use them.
Window = tuple[list[Tensor], Array | Tensor]


@dataclass
class Rows:
    """The rows ``numbers`` of matrices, passed through ``prepare`` on ``device`` when asked for."""

    #: The inputs, and then the targets if they are not the inputs.
    matrices: list[Matrix]
    numbers: range | Array
    device: torch.device
    prepare: Callable[..., Examples] = lambda *parts: Examples(parts[0], parts[-1])

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def width(self) -> int:
        return sum(int(matrix.shape[1]) for matrix in self.matrices)

    def subset(self, positions: Array) -> Self:
        return replace(self, numbers=self._numbers_at(positions))

    def staged(self) -> Self:
        """Move the rows to the GPU if they fit there with room to spare."""
        if self.device.type != "cuda" or self._is_at_hand:
            return self
        first = self._fetch(self.numbers[:1])
        n_bytes = len(self) * sum(part.nbytes for part in first)
        if n_bytes > torch.cuda.mem_get_info(self.device)[0] / 4:
            return self
        staged = [part.new_empty((len(self), part.shape[1]), device=self.device) for part in first]
        size = max(1, WINDOW_VALUES // self.width)
        for start in range(0, len(self), size):
            parts = self._fetch(self.numbers[start : start + size])
            for matrix, part in zip(staged, parts, strict=True):
                pinned = part.pin_memory() if part.is_cpu else part
                matrix[start : start + size].copy_(pinned, non_blocking=True)
        return replace(self, matrices=staged, numbers=range(len(self)))

    def blocks(self, size: int) -> Iterator[Examples]:
        """Yield all rows in order. An empty share yields one empty block."""
        for start in range(0, max(len(self), 1), size):
            parts = self._fetch(self.numbers[start : start + size])
            yield self.prepare(*(part.to(self.device) for part in parts))

    def in_order(self) -> Iterator[Examples]:
        """Yield all rows in blocks that suit a pass of cheap operations."""
        values = 2**20 if self.device.type == "cpu" else 2**24
        return self.blocks(max(1, values // self.width))

    def sample(self, count: int) -> Examples:
        """Return ``count`` rows from all over the data, or all if there are fewer."""
        return next(self.spread(count).blocks(max(count, 1)))

    def spread(self, count: int) -> Self:
        """Return one row from each of ``count`` equal stretches."""
        # Steps of the golden ratio cannot fall in with any period in the rows' order.
        count = min(count, len(self))
        jitter = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1
        edges = np.arange(count + 1) * len(self) // max(count, 1)
        return self.subset(edges[:-1] + (jitter * np.diff(edges)).astype(np.int64))

    def batches(self, size: int, count: int | None, seed: int, start: int) -> Iterator[Examples]:
        """Yield batches ``start`` to ``count`` of a shuffled pass; its first rows fill the last."""
        assert count is not None
        if not len(self):
            yield from [self.sample(0)] * (count - start)
            return
        for window, order in self._windows(size, count, seed, start):
            for chosen in as_tensor(order).to(self.device).view(-1, size):
                yield self.prepare(*(part.index_select(0, chosen) for part in window))

    def _windows(self, size: int, count: int, seed: int, start: int) -> Iterator[Window]:
        n, width = len(self), self.width
        if self._is_at_hand and self.device.type == "cuda":  # NumPy would keep it waiting.
            generator = torch.Generator(self.device).manual_seed(seed)
            shuffled = torch.randperm(n, generator=generator, device=self.device)
            places = torch.arange(start * size, count * size, device=self.device) % n
            yield self.matrices, self._numbers_at(shuffled[places])
            return
        run = max(1, min(RUN_VALUES // width, n // 1000)) if is_on_disk(self.matrices[0]) else 1
        runs = np.random.default_rng(seed).permutation(-(-n // run))

        def numbers(first: int, last: int) -> Array:
            places = np.arange(first * size, last * size)
            return self._numbers_at((runs[places // run % len(runs)] * run + places % run) % n)

        if self._is_at_hand:
            yield list(map(as_tensor, self.matrices)), numbers(start, count)
            return
        length, on_gpu = max(1, WINDOW_VALUES // (size * width)), self.device.type == "cuda"

        def read(first: int) -> Window:
            wanted = numbers(first, min(first + length, count))
            order = np.random.default_rng([seed, first]).permutation(len(wanted))
            window = self._fetch(np.sort(wanted))
            pinned = [part.pin_memory() if on_gpu and part.is_cpu else part for part in window]
            return pinned, order[max(start - first, 0) * size :]

        for window, order in _read_ahead(read, range(start - start % length, count, length)):
            yield [part.to(self.device, non_blocking=on_gpu) for part in window], order

    @property
    def _is_at_hand(self) -> bool:
        return all(is_resident(m) and as_tensor(m).device == self.device for m in self.matrices)

    def _numbers_at(self, positions: Any) -> Any:
        if isinstance(numbers := self.numbers, range):
            return positions + numbers.start
        table = as_tensor(numbers).to(positions) if isinstance(positions, Tensor) else numbers
        return table[positions]

    def _fetch(self, numbers: range | Array) -> list[Tensor]:
        index = slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return [as_tensor(matrix[index]) for matrix in self.matrices]


def own_rows(matrices: list[Matrix], ranks: Ranks, device: torch.device = CPU) -> Rows:
    """Processes that were given the same matrix split it; otherwise each has its own share."""
    rows = Rows(matrices, range(matrices[0].shape[0]), device)
    if ranks.size > 1:
        sample = rows.sample(256).inputs
        marks = ranks.gather(torch.tensor([len(rows), rows.width, checksum([sample])]))
        if any(mark[1] != marks[0][1] for mark in marks):
            raise FewfireError("The processes were given data with different numbers of columns.")
        if all(torch.equal(mark, marks[0]) for mark in marks):
            return replace(rows, numbers=ranks.share(len(rows)))
    return rows


def checksum(tensors: Iterable[Tensor]) -> int:
    total = 0
    for part in tensors:
        total = zlib.crc32(part.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, total)
    return total


def _read_ahead(read: Callable[[int], Window], firsts: range) -> Iterator[Window]:
    with ThreadPoolExecutor(1) as reader:
        pending = [reader.submit(read, first) for first in firsts[:1]]
        for index in range(len(firsts)):
            ready = pending.pop().result()
            pending += [reader.submit(read, first) for first in firsts[index + 1 : index + 2]]
            yield ready


class Stream:
    """Rows that can be shuffled only a window at a time; ``windows()`` starts a pass."""

    def __init__(self, windows: Callable[[], Iterator[Rows]]) -> None:
        self.windows = windows
        self._unread: Iterator[Rows] | None = windows()
        self.window = next(self._unread)

    def sample(self, count: int) -> Examples:
        return self.window.sample(count)

    def batches(self, size: int, count: int | None, seed: int, start: int) -> Iterator[Examples]:
        unread, self._unread = self._unread, None
        for index, window in enumerate(chain([self.window], unread) if unread else self.windows()):
            self.window = window
            yield from window.batches(size, -(-len(window) // size), seed + index, 0)


def gathered(chunks: Iterable[list[Tensor]]) -> Iterator[list[Tensor]]:
    """Join chunks of any size into windows. Each is rows, and then any targets."""
    held: list[list[Tensor]] = []
    n_values = 0
    for chunk in chunks:
        held.append([it.clone() for it in chunk])  # A producer may reuse its buffer for the next.
        n_values += chunk[0].numel()
        if n_values >= WINDOW_VALUES:
            window, held, n_values = list(map(torch.cat, zip(*held, strict=True))), [], 0
            yield window
    if held:
        yield list(map(torch.cat, zip(*held, strict=True)))


Source = Rows | Stream
