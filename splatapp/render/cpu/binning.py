"""Lists, for each tile, the splats whose box touches it. A (splat, tile) is called a pair.

A tile is WIDTH strips side by side, each WIDTH pixels wide, so that one vector operation finds what an ellipse covers
in all of them. A strip is a column of rungs. A rung is one wide vector: one line of pixels, or two with AVX-512.
"""

from math import e
from math import log2 as scalar_log2
from typing import NamedTuple

import numpy as np

from splatapp.core.tensors.indices import numpy_index_dtype
from splatapp.render.conventions import CONIC_A, CONIC_B, CONIC_C, DEPTH, MIN_ALPHA, OPACITY, SPLAT2D_WIDTH, X, Y
from splatapp.simd import wide
from splatapp.simd.blocks import point_at_run, read_block, write_block
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel
from splatapp.simd.lanes import WIDTH, Lanes, ceil, exp, floor, log2, maximum, minimum, sqrt, where
from splatapp.simd.memory import at, next_task, viewed_as
from splatapp.simd.threads import run_tasks, task_count, thread_count

TILE_WIDTH, TILE_HEIGHT = WIDTH * WIDTH, 32
RUNG_LINES, RUNGS = wide.GROUPS, TILE_HEIGHT // wide.GROUPS  # a strip's rungs are the bits of a uint32

# A splat is a row of splats2d, rewritten for blending, in one cache line. With (dx, dy) from its centre to a pixel,
#   log2(alpha) = PEAK - CURVE * dx^2 - t^2, where t = STEEPNESS * (dy + SHEAR * dx).
# X, Y, the colour and DEPTH keep their columns. REACH is how far log2(alpha) may fall before the cut-off,
# HALF_WIDTH is the ellipse's, and TIP is the dx of its lowest point. From one rung to the next, alpha's
# ratio is itself multiplied by DECAY. BEND is DECAY - 1, and each is exact where the other would round.
CURVE, SHEAR, STEEPNESS, PEAK = 2, 3, 4, 5
REACH, HALF_WIDTH, TIP, INVERSE_STEEPNESS, BEND, DECAY = 10, 11, 12, 13, 14, 15
SPLAT_WIDTH = 16

HALF_LOG2_E = scalar_log2(e) / 2
_LOG2_MIN_ALPHA = scalar_log2(MIN_ALPHA)
_SLACK = 1e-3  # in log2(alpha): spans err on the wide side, and each pixel is tested anyway


class Bins(NamedTuple):
    splats: np.ndarray  # [m, SPLAT_WIDTH]
    tile_starts: np.ndarray  # [tiles + 1] into `pairs`
    pairs: np.ndarray  # [pairs, 3] by tile: the depth's bits, the row, and the slot for its gradient
    slot_starts: np.ndarray  # [m + 1] a row's slots are consecutive
    schedule: np.ndarray  # [tiles] fullest first, so that no thread starts a long one last


def bin_splats(splats2d: np.ndarray, width: int, height: int) -> Bins:  # [m, SPLAT2D_WIDTH]
    """Each tile's pairs come out in row order, however the rows are divided among threads."""
    across = task_count(width, TILE_WIDTH)
    tiles = across * task_count(height, TILE_HEIGHT)
    per_task = max(1024, task_count(len(splats2d), 4 * thread_count()))
    tasks = task_count(len(splats2d), per_task)
    splats = recycled("splats", (len(splats2d), SPLAT_WIDTH))
    boxes = recycled("boxes", (len(splats2d), 4), np.int32)
    counts = np.zeros((tasks, tiles), np.int64)
    run_tasks(_measure, tasks, per_task, splats2d, width, height, splats, boxes, counts)

    per_tile, per_chunk = counts.sum(0), counts.sum(1)
    tile_starts = np.append(0, per_tile.cumsum())
    total = int(tile_starts[-1])
    dtype = numpy_index_dtype(max(total, len(splats2d)))
    cursors = tile_starts[:-1] + counts.cumsum(0) - counts
    pairs, slot_starts = (recycled("pairs", (total, 3), dtype), recycled("slot starts", (len(splats2d) + 1,), dtype))
    slot_starts[-1] = total
    first_slots = per_chunk.cumsum() - per_chunk
    run_tasks(_deal, tasks, per_task, splats2d, boxes, across, cursors, first_slots, pairs, slot_starts)
    return Bins(splats, tile_starts.astype(dtype), pairs, slot_starts, np.argsort(-per_tile).astype(dtype))


@inlined
def _tile_range(centre: Lanes, half: Lanes, pixels: int, tile: int) -> tuple[Lanes, Lanes]:
    """The tiles that hold a pixel centre within `half` of `centre`. Empty, and in range, for NaN."""
    first, last = maximum(0.0, ceil(centre - half - 0.5)), minimum(pixels - 1, floor(centre + half - 0.5))
    some = first <= last
    return where(some, floor(first * (1 / tile)), 0.0), where(some, floor(last * (1 / tile)) + 1.0, 0.0)


@kernel
def _measure(
    counter: np.ndarray,
    tasks: int,
    per_task: int,
    splats2d: np.ndarray,  # [m, SPLAT2D_WIDTH]
    width: int,
    height: int,
    splats: np.ndarray,  # [m, SPLAT_WIDTH]
    boxes: np.ndarray,  # [m, 4] in tiles: left, right, top, bottom
    counts: np.ndarray,  # [tasks, tiles]
) -> None:
    block, box, places = wide.stack_block(SPLAT_WIDTH), wide.stack_block(4), viewed_as(wide.stack_block(2), np.int64)
    sides, across = viewed_as(box, np.float32), (width + TILE_WIDTH - 1) // TILE_WIDTH
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        stop, tile_counts = min((task + 1) * per_task, len(splats2d)), at(counts, task * counts.shape[1])
        for first in range(task * per_task, stop, wide.WIDTH):
            count = min(wide.WIDTH, stop - first)
            point_at_run(places, first, count, splats2d.shape[1])
            read_block(at(splats2d, 0), places, SPLAT2D_WIDTH, block)
            a, b, c, peak = block[CONIC_A], block[CONIC_B], block[CONIC_C], log2(block[OPACITY])
            shear, steepness = b / c, sqrt(HALF_LOG2_E * c)
            curve = maximum(HALF_LOG2_E * (a - b * shear), 1e-20)
            reach, inverse_steepness = peak + (_SLACK - _LOG2_MIN_ALPHA), 1.0 / steepness
            half_width = sqrt(reach / curve)
            slant = shear * half_width
            half_height = sqrt(reach * inverse_steepness * inverse_steepness + slant * slant)
            block[CURVE], block[SHEAR], block[STEEPNESS], block[PEAK] = curve, shear, steepness, peak
            block[REACH], block[HALF_WIDTH] = reach, half_width
            block[TIP], block[INVERSE_STEEPNESS] = -half_width * (slant / half_height), inverse_steepness
            c *= RUNG_LINES**2
            # exp(-c) - 1, by its series where the subtraction would cancel
            series = c * (c * (0.5 + c * (c * (1 / 24 - c * (1 / 120)) - 1 / 6)) - 1.0)
            block[DECAY] = exp(-c)
            block[BEND] = where(c < 0.125, series, block[DECAY] - 1.0)
            point_at_run(places, first, count, SPLAT_WIDTH)
            write_block(at(splats, 0), places, SPLAT_WIDTH, block)

            box[0], box[1] = _tile_range(block[X], half_width, width, TILE_WIDTH)
            box[2], box[3] = _tile_range(block[Y], half_height, height, TILE_HEIGHT)
            for lane in range(count):
                own = at(boxes, (first + lane) * 4)
                for side in range(4):
                    own[side] = np.int32(sides[side * wide.WIDTH + lane])
                for y in range(own[2], own[3]):
                    for x in range(own[0], own[1]):
                        tile_counts[y * across + x] += 1


@kernel
def _deal(
    counter: np.ndarray,
    tasks: int,
    per_task: int,
    splats2d: np.ndarray,  # [m, SPLAT2D_WIDTH]
    boxes: np.ndarray,  # [m, 4]
    across: int,
    cursors: np.ndarray,  # [tasks, tiles]
    first_slots: np.ndarray,  # [tasks]
    pairs: np.ndarray,  # [pairs, 3]
    slot_starts: np.ndarray,  # [m + 1]
) -> None:
    depth_bits = viewed_as(at(splats2d, DEPTH), np.int32)  # positive floats sort as their bits do
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        slot, cursor = first_slots[task], at(cursors, task * cursors.shape[1])
        for row in range(task * per_task, min((task + 1) * per_task, len(splats2d))):
            slot_starts[row], box = slot, at(boxes, row * 4)
            for y in range(box[2], box[3]):
                for x in range(box[0], box[1]):
                    pair = at(pairs, cursor[y * across + x] * 3)
                    pair[0], pair[1], pair[2] = depth_bits[row * splats2d.shape[1]], row, slot
                    cursor[y * across + x] += 1
                    slot += 1
