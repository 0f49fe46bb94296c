"""The vector that a step sums over all ranks. Its layout is known to this file alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splatapp.render.bounded import Capacity
from splatapp.train.control.flags import StepFlags

# The checksum is the sum of grad_splats2d, which is finite only if every gradient is.
_LOSS, _CHECKSUM, _OVERFLOWED, _SPLATS, _PAIRS, _RANKS_OUT_OF_MEMORY, _CLOCK_SHARE = range(7)
_FLAGS = slice(_CLOCK_SHARE + 1, _CLOCK_SHARE + 1 + len(StepFlags._fields))
_GRAD_CORRECTIONS = slice(_FLAGS.stop, None)


@dataclass(frozen=True)
class StepStatus:
    """How a step went. It stays on the device, so that a GPU can act on it without waiting for the host."""

    packed: Tensor  # [K]

    @property
    def had_room(self) -> Tensor:  # [] bool
        """False if a rank ran out of memory or a buffer overflowed. The step will then be taken again."""
        return self.packed[_RANKS_OUT_OF_MEMORY] + self.packed[_OVERFLOWED] == 0

    @property
    def is_usable(self) -> Tensor:  # [] bool
        """Whether every rank computed its gradients, and they are finite."""
        return (self.packed[_LOSS] + self.packed[_CHECKSUM]).isfinite() & self.had_room


class StepResult(NamedTuple):
    """A step's status once it has reached the host. It is the same on every rank."""

    step: int  # steps done, with this one
    loss: float  # NaN if the step changed nothing
    out_of_memory: bool
    flags: StepFlags  # those that any rank raised
    clock_share: float  # rank 0's `Limit.next_share`
    grad_corrections: np.ndarray  # [B, corrections.width]
    overflowed: bool  # only the runner sees such a result
    needed: Capacity  # rounded to float32; zeros unless the buffers were bounded


def host_part(out_of_memory: bool, clock_share: float, flags: StepFlags) -> list[float]:
    return [float(x) for x in (out_of_memory, clock_share, *flags)]


def pack(
    loss: Tensor,  # []
    checksum: Tensor,  # []
    usage: Tensor | None,  # [3] from `Buffers.usage`
    from_host: Tensor,  # `host_part`, on the device
    grad_corrections: Tensor,  # [B, corrections.width]
) -> Tensor:  # [K]
    """This rank's part of the sum."""
    usage = loss.new_zeros(3) if usage is None else usage.to(loss.dtype)
    return torch.cat([loss[None], checksum[None], usage, from_host, grad_corrections.flatten()])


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
        overflowed=values[_OVERFLOWED] > 0,
        needed=Capacity(int(values[_SPLATS]), int(values[_PAIRS])),
    )
