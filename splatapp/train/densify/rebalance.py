"""Keeps the shards' loads even as densification and pruning make them drift."""

import torch
from torch import Tensor

from splatapp.core.tensors.rng import uniform
from splatapp.parallel.balance import rebalancing_plan
from splatapp.parallel.group import Group
from splatapp.parallel.transfer import move_rows
from splatapp.train.plan import Plan
from splatapp.train.shard import Shard


def loads(view_degrees: Tensor, view_count: int) -> Tensor:  # [n] -> [n] int64 on the host
    """Work per epoch: a Gaussian is culled for every view, and costs about ten times that where it is seen."""
    return view_count + 10 * view_degrees.cpu().long()


def share_state_columns(shard: Shard, group: Group) -> None:
    """A strategy may have added a column on some ranks only. Rows travel with all columns, so all ranks need it."""
    for shapes in group.all_gather(shard.state_shapes()):
        for name in shapes.keys() - shard.columns.keys():
            shard.columns[name] = shard.params.new_zeros(len(shard), *shapes[name], dtype=torch.float32)


def rebalance(shard: Shard, group: Group, plan: Plan, step: int) -> None:
    if group.size == 1:
        return
    share_state_columns(shard, group)
    # A random sample moves, so that every view's splats stay spread over all ranks.
    order = torch.from_numpy(uniform(plan.config.seed, step, shard.ids.cpu().numpy())).argsort()
    destinations = rebalancing_plan(group, loads(shard.view_degrees, len(plan.train_views)), order)
    if destinations is not None:
        move_rows(group, shard.columns, destinations, plan.config.slice_bytes)
