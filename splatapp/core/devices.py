"""Puts a few numbers on a device."""

from typing import Any

import torch
from torch import Tensor


def beside(tensor: Tensor, values: Any) -> Tensor:
    """`tensor.new_tensor(values)`, without the wait for the device that a copy from pageable memory makes."""
    host = torch.tensor(values, dtype=tensor.dtype)
    return host if tensor.is_cpu else host.pin_memory().to(tensor.device, non_blocking=True)
