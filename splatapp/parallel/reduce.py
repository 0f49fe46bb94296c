"""Vectors with an entry for every item of all ranks, and reductions of them."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from splatapp.parallel.group import Group, Reduction


def vector_device(group: Group) -> torch.device:
    """Where such vectors live. Those of several ranks may be too long for a device, but a lone rank's are not."""
    return group.device if group.size == 1 else torch.device("cpu")


def chunked_all_reduce(group: Group, vector: Tensor, reduction: Reduction, slice_bytes: int) -> Tensor:
    """The sum or maximum of every rank's `vector`, which is on the `vector_device`, as long as the longest of them.

    It crosses the device through one buffer of at most `slice_bytes`. Sums must be of integers, whose order of
    addition cannot matter, so the result is that of a single all-reduce to the bit.
    """
    if reduction == "sum" and vector.is_floating_point():
        raise TypeError("keep sums in integers or fixed point")
    if group.size == 1:
        return vector
    length = int(group.all_gather_counts([len(vector)]).max())
    lowest = float("-inf") if vector.is_floating_point() else torch.iinfo(vector.dtype).min
    result = vector.new_full((length,), 0 if reduction == "sum" else lowest)
    result[: len(vector)] = vector
    step = max(1, slice_bytes // vector.element_size())
    buffer = torch.empty(min(step, length), dtype=vector.dtype, device=group.device)
    for start in range(0, length, step):
        piece = result[start : start + step]
        piece.copy_(group.all_reduce(buffer[: len(piece)].copy_(piece), reduction))
    return result


def concatenated(group: Group, vector: Tensor, slice_bytes: int) -> tuple[Tensor, slice]:
    """All ranks' integer vectors joined on the `vector_device`, and the slice that holds this rank's."""
    start = int(group.all_gather_counts([len(vector)])[: group.rank].sum())
    shifted = torch.nn.functional.pad(vector.to(vector_device(group)), (start, 0))
    return chunked_all_reduce(group, shifted, "sum", slice_bytes), slice(start, start + len(vector))


def global_positions(group: Group, ids: Tensor, slice_bytes: int) -> tuple[Tensor, int]:
    """Where each of `ids` [n] stands among the sorted ids of all ranks, on the `vector_device`, and their count."""
    everyone, own = concatenated(group, ids, slice_bytes)
    positions = torch.empty_like(everyone, dtype=torch.int64)
    positions[everyone.argsort()] = torch.arange(len(everyone), device=everyone.device)
    return positions[own], len(everyone)


def shared_arrays(
    group: Group, own: Mapping[int, np.ndarray], shapes: Mapping[int, tuple[int, ...]], slice_bytes: int
) -> dict[int, np.ndarray]:
    """Gives every rank all the arrays that `shapes` lists. Each holds integers from 0 up, and is some rank's `own`."""
    if group.size == 1:
        return dict(own)
    sizes = [math.prod(shape) for shape in shapes.values()]
    flat = torch.zeros(sum(sizes), dtype=torch.int32)
    for key, part in zip(shapes, flat.split(sizes), strict=True):
        if key in own:
            part.copy_(torch.from_numpy(own[key].ravel()))
    parts = chunked_all_reduce(group, flat, "max", slice_bytes).split(sizes)
    return {key: part.numpy().reshape(shape) for (key, shape), part in zip(shapes.items(), parts, strict=True)}
