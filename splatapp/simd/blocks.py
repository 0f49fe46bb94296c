"""Moves between tables, which keep one item to a row, and blocks, which keep one item to a lane."""

import numpy as np

from splatapp.simd.jit import inlined, subroutine
from splatapp.simd.lanes import WIDTH, Lanes
from splatapp.simd.memory import Block, Pointer, at, load, store, transposed, widened

_LANE_NUMBERS = np.arange(WIDTH, dtype=np.float32)


@inlined
def lane_numbers() -> Lanes:
    return load(_LANE_NUMBERS, 0)


@inlined
def point_at_run(starts: Pointer, first: int, count: int, stride: int) -> None:
    """Aim the lanes at `count` consecutive rows. Spare lanes repeat the last, so they need no masking."""
    for lane in range(WIDTH):
        starts[lane] = (first + min(lane, count - 1)) * stride


@inlined
def point_at_rows(starts: Pointer, rows: Pointer, count: int, stride: int) -> None:
    for lane in range(WIDTH):
        starts[lane] = widened(rows[min(lane, count - 1)]) * stride


@subroutine
def read_block(table: Pointer, starts: Pointer, columns: int, block: Block) -> None:
    """Lane i of `block[c]` becomes `table[starts[i] + c]`. Needs at least WIDTH columns."""
    for step in range(0, columns, WIDTH):
        first = min(step, columns - WIDTH)
        source = at(table, first)
        vectors = transposed((
            load(source, starts[0]), load(source, starts[1]), load(source, starts[2]),
            load(source, starts[3]), load(source, starts[4]), load(source, starts[5]),
            load(source, starts[6]), load(source, starts[7]),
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
        store(target, starts[0], rows[0])
        store(target, starts[1], rows[1])
        store(target, starts[2], rows[2])
        store(target, starts[3], rows[3])
        store(target, starts[4], rows[4])
        store(target, starts[5], rows[5])
        store(target, starts[6], rows[6])
        store(target, starts[7], rows[7])
