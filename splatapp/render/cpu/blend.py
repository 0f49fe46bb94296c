"""Front-to-back compositing: splats in the outer loop, and only the rungs that each covers in the inner one."""

from typing import NamedTuple

import numpy as np

from splatapp.render.conventions import BLUE, DEPTH, GREEN, MIN_TRANSMITTANCE, RED
from splatapp.render.cpu.binning import (
    BEND,
    DECAY,
    RUNG_LINES,
    RUNGS,
    SPLAT_WIDTH,
    TILE_HEIGHT,
    TILE_WIDTH,
    Bins,
    bin_splats,
)
from splatapp.render.cpu.depth_sort import sort_pairs
from splatapp.render.cpu.strips import (
    CENTRE_VECTORS,
    ENTRY_VECTORS,
    GROUP,
    GROUPS_PER_LOOK,
    TILE_VECTORS,
    VISIT_VECTORS,
    alpha_of,
    covered_rungs,
    drop_opaque_rungs,
    enter_strips,
    is_inside,
    next_rung,
    place_tile,
    tile_corner,
    write_rung,
)
from splatapp.simd import wide
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel
from splatapp.simd.lanes import WIDTH, bits, nonzero, where
from splatapp.simd.memory import (
    Block,
    Pointer,
    at,
    bit_length,
    load,
    lowest_bit,
    next_task,
    prefetch,
    stack_block,
    store,
    viewed_as,
    widened,
)
from splatapp.simd.threads import run_tasks

_STATE_VECTORS = 4 * TILE_VECTORS  # transmittance, negated once a pixel has ended, then red, green and blue


class SavedBlend(NamedTuple):
    bins: Bins  # with each tile's pairs sorted
    rungs: np.ndarray  # [pairs, WIDTH] uint32: the rungs that each pair was blended into
    tile_stops: np.ndarray  # [tiles] the pair at which the tile was opaque
    image: np.ndarray  # [4, H, W] colour and alpha
    depth: np.ndarray | None  # [H, W]


def blend(
    splats2d: np.ndarray, ids: np.ndarray, width: int, height: int, background: np.ndarray, with_depth: bool
) -> SavedBlend:
    bins = bin_splats(splats2d, width, height)
    rungs = recycled("rungs", (len(bins.pairs), WIDTH), np.uint32)
    tile_stops = np.empty_like(bins.schedule)
    image = recycled("image", (4, height, width))
    depth = recycled("depth", (height, width)) if with_depth else None
    # The sort's second buffer is done with before a tile's rungs are written, and is smaller.
    spare = rungs.view(bins.pairs.dtype)
    inputs = bins.splats, ids, bins.schedule, bins.tile_starts, bins.pairs, spare, background
    run_tasks(_blend, len(bins.schedule), *inputs, rungs, tile_stops, image, depth)
    return SavedBlend(bins, rungs, tile_stops, image, depth)


@inlined
def _blend_strip(
    splat: Pointer, rungs: int, entry: Block, column: Block, depths: Block, depth: np.ndarray | None
) -> None:
    red, green, blue, z = (
        wide.fill(splat[RED]),
        wide.fill(splat[GREEN]),
        wide.fill(splat[BLUE]),
        wide.fill(splat[DEPTH]),
    )
    lifted, change, decay, bend = entry[0], entry[1], wide.fill(splat[DECAY]), wide.fill(splat[BEND])
    for rung in range(lowest_bit(rungs), bit_length(rungs)):
        pixels = at(column, 4 * rung)
        alpha, before = alpha_of(lifted), pixels[0]
        lifted, change = next_rung(lifted, change, decay, bend)
        after = before * (1.0 - alpha)
        going_on = after > MIN_TRANSMITTANCE
        weight = where(going_on, alpha * before, 0.0)
        pixels[0] = where(going_on, after, -abs(before))
        pixels[1] += weight * red
        pixels[2] += weight * green
        pixels[3] += weight * blue
        if depth is not None:
            depths[rung] += weight * z


@kernel
def _blend(
    counter: np.ndarray,
    tasks: int,
    splats: np.ndarray,  # [m, SPLAT_WIDTH]
    ids: np.ndarray,  # [m]
    schedule: np.ndarray,  # [tiles]
    tile_starts: np.ndarray,  # [tiles + 1]
    pairs: np.ndarray,  # [pairs, 3]
    spare: np.ndarray,  # [pairs, 4 or more]
    background: np.ndarray,  # [3]
    rungs: np.ndarray,  # [pairs, WIDTH]
    tile_stops: np.ndarray,  # [tiles]
    image: np.ndarray,  # [4, H, W]
    depth: np.ndarray | None,  # [H, W]
) -> None:
    _, height, width = image.shape
    state, depths = wide.stack_block(_STATE_VECTORS), wide.stack_block(TILE_VECTORS)
    open_rungs, rows = viewed_as(stack_block(1), np.uint32), at(pairs, 1)
    centres, entries = wide.stack_block(CENTRE_VECTORS), wide.stack_block(ENTRY_VECTORS)
    visits = viewed_as(stack_block(VISIT_VECTORS), np.uint8)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        tile = widened(schedule[task])
        left, top = tile_corner(tile, width)
        pair, stop = widened(tile_starts[tile]), widened(tile_starts[tile + 1])
        sort_pairs(at(pairs, 3 * pair), at(spare, pair * spare.shape[1]), stop - pair, at(ids, 0))

        rung_count = (min(TILE_HEIGHT, height - top) + RUNG_LINES - 1) // RUNG_LINES
        for strip in range(WIDTH):
            open_rungs[strip] = (1 << rung_count) - 1
            for rung in range(rung_count):
                pixels = at(state, 4 * (strip * RUNGS + rung))
                pixels[0] = where(is_inside(left + strip * WIDTH, top + rung * RUNG_LINES, width, height), 1.0, 0.0)
                pixels[1] = pixels[2] = pixels[3] = depths[strip * RUNGS + rung] = wide.fill(0.0)

        place_tile(left, top, centres)
        groups = 0
        while pair < stop:
            if groups % GROUPS_PER_LOOK == 0:
                drop_opaque_rungs(state, 4, open_rungs)
            still_open = load(open_rungs, 0)
            if not bits(nonzero(still_open)):
                break
            group_stop, groups = min(pair + GROUP, stop), groups + 1
            for member in range(pair, group_stop):
                prefetch(splats, rows[3 * min(member + GROUP, stop - 1)] * SPLAT_WIDTH)
                splat = at(splats, rows[3 * member] * SPLAT_WIDTH)
                store(rungs, member * WIDTH, covered_rungs(splat, left, top) & still_open)
            own_rows, covered = at(rows, 3 * pair), at(rungs, pair * WIDTH)
            for number in range(enter_strips(splats, own_rows, covered, group_stop - pair, centres, visits, entries)):
                visit = widened(visits[number])
                splat, first = at(splats, own_rows[3 * (visit >> 3)] * SPLAT_WIDTH), (visit & 7) * RUNGS
                entry, column = at(entries, 2 * number), at(state, 4 * first)
                _blend_strip(splat, covered[visit], entry, column, at(depths, first), depth)
            pair = group_stop
        tile_stops[tile] = pair

        for rung in range(rung_count):
            y = top + rung * RUNG_LINES
            for x in range(left, min(left + TILE_WIDTH, width), WIDTH):
                vector = (x - left) // WIDTH * RUNGS + rung
                clear = abs(state[4 * vector])
                for channel in range(3):
                    color = state[4 * vector + 1 + channel] + clear * background[channel]
                    write_rung(at(image, channel * height * width), x, y, width, height, color)
                write_rung(at(image, 3 * height * width), x, y, width, height, 1.0 - clear)
                if depth is not None:
                    write_rung(at(depth, 0), x, y, width, height, depths[vector])
