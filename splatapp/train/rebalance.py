"""Keeps the shards' loads even as growth and pruning make them drift."""

import torch
from torch import Tensor

from splatapp.core.rng import uniform
from splatapp.parallel.balance import rebalancing_plan
from splatapp.parallel.transfer import move_rows
from splatapp.train.state import Training


def loads(degrees: Tensor, view_count: int) -> Tensor:  # [n] -> [n] int64 on the host
    """Work per pass: a Gaussian is culled for every view, and costs about ten times that where it is seen."""
    return view_count + 10 * degrees.cpu().long()


def unite_state(training: Training) -> None:
    """A user's strategy may have added a column on some ranks only, and rows travel with all of theirs."""
    if training.plugins.strategy:
        shard = training.shard
        for shapes in training.group.all_gather(shard.state_shapes()):
            for name in shapes.keys() - shard.columns.keys():
                shard.columns[name] = shard.params.new_zeros(len(shard), *shapes[name], dtype=torch.float32)


def rebalance(training: Training) -> None:
    if training.group.size == 1:
        return
    unite_state(training)
    shard, config = training.shard, training.config
    # A random sample moves, so that every view's rows stay spread over all ranks.
    order = torch.from_numpy(uniform(config.seed, training.counters.step, shard.ids.cpu().numpy())).argsort()
    destinations = rebalancing_plan(training.group, loads(shard.degrees, len(training.plan.train_views)), order)
    if destinations is not None:
        move_rows(training.group, shard.columns, destinations, config.slice_bytes)
