"""Copies from the host to a device that do not wait for the device."""

from typing import Any

import torch
from torch import Tensor


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor` on `device`, without waiting: a copy from pageable memory may wait for the GPU's queue to drain."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def upload_like(tensor: Tensor, values: Any) -> Tensor:
    """`tensor.new_tensor(values)`, without waiting for the device."""
    return uploaded(torch.tensor(values, dtype=tensor.dtype), tensor.device)
