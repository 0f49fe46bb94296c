"""Captures work as CUDA graphs."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

from splatapp.render.bounded import Recorder, Replay


class GraphRecorder(Recorder):
    """Its graphs share one pool of memory, which is freed with the last of them. It must not be used after that."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()

    def capture(self, work: Callable[[], Tensor]) -> Replay:
        graph, stream = torch.cuda.CUDAGraph(), _capture_stream(self._device)
        # The pool cannot take over the blocks that earlier steps left cached, and nothing is freed during a capture.
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()
        with torch.cuda.stream(stream):
            # Other threads, such as the viewer's, may use the GPU meanwhile.
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            except BaseException:
                self._abandon(graph)
                raise
            graph.capture_end()

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay

    def is_memory_short(self) -> bool:
        """Densification copies most of the model."""
        return torch.cuda.mem_get_info(self._device)[0] < torch.cuda.memory_reserved(self._device)

    def _abandon(self, graph: torch.cuda.CUDAGraph) -> None:
        """A capture that CUDA refused cannot be ended, which leaves parts of torch believing that it goes on."""
        with suppress(RuntimeError):  # the caller reports the first failure
            graph.capture_end()
            return
        for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):  # by torch's version
            with suppress(AttributeError, RuntimeError):
                getattr(torch._C, name)(torch.cuda.current_device(), self._pool)
        with suppress(RuntimeError):  # only a capture that ends frees the random generator
            trivial = torch.cuda.CUDAGraph()
            trivial.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device=self._device)
            trivial.capture_end()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured. Blocks are reused only within a stream, so all captures use this one."""
    return torch.cuda.Stream(device)
