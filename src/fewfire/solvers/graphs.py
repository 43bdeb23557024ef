"""Replaying a training step as a CUDA graph, which removes the cost of launching its kernels."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Generator

from fewfire.network.feeds import Examples

# Libraries allocate their workspaces and compile their kernels in the first calls.
EAGER_CALLS = 2


class Replayed:
    """Calls ``step(rows)``, which must change state only in place and never wait for the GPU."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        self._graph: torch.cuda.CUDAGraph | None = None
        self._n_calls = 0

    def __call__(self, step: Callable[[Examples], None], rows: Examples) -> None:
        self._n_calls += 1
        if self._n_calls <= EAGER_CALLS:
            step(rows)
            return
        if self._graph is None:
            self._rows = rows.map(torch.empty_like)
            self._graph = self._capture(step)
        self._rows.inputs.copy_(rows.inputs)
        if rows.targets is not rows.inputs:
            self._rows.targets.copy_(rows.targets)
        self._graph.replay()

    def _capture(self, step: Callable[[Examples], None]) -> torch.cuda.CUDAGraph:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self.generator.device)
        graph.register_generator_state(self.generator)
        stream.wait_stream(torch.cuda.current_stream(self.generator.device))
        # torch.cuda.graph would also collect garbage and empty the cache, which takes longer
        # than many fits. The thread that reads ahead may pin memory meanwhile.
        with torch.cuda.stream(stream), _without_collection():
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                step(self._rows)
            finally:
                graph.capture_end()
        # Beginning a capture resets the generator's offset on this stream, and a replay sets it.
        torch.cuda.current_stream(self.generator.device).wait_stream(stream)
        return graph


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
