"""Replaying a training step as a CUDA graph, which removes the cost of launching its kernels."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Generator, Tensor

from fewfire.machine.ranks import Ranks
from fewfire.network.feeds import Examples

# Libraries allocate their workspaces and compile their kernels in the first calls.
EAGER_CALLS = 2


class Replayed:
    """Calls ``step(rows)``, which must change state only in place and never wait for the GPU.

    With several processes the step is a graph for each stretch between exchanges. These stay
    outside, so that any back end will do, and the loss of a process is still noticed.
    """

    def __init__(self, generator: Generator, ranks: Ranks) -> None:
        self.generator, self.ranks = generator, ranks
        self._graphs: list[torch.cuda.CUDAGraph] = []
        #: What is added up over the processes after each graph but the last.
        self._exchanged: list[Tensor] = []
        self._n_calls, self._is_capturing = 0, False

    def __call__(self, step: Callable[[Examples], None], rows: Examples) -> None:
        self._n_calls += 1
        if self._n_calls <= EAGER_CALLS:
            step(rows)
            return
        if not self._graphs:
            self._rows = rows.map(torch.empty_like)
            self._capture(step)
        self._rows.inputs.copy_(rows.inputs)
        if rows.targets is not rows.inputs:
            self._rows.targets.copy_(rows.targets)
        self._graphs[0].replay()
        for tensor, graph in zip(self._exchanged, self._graphs[1:], strict=True):
            self.ranks.add_up(tensor)
            graph.replay()

    def total(self, tensors: list[Tensor]) -> list[Tensor]:
        """The step must use this in place of `Ranks.total`."""
        return self.ranks.total(tensors, self._interrupt if self._is_capturing else None)

    def _interrupt(self, tensor: Tensor) -> None:
        self._graphs[-1].capture_end()
        self._exchanged.append(tensor)
        self._begin()

    def _begin(self) -> None:
        """The thread that reads ahead may pin memory meanwhile."""
        graph, pool = torch.cuda.CUDAGraph(), self._graphs[0].pool() if self._graphs else None
        graph.register_generator_state(self.generator)
        graph.capture_begin(pool, capture_error_mode="thread_local")
        self._graphs.append(graph)

    def _capture(self, step: Callable[[Examples], None]) -> None:
        stream = torch.cuda.Stream(self.generator.device)
        stream.wait_stream(torch.cuda.current_stream(self.generator.device))
        # torch.cuda.graph would also collect garbage and empty the cache, which takes longer
        # than many fits.
        with torch.cuda.stream(stream), _without_collection():
            self._begin()
            self._is_capturing = True
            try:
                step(self._rows)
            finally:
                self._is_capturing = False
                self._graphs[-1].capture_end()
        # Beginning a capture resets the generator's offset on this stream, and a replay sets it.
        torch.cuda.current_stream(self.generator.device).wait_stream(stream)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Collecting an earlier graph in the middle of a capture would spoil it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
