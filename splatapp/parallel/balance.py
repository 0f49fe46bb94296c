"""Shares items among ranks by the work that they cause."""

import torch
from torch import Tensor

from splatapp.parallel.group import Group

_TOLERATED_IMBALANCE = 1.1


def deal_by_load(loads: Tensor, ranks: int) -> Tensor:  # [N] -> [N] the rank of each
    """Deals the heaviest items first, back and forth across the ranks, which evens out both load and count."""
    turn = torch.arange(len(loads)) % (2 * ranks)
    owners = torch.empty_like(turn)
    owners[loads.argsort(descending=True, stable=True)] = torch.minimum(turn, 2 * ranks - 1 - turn)
    return owners


def rebalancing_plan(group: Group, loads: Tensor, order: Tensor) -> Tensor | None:
    """The rank [n] that each local item should move to, or None on every rank if the loads are even enough.

    Only the surplus moves: overloaded ranks give up items in the given `order`.
    """
    totals = group.all_gather_counts([int(loads.sum())])[:, 0].double()
    if totals.max() <= _TOLERATED_IMBALANCE * totals.mean():
        return None
    surplus, room = (totals - totals.mean()).clamp(min=0), (totals.mean() - totals).clamp(min=0)
    # Lay all surpluses end to end, and all room beside them: an item goes to the rank whose room it lies over.
    midpoints = loads[order].cumsum(0) - loads[order].double() / 2
    takers = torch.searchsorted(room.cumsum(0), surplus[: group.rank].sum() + midpoints)
    destinations = torch.empty_like(order)
    destinations[order] = torch.where(midpoints < surplus[group.rank], takers.clamp(max=group.size - 1), group.rank)
    return destinations
