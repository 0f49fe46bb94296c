"""Which views each step trains on. It depends only on the seed and the batch size."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from splatapp.core.rng import shuffled


class Visit(NamedTuple):
    view: int
    repeated: bool  # it has had its turn in this pass, and only evens out the queues


class ViewQueues:
    """The views are dealt into B queues for good, so the rank that hosts a queue needs only its photos."""

    def __init__(self, views: Sequence[int], batch_size: int, seed: int) -> None:
        self._seed = seed
        deck = shuffled(seed, 0, np.array(views)).tolist()
        self.queues: list[list[int]] = [deck[queue::batch_size] for queue in range(batch_size)]
        self.epoch_steps = len(self.queues[0])
        self._borrowed = [deck[queue % len(deck)] for queue in range(batch_size)]  # by an empty queue
        self._orders = lru_cache(maxsize=8)(self._orders_of_pass)  # looking ahead reaches into later passes

    def batch(self, step: int) -> list[Visit]:
        """One view from each queue. Every pass takes each queue in a new order."""
        number, turn = divmod(step, self.epoch_steps)
        return [
            Visit(order[turn % len(order)] if order else borrowed, turn >= len(order))
            for order, borrowed in zip(self._orders(number), self._borrowed, strict=True)
        ]

    def _orders_of_pass(self, number: int) -> list[list[int]]:
        return [shuffled(self._seed, number + 1, np.array(queue, np.int64)).tolist() for queue in self.queues]

    def single_epoch(self) -> list[list[int]]:
        """Batches that hold every view exactly once. Longer queues come first, so item q is of queue q."""
        return [[queue[turn] for queue in self.queues if turn < len(queue)] for turn in range(self.epoch_steps)]

    def hosted_views(self, rank: int, ranks: int) -> list[int]:
        hosted = range(rank, len(self.queues), ranks)
        return sorted({view for queue in hosted for view in self.queues[queue] or [self._borrowed[queue]]})
