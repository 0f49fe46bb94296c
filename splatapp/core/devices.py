"""Puts a few numbers on a device."""

from typing import Any

import torch
from torch import Tensor

from splatapp.core.jagged import uploaded


def upload_like(tensor: Tensor, values: Any) -> Tensor:
    """`tensor.new_tensor(values)`, without the wait for the device that a copy from pageable memory makes."""
    return uploaded(torch.tensor(values, dtype=tensor.dtype), tensor.device)
