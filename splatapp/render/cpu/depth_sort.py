"""Sorts one tile's pairs front to back. A tile's list fits in cache, and tiles sort in parallel."""

import numpy as np

from splatapp.simd.jit import inlined, subroutine
from splatapp.simd.memory import Pointer, at, stack_block, viewed_as

_DIGITS = 4  # of 8 bits; an even number leaves the result where the input was


@inlined
def _copy_pair(source: Pointer, target: Pointer) -> None:
    target[0], target[1], target[2] = source[0], source[1], source[2]


@subroutine
def sort_pairs(pairs: Pointer, spare: Pointer, count: int, ids: Pointer) -> None:
    """Order `pairs` [count, 3] by depth, then by the persistent id of their rows."""
    tallies = viewed_as(stack_block(256), np.int64)  # [_DIGITS, 256]
    for bucket in range(_DIGITS * 256):
        tallies[bucket] = 0
    for index in range(count):
        for digit in range(_DIGITS):
            tallies[digit * 256 + ((pairs[3 * index] >> (8 * digit)) & 255)] += 1
    for digit in range(_DIGITS):
        cursors, position = at(tallies, digit * 256), 0
        for bucket in range(256):
            position, cursors[bucket] = position + cursors[bucket], position
        for index in range(count):
            bucket = (pairs[3 * index] >> (8 * digit)) & 255
            position = cursors[bucket]
            cursors[bucket] = position + 1
            _copy_pair(at(pairs, 3 * index), at(spare, 3 * position))
        pairs, spare = spare, pairs

    first = 0
    for index in range(1, count + 1):
        if index == count or pairs[3 * index] != pairs[3 * first]:
            if index - first > 1:
                _sort_by_id(at(pairs, 3 * first), spare, index - first, ids)
            first = index


@subroutine
def _sort_by_id(pairs: Pointer, held: Pointer, count: int, ids: Pointer) -> None:
    """Shell sort: most ties are two clones, but a wall that faces the camera can be one long tie."""
    gap = count
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for index in range(gap, count):
            _copy_pair(at(pairs, 3 * index), held)
            place = index
            while place >= gap and ids[pairs[3 * (place - gap) + 1]] > ids[held[1]]:
                _copy_pair(at(pairs, 3 * (place - gap)), at(pairs, 3 * place))
                place -= gap
            _copy_pair(held, at(pairs, 3 * place))
