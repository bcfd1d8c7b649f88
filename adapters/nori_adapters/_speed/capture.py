"""A tape as one CUDA graph. No other part of the fast path needs a GPU to run."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from nori_adapters._common.runtime import generator_lock
from nori_adapters._speed.tape import Tape, Tensors


class Capturer:
    """One model's graphs share a stream and a pool of memory: they never run at once, and results are copied out.

    The model's device must be the current one.
    """

    def __init__(self) -> None:
        self.pool_bytes = 0
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._first: torch.cuda.CUDAGraph | None = None  # a pool can be used only while a graph of its own lives

    def capture(self, tape: Tape, inputs: Tensors) -> Callable[[], Tensor]:
        """A function that runs the tape on whatever `inputs` then hold."""
        with generator_lock:  # no other model of this process runs, draws or waits for the device meanwhile
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                tape.run(inputs)  # cuBLAS and cuDNN set themselves up for a stream, which a capture forbids
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # a capture cannot take back cached memory
            before = torch.cuda.memory_reserved()
            try:
                graph, result = self._captured(lambda: tape.run(inputs), self._first and self._first.pool())
            except Exception:
                # Older torch leaves its generator unusable after a failed capture, until one succeeds.
                with suppress(Exception):
                    self._captured(lambda: torch.zeros(1, device="cuda"), None)
                raise
            self.pool_bytes += max(0, torch.cuda.memory_reserved() - before)
        self._first = self._first or graph

        def replay() -> Tensor:
            graph.replay()  # it draws from the generator's present seed, as the operators would
            return result

        return replay

    def _captured(self, work: Callable[[], Tensor], pool: Any) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """Not `torch.cuda.graph`, which stays on its own stream when a capture fails."""
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing an old graph would spoil this one
        # As torch.compile's graphs do. cuBLAS's scratch memory is then the pool's, and nothing else can free it.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            with torch.cuda.stream(self._stream):
                graph.capture_begin(pool, capture_error_mode="thread_local")  # other threads may go on uploading
                try:
                    return graph, work()
                finally:
                    graph.capture_end()
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if collects:
                gc.enable()
