"""Moves between tables, which keep one item to a row, and blocks, which keep one item to a wide lane."""

import numpy as np

from splatapp.simd import wide
from splatapp.simd.jit import inlined, subroutine
from splatapp.simd.lanes import WIDTH, Lanes
from splatapp.simd.memory import Block, Pointer, at, load, transposed, widened

_LANE_NUMBERS = np.arange(WIDTH, dtype=np.float32)


@inlined
def lane_numbers() -> Lanes:
    return load(_LANE_NUMBERS, 0)


@inlined
def point_at_run(starts: Pointer, first: int, count: int, stride: int) -> None:
    """Aim the lanes at `count` consecutive rows. Spare lanes repeat the last, so they need no masking."""
    for lane in range(wide.WIDTH):
        starts[lane] = (first + min(lane, count - 1)) * stride


@inlined
def point_at_rows(starts: Pointer, rows: Pointer, count: int, stride: int) -> None:
    for lane in range(wide.WIDTH):
        starts[lane] = widened(rows[min(lane, count - 1)]) * stride


@inlined
def _row(table: Pointer, starts: Pointer, lane: int) -> Lanes:
    return wide.load_groups(table, starts[lane], starts[lane + wide.WIDTH - WIDTH])


@inlined
def _set_row(table: Pointer, starts: Pointer, lane: int, value: Lanes) -> None:
    wide.store_groups(table, starts[lane], starts[lane + wide.WIDTH - WIDTH], value)


@subroutine
def read_block(table: Pointer, starts: Pointer, columns: int, block: Block) -> None:
    """Lane i of `block[c]` becomes `table[starts[i] + c]`. Needs at least WIDTH columns."""
    for step in range(0, columns, WIDTH):
        first = min(step, columns - WIDTH)
        source = at(table, first)
        vectors = transposed((
            _row(source, starts, 0), _row(source, starts, 1), _row(source, starts, 2), _row(source, starts, 3),
            _row(source, starts, 4), _row(source, starts, 5), _row(source, starts, 6), _row(source, starts, 7),
        ))  # fmt: skip
        to = at(block, first)
        to[0], to[1], to[2], to[3], to[4], to[5], to[6], to[7] = vectors


@subroutine
def write_block(table: Pointer, starts: Pointer, columns: int, block: Block) -> None:
    """The inverse of `read_block`."""
    for step in range(0, columns, WIDTH):
        first = min(step, columns - WIDTH)
        of, target = at(block, first), at(table, first)
        rows = transposed((of[0], of[1], of[2], of[3], of[4], of[5], of[6], of[7]))
        _set_row(target, starts, 0, rows[0])
        _set_row(target, starts, 1, rows[1])
        _set_row(target, starts, 2, rows[2])
        _set_row(target, starts, 3, rows[3])
        _set_row(target, starts, 4, rows[4])
        _set_row(target, starts, 5, rows[5])
        _set_row(target, starts, 6, rows[6])
        _set_row(target, starts, 7, rows[7])
