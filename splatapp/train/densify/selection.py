"""Choices among the Gaussians of all ranks. Each is a collective, and ties go by id, so sharding changes nothing.

A lone rank chooses on its device, and reads only counts. Sums are of integers, so their order cannot matter there.
"""

import torch
from torch import Tensor

from splatapp.core.densify_stats import EPOCH_VISIBILITY
from splatapp.core.params import LOGIT_OPACITY
from splatapp.core.tensors.devices import uploaded
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import chunked_all_reduce, concatenated, global_positions
from splatapp.train.shard import Shard

_FIXED_POINT = 2**24


def survivors(shard: Shard, wanted: Tensor, group: Group) -> Tensor:  # [n] bool -> [n] bool
    """The `wanted` Gaussians that are finite. If that leaves none, all that are finite, or else all."""
    finite = shard.params.sum(1).isfinite()
    for keep in (wanted & finite, finite):
        if group.total(int(keep.sum())):
            return keep
    return torch.ones_like(finite)


def highest(shard: Shard, scores: Tensor, count: int, group: Group, slice_bytes: int) -> Tensor:  # [n] -> [n] bool
    """The Gaussians with the `count` highest positive scores."""
    if count <= 0:
        return torch.zeros_like(scores, dtype=torch.bool)
    # Positive floats order as their bits do, and integers can be gathered exactly.
    local = scores.float().nan_to_num(0.0).clamp(min=0).view(torch.int32)
    bits, own = concatenated(group, local, slice_bytes)
    # On a GPU, `kthvalue` would give the whole vector to one block of threads.
    cut = bits.topk(min(count, len(bits)), sorted=False).values.min().clamp(min=1)
    chosen, tied = bits[own] > cut, (bits[own] == cut).nonzero()[:, 0]
    places, _ = global_positions(group, shard.ids[tied.to(shard.ids.device)], slice_bytes)
    chosen[tied] = places < count - (bits > cut).sum()
    return chosen.to(scores.device)


def most_visible(shard: Shard, count: int, group: Group, slice_bytes: int) -> Tensor:  # [n] bool
    """The `count` Gaussians with the most blend weight. Opacity decides among those that no view has measured yet."""
    opacities = shard.params[:, LOGIT_OPACITY].double().sigmoid()
    scores = shard.visibilities.maximum(shard.stats[:, EPOCH_VISIBILITY]) + 1e-3 * opacities
    return highest(shard, scores, count, group, slice_bytes)


def times_drawn(shard: Shard, weights: Tensor, uniforms: Tensor, group: Group, slice_bytes: int) -> Tensor:
    """How often [n] each Gaussian is drawn in proportion to `weights` [n], with one draw for each of `uniforms` [k].

    Both are from 0 to 1, and `uniforms` is the same on every rank.
    """
    positions, total = global_positions(group, shard.ids, slice_bytes)
    in_id_order = positions.new_zeros(total)
    in_id_order[positions] = (weights * _FIXED_POINT).long().to(positions.device)
    ends = chunked_all_reduce(group, in_id_order, "sum", slice_bytes).cumsum(0)
    drawn = torch.searchsorted(ends, (uploaded(uniforms, ends.device) * ends[-1]).long(), right=True)
    return drawn.bincount(minlength=total)[positions].to(weights.device)
