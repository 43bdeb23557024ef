"""Where the solvers get their rows: one process's share of a matrix, or a stream."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from fewfire.io.matrices import Array, Matrix, as_tensor, is_on_disk, is_resident

# Data that is not resident is shuffled a window at a time. From disk, a window is nearly two
# thousand runs of adjacent rows, drawn from all over the data. In float32 it is small enough for
# the allocator to reuse, where a larger one would be faulted in afresh each time.
WINDOW_VALUES = 7_000_000
RUN_VALUES = 4_000


class Source(Protocol):
    def sample(self, count: int) -> Tensor:
        """Return ``count`` rows from all over the data, or all if there are fewer."""

    def batches(self, size: int, count: int | None, seed: int, start: int) -> Iterator[Tensor]:
        """Yield batches ``start`` to ``count`` of one shuffled pass, all of ``size`` rows."""


@dataclass
class Rows:
    """The rows ``numbers`` of a matrix, passed through ``prepare`` on ``device`` when asked for."""

    matrix: Matrix
    numbers: range | Array
    device: torch.device
    prepare: Callable[[Tensor], Tensor] = lambda rows: rows

    def __len__(self) -> int:
        return len(self.numbers)

    def subset(self, positions: Array) -> Self:
        return replace(self, numbers=self._numbers_at(positions))

    def staged(self) -> Self:
        """Move the rows to the GPU if they fit there with room to spare."""
        if self.device.type != "cuda" or getattr(self.matrix, "is_cuda", False):
            return self
        first = self._fetch(self.numbers[:1])
        if len(self) * first.nbytes > torch.cuda.mem_get_info(self.device)[0] / 4:
            return self
        matrix = first.new_empty((len(self), first.shape[1]), device=self.device)
        size = max(1, WINDOW_VALUES // first.shape[1])
        for start in range(0, len(self), size):
            matrix[start : start + size] = self._fetch(self.numbers[start : start + size])
        return replace(self, matrix=matrix, numbers=range(len(self)))

    def blocks(self, size: int) -> Iterator[Tensor]:
        """Yield all rows in order. An empty share yields one empty block."""
        for start in range(0, max(len(self), 1), size):
            yield self.prepare(self._fetch(self.numbers[start : start + size]).to(self.device))

    def in_order(self) -> Iterator[Tensor]:
        """Yield all rows in blocks that suit a pass of cheap operations."""
        values = 2**20 if self.device.type == "cpu" else 2**24
        return self.blocks(max(1, values // self.matrix.shape[1]))

    def sample(self, count: int) -> Tensor:
        return next(self.spread(count).blocks(max(count, 1)))

    def spread(self, count: int) -> Self:
        """Return one row from each of ``count`` equal stretches."""
        # Steps of the golden ratio cannot fall in with any period in the rows' order.
        count = min(count, len(self))
        jitter = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1
        edges = np.arange(count + 1) * len(self) // max(count, 1)
        return self.subset(edges[:-1] + (jitter * np.diff(edges)).astype(np.int64))

    def batches(self, size: int, count: int | None, seed: int, start: int) -> Iterator[Tensor]:
        """The last batch is filled up with the pass's first rows, so that none is ragged."""
        assert count is not None
        if not len(self):
            yield from [self.sample(0)] * (count - start)
            return
        for window, order in self._windows(size, count, seed, start):
            for chosen in torch.from_numpy(order).to(self.device).view(-1, size):
                yield self.prepare(window.index_select(0, chosen))

    def _windows(
        self, size: int, count: int, seed: int, start: int
    ) -> Iterator[tuple[Tensor, Array]]:
        """Yield tensors of rows on the device, each with the order in which to use them."""
        n, width = len(self), self.matrix.shape[1]
        run = max(1, min(RUN_VALUES // width, n // 1000)) if is_on_disk(self.matrix) else 1
        runs = np.random.default_rng(seed).permutation(-(-n // run))

        def numbers(first: int, last: int) -> Array:
            places = np.arange(first * size, last * size)
            return self._numbers_at((runs[places // run % len(runs)] * run + places % run) % n)

        if is_resident(self.matrix) and as_tensor(self.matrix).device == self.device:
            yield as_tensor(self.matrix), numbers(start, count)
            return
        length = max(1, WINDOW_VALUES // (size * width))

        def read(first: int) -> tuple[Tensor, Array]:
            wanted = numbers(first, min(first + length, count))
            order = np.random.default_rng([seed, first]).permutation(len(wanted))
            window = self._fetch(np.sort(wanted))
            pinned = window.pin_memory() if self.device.type == "cuda" and window.is_cpu else window
            return pinned, order[max(start - first, 0) * size :]

        for window, order in _read_ahead(read, range(start - start % length, count, length)):
            yield window.to(self.device, non_blocking=self.device.type == "cuda"), order

    def _numbers_at(self, positions: Array) -> Array:
        numbers = self.numbers
        return positions + numbers.start if isinstance(numbers, range) else numbers[positions]

    def _fetch(self, numbers: range | Array) -> Tensor:
        index = slice(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return as_tensor(self.matrix[index])


def _read_ahead(
    read: Callable[[int], tuple[Tensor, Array]], firsts: range
) -> Iterator[tuple[Tensor, Array]]:
    with ThreadPoolExecutor(1) as reader:
        pending = [reader.submit(read, first) for first in firsts[:1]]
        for index in range(len(firsts)):
            ready = pending.pop().result()
            pending += [reader.submit(read, first) for first in firsts[index + 1 : index + 2]]
            yield ready


class Stream:
    """Rows that arrive in chunks of any size; ``chunks()`` starts a pass.

    ``observe`` sees each window before it is used, and returns the function that prepares its rows.
    """

    def __init__(
        self,
        chunks: Callable[[], Iterable[Tensor]],
        device: torch.device,
        observe: Callable[[Rows], Callable[[Tensor], Tensor]],
    ) -> None:
        self.chunks, self.device, self.observe = chunks, device, observe
        self._unread: Iterator[Rows] | None = self._windows()
        self.window = next(self._unread)

    def sample(self, count: int) -> Tensor:
        return self.window.sample(count)

    def batches(self, size: int, count: int | None, seed: int, start: int) -> Iterator[Tensor]:
        unread, self._unread = self._unread, None
        if unread:
            yield from self._shuffled(size, seed)
        for index, window in enumerate(unread or self._windows(), 1):
            self.window = window
            yield from self._shuffled(size, seed + index)

    def _shuffled(self, size: int, seed: int) -> Iterator[Tensor]:
        return self.window.batches(size, -(-len(self.window) // size), seed, 0)

    def _windows(self) -> Iterator[Rows]:
        held: list[Tensor] = []
        n_values = 0
        for chunk in chain(self.chunks(), [None]):
            if chunk is not None:
                # A producer may reuse its buffer for the next chunk.
                held.append(chunk.to(self.device, copy=True))
                n_values += chunk.numel()
            if n_values and (chunk is None or n_values >= WINDOW_VALUES):
                rows, held, n_values = torch.cat(held), [], 0
                window = Rows(rows, range(len(rows)), self.device)
                yield replace(window, prepare=self.observe(window))
