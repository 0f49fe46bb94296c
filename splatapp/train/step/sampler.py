"""Which views each step trains on. It depends only on the cameras, the seed and the batch size."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from splatapp.core.camera import Camera
from splatapp.core.tensors.rng import shuffled

_CANDIDATES, _REMEMBERED = 8, 4


class Visit(NamedTuple):
    view: int
    repeated: bool  # it has had its turn in this epoch, and only fills up the epoch's last batch


class ViewSampler:
    """The views are dealt once into a queue for each place in the batch. A rank then loads only its queues' photos."""

    def __init__(self, views: Sequence[int], cameras: Sequence[Camera], batch_size: int, seed: int) -> None:
        """`views` are indices into `cameras`."""
        self._seed, self._positions = seed, {view: cameras[view].position.tolist() for view in views}
        deck = shuffled(seed, 0, np.array(views)).tolist()
        self._queues: list[list[int]] = [deck[queue::batch_size] for queue in range(batch_size)]
        self.epoch_steps = len(self._queues[0])
        self._borrowed = [deck[queue % len(deck)] for queue in range(batch_size)]  # used by a queue that is empty
        self._orders = lru_cache(maxsize=8)(self._orders_in_epoch)  # prefetching reaches into later epochs

    def visits(self, step: int) -> list[Visit]:
        """One view from each queue. Every epoch takes each queue in a new order."""
        epoch, turn = divmod(step, self.epoch_steps)
        return [
            Visit(order[turn % len(order)] if order else borrowed, turn >= len(order))
            for order, borrowed in zip(self._orders(epoch), self._borrowed, strict=True)
        ]

    def _orders_in_epoch(self, epoch: int) -> list[list[int]]:
        orders = (shuffled(self._seed, epoch + 1, np.array(queue, np.int64)).tolist() for queue in self._queues)
        return [self._spread(order) for order in orders]

    def _spread(self, order: list[int]) -> list[int]:
        """Each turn goes to whichever of the next few views is farthest from the last few.

        Like views in a row would pull the Gaussians that they share the same way, which the others then have to undo.
        """
        for turn in range(1, len(order)):
            recent = [self._positions[view] for view in order[max(0, turn - _REMEMBERED) : turn]]
            gaps = [
                min(math.dist(self._positions[view], x) for x in recent) for view in order[turn : turn + _CANDIDATES]
            ]
            farthest = turn + gaps.index(max(gaps))
            order[turn], order[farthest] = order[farthest], order[turn]
        return order

    def single_epoch(self) -> list[list[int]]:
        """Batches that hold every view exactly once. Longer queues come first, so item q is of queue q."""
        return [[queue[turn] for queue in self._queues if turn < len(queue)] for turn in range(self.epoch_steps)]

    def hosted_views(self, rank: int, ranks: int) -> list[int]:
        """The views whose photos `rank` needs."""
        hosted = range(rank, len(self._queues), ranks)
        return sorted({view for queue in hosted for view in self._queues[queue] or [self._borrowed[queue]]})
