"""What the engines for NVIDIA GPUs share."""

import torch

from splatapp.render.engine import Engine


class CudaEngine(Engine):
    device_kind = "cuda"
    asynchronous = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def free_memory(self) -> int | None:
        if self.device.type != "cuda":  # tests run these engines on the CPU
            return None
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached
