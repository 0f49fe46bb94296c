"""The vector that a step sums over all ranks. Its layout is known to this file alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splatapp.core.tensors.devices import upload_like
from splatapp.train.control.flags import StepFlags

# The checksum is the sum of grad_splats2d, which is finite only if every gradient is.
_LOSS, _CHECKSUM, _RANKS_OUT_OF_MEMORY, _CLOCK_SHARE = range(4)
_FLAGS = slice(_CLOCK_SHARE + 1, _CLOCK_SHARE + 1 + len(StepFlags._fields))
_GRAD_CORRECTIONS = slice(_FLAGS.stop, None)


@dataclass(frozen=True)
class StepStatus:
    """How a step went. It stays on the device, so that a GPU can act on it without waiting for the host."""

    packed: Tensor  # [K]

    @property
    def had_memory(self) -> Tensor:  # [] bool
        return self.packed[_RANKS_OUT_OF_MEMORY] == 0

    @property
    def is_usable(self) -> Tensor:  # [] bool
        """Whether every rank computed its gradients, and they are finite."""
        return (self.packed[_LOSS] + self.packed[_CHECKSUM]).isfinite() & self.had_memory


class StepResult(NamedTuple):
    """A step's status once it has reached the host. It is the same on every rank."""

    step: int  # steps done, with this one
    loss: float  # NaN if the step changed nothing
    out_of_memory: bool
    flags: StepFlags  # those that any rank raised
    clock_share: float  # rank 0's `Limit.next_share`
    grad_corrections: np.ndarray  # [B, corrections.width]


def pack(
    *,
    loss: Tensor,  # []
    checksum: Tensor,  # []
    out_of_memory: bool,
    clock_share: float,
    flags: StepFlags,
    grad_corrections: Tensor,  # [B, corrections.width]
) -> Tensor:  # [K]
    """This rank's part of the sum."""
    from_host = upload_like(loss, [out_of_memory, clock_share, *flags])
    return torch.cat([loss[None], checksum[None], from_host, grad_corrections.flatten()])


def unpack(step: int, batch_size: int, values: list[float]) -> StepResult:
    out_of_memory = values[_RANKS_OUT_OF_MEMORY] > 0
    is_usable = math.isfinite(values[_LOSS] + values[_CHECKSUM]) and not out_of_memory
    return StepResult(
        step=step,
        loss=values[_LOSS] if is_usable else math.nan,
        out_of_memory=out_of_memory,
        flags=StepFlags(*map(bool, values[_FLAGS])),
        clock_share=values[_CLOCK_SHARE],
        grad_corrections=np.reshape(values[_GRAD_CORRECTIONS], (batch_size, -1)),
    )
