"""Rows of several images in one flat tensor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from splatapp.core.tensors.indices import index_dtype


@dataclass(frozen=True)
class Offsets:
    """Where each segment starts. Slices and split sizes read the host copy, and kernels the uploaded one."""

    host: Tensor  # [B + 1]
    uploaded: Tensor  # [B + 1]

    @staticmethod
    def from_counts(counts: Sequence[int], device: torch.device) -> "Offsets":
        bounds = [0, *accumulate(counts)]
        # A new tensor each time: torch will not reuse pinned memory until the copy from it has finished.
        # The device is named because a script may have made the GPU torch's default.
        host = torch.tensor(bounds, dtype=index_dtype(bounds[-1]), device="cpu", pin_memory=device.type == "cuda")
        return Offsets(host, host.to(device, non_blocking=True))

    @staticmethod
    def evenly_spaced(length: int, segments: int, device: torch.device) -> "Offsets":
        """Made on the device too, since a CUDA graph that copied from the host would need that memory to last."""
        dtype = index_dtype(length * segments)
        return Offsets(*(torch.arange(segments + 1, dtype=dtype, device=place) * length for place in ("cpu", device)))

    @cached_property
    def counts(self) -> list[int]:
        return [stop - start for start, stop in pairwise(self.host.tolist())]

    @cached_property
    def total(self) -> int:
        return sum(self.counts)


@dataclass(frozen=True)
class Jagged:
    """One segment of `values` per image, with no padding."""

    values: Tensor  # [M, ...]
    offsets: Offsets

    def __post_init__(self) -> None:
        if len(self.values) != self.offsets.total:
            raise ValueError(f"{len(self.values)} rows, but the offsets end at {self.offsets.total}")

    def __len__(self) -> int:
        return len(self.offsets.counts)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.values.split(self.offsets.counts) if len(self) != 1 else [self.values])


def joined(segments: Sequence[Tensor]) -> Tensor:
    """`torch.cat` that does not copy a lone segment."""
    return segments[0] if len(segments) == 1 else torch.cat(list(segments))
