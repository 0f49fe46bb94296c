"""What the engines for NVIDIA GPUs share."""

from dataclasses import replace

import torch

from splatapp.render.engine import Engine
from splatapp.render.scatter import RowIndex, sum_segments_in_torch


class CudaEngine(Engine):
    device_kind = "cuda"
    asynchronous = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def with_own_scatter(self, index: RowIndex) -> RowIndex:
        """`index`, summing the gradients of duplicates with this engine's kernel."""
        return replace(index, summer=sum_segments_in_torch)

    def free_memory(self) -> int | None:
        if self.device.type != "cuda":  # tests run these engines on the CPU
            return None
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached
