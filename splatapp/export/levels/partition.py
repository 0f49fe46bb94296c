"""A k-d tree that cuts space into cells. It is fitted to a sample, and every level of detail shares it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Node:
    cells: range  # those under it
    height: int = 0  # 0 for a cell
    axis: int = 0
    middle: float = 0.0
    children: tuple["Node", ...] = ()

    def sorted_into_cells(
        self, points: np.ndarray, rows: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:  # [N, 3], [n]
        """Each cell that any of the `rows` lie in, with those rows."""
        if len(rows) and not self.children:
            yield self.cells[0], rows
        elif len(rows):
            below = points[rows, self.axis] < self.middle
            for child, side in zip(self.children, (below, ~below), strict=True):
                yield from child.sorted_into_cells(points, rows[side])

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def partition(points: np.ndarray, most: float) -> Node:  # [N, 3]
    """Halves the widest side until a cell has at most `most` of the points, or they cannot be parted."""
    numbers = itertools.count()

    def node(part: np.ndarray) -> Node:
        axis = int(part.std(0).argmax())
        middle = float(np.median(part[:, axis]))
        below = part[:, axis] < middle
        if len(part) <= most or not below.any():
            return Node(range(number := next(numbers), number + 1))
        low, high = node(part[below]), node(part[~below])
        return Node(
            range(low.cells.start, high.cells.stop), 1 + max(low.height, high.height), axis, middle, (low, high)
        )

    return node(points)
