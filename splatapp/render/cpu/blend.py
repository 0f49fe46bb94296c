"""Front-to-back compositing: splats in the outer loop, and only the rungs that each covers in the inner one."""

from typing import NamedTuple

import numpy as np

from splatapp.render.conventions import BLUE, DEPTH, GREEN, MIN_TRANSMITTANCE, NORMAL, PLANAR_WIDTH, RED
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
from splatapp.render.engine import Channel
from splatapp.simd import wide
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel
from splatapp.simd.lanes import WIDTH, Lanes, bits, nonzero, where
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
from splatapp.simd.threads import run_tasks, task_count

_STATE_VECTORS = 4 * TILE_VECTORS  # transmittance, negated once a pixel has ended, then red, green and blue
SURFACE_PLANES = 5
SURFACE_VECTORS = SURFACE_PLANES * TILE_VECTORS


class SavedBlend(NamedTuple):
    bins: Bins  # with each tile's pairs sorted
    rungs: np.ndarray  # [pairs, WIDTH] uint32: the rungs that each pair was blended into
    tile_stops: np.ndarray  # [tiles] the pair at which the tile was opaque
    image: np.ndarray  # [4, H, W] colour and alpha
    depth: np.ndarray | None  # [H, W]
    surface: np.ndarray | None  # [SURFACE_PLANES, H, W]
    medians: np.ndarray | None  # [H, W] the place among its tile's pairs of the splat that makes it half opaque, or -1
    splats2d: np.ndarray


def blend(
    splats2d: np.ndarray, ids: np.ndarray, width: int, height: int, background: np.ndarray, channels: Channel
) -> SavedBlend:
    bins = bin_splats(splats2d, width, height)
    rungs = recycled("rungs", (len(bins.pairs), WIDTH), np.uint32)
    tile_stops = np.empty_like(bins.schedule)
    image = recycled("image", (4, height, width))
    depth = recycled("depth", (height, width)) if channels & (Channel.DEPTH | Channel.SURFACE) else None
    surface = recycled("surface", (SURFACE_PLANES, height, width)) if Channel.SURFACE in channels else None
    assert surface is None or splats2d.shape[1] == PLANAR_WIDTH
    medians = recycled("medians", (height, width)) if Channel.MEDIAN in channels else None
    # The sort's second buffer is done with before a tile's rungs are written, and is smaller.
    spare = rungs.view(bins.pairs.dtype)
    inputs = splats2d, bins.splats, ids, bins.schedule, bins.tile_starts, bins.pairs, spare, background
    run_tasks(_blend, len(bins.schedule), *inputs, rungs, tile_stops, image, depth, surface, medians)
    return SavedBlend(bins, rungs, tile_stops, image, depth, surface, medians, splats2d)


def median_rows(splats2d: np.ndarray, ids: np.ndarray, width: int, height: int) -> np.ndarray:  # [H, W]
    saved = blend(splats2d, ids, width, height, np.zeros(3, np.float32), Channel.MEDIAN)
    assert saved.medians is not None
    starts = saved.bins.tile_starts[:-1].reshape(task_count(height, TILE_HEIGHT), -1)
    starts = starts.repeat(TILE_HEIGHT, 0)[:height].repeat(TILE_WIDTH, 1)[:, :width]
    rows = np.append(saved.bins.pairs[:, 1], -1).astype(starts.dtype)
    return rows[np.where(saved.medians < 0, -1, starts + saved.medians.astype(starts.dtype))]


@inlined
def plane_of(splat: Pointer, splats2d: np.ndarray, row: int) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """What a splat adds to the surface's planes."""
    plane = at(splats2d, row * PLANAR_WIDTH + NORMAL)
    x, y, z, distance = wide.fill(plane[0]), wide.fill(plane[1]), wide.fill(plane[2]), wide.fill(plane[3])
    return x, y, z, distance, wide.fill(np.float32(1) / splat[DEPTH])


@inlined
def _blend_strip(
    splat: Pointer,
    source: tuple[np.ndarray, int, int],  # the splats2d, its row there, and its place in the tile
    rungs: int,
    entry: Block,
    sums: tuple[Block, Block, Block, Block],  # the strip's state, depths, planes and medians
    depth: np.ndarray | None,
    surface: np.ndarray | None,
    medians: np.ndarray | None,
) -> None:
    column, depths, planes, places = sums
    if surface is not None:
        plane = plane_of(splat, source[0], source[1])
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
        if surface is not None:
            own = at(planes, SURFACE_PLANES * rung)
            own[0], own[1], own[2] = own[0] + weight * plane[0], own[1] + weight * plane[1], own[2] + weight * plane[2]
            own[3], own[4] = own[3] + weight * plane[3], own[4] + weight * plane[4]
        if medians is not None:
            places[rung] = where((before > 0.5) & (after <= 0.5), source[2], places[rung])


@kernel
def _blend(
    counter: np.ndarray,
    tasks: int,
    splats2d: np.ndarray,  # [m, PLANAR_WIDTH] if there is a surface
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
    surface: np.ndarray | None,  # [SURFACE_PLANES, H, W]
    medians: np.ndarray | None,  # [H, W]
) -> None:
    _, height, width = image.shape
    state, depths = wide.stack_block(_STATE_VECTORS), wide.stack_block(TILE_VECTORS)
    planes, places = wide.stack_block(SURFACE_VECTORS), wide.stack_block(TILE_VECTORS)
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
        if surface is not None:
            for vector in range(SURFACE_VECTORS):
                planes[vector] = wide.fill(0.0)
        if medians is not None:
            for vector in range(TILE_VECTORS):
                places[vector] = wide.fill(-1.0)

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
                row, first = widened(own_rows[3 * (visit >> 3)]), (visit & 7) * RUNGS
                splat, source = at(splats, row * SPLAT_WIDTH), (splats2d, row, pair + (visit >> 3) - tile_starts[tile])
                sums = at(state, 4 * first), at(depths, first), at(planes, SURFACE_PLANES * first), at(places, first)
                _blend_strip(splat, source, covered[visit], at(entries, 2 * number), sums, depth, surface, medians)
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
                if surface is not None:
                    for channel in range(SURFACE_PLANES):
                        total = planes[SURFACE_PLANES * vector + channel]
                        write_rung(at(surface, channel * height * width), x, y, width, height, total)
                if medians is not None:
                    write_rung(at(medians, 0), x, y, width, height, places[vector])
