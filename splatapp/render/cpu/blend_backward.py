"""The gradient of compositing, also front to back.

Each pixel keeps its transmittance and the colour still to come, dotted with its gradient. Each pair sums its
moments in registers and writes them to a slot of its own, and the slots are then summed by row. With no atomics
and no per-thread buffers, the result is the same on any number of threads.
"""

import numpy as np

from splatapp.render.cpu.binning import (
    RUNG_LINES,
    RUNGS,
    SPLAT_WIDTH,
    TILE_HEIGHT,
    TILE_WIDTH,
)
from splatapp.render.cpu.blend import SURFACE_PLANES, SURFACE_VECTORS, SavedBlend
from splatapp.render.cpu.pair_backward import pair_backward
from splatapp.render.cpu.slots import SLOT_WIDTH, sum_slots
from splatapp.render.cpu.strips import (
    CENTRE_VECTORS,
    ENTRY_VECTORS,
    GROUP,
    GROUPS_PER_LOOK,
    TILE_VECTORS,
    VISIT_VECTORS,
    drop_opaque_rungs,
    enter_strips,
    is_inside,
    place_tile,
    read_rung,
    tile_corner,
)
from splatapp.render.engine import Economy
from splatapp.simd import wide
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import kernel
from splatapp.simd.lanes import WIDTH, bits, nonzero, where
from splatapp.simd.memory import (
    at,
    load,
    next_task,
    prefetch,
    stack_block,
    store,
    viewed_as,
    widened,
)
from splatapp.simd.threads import run_tasks

_STATE_VECTORS = 5 * TILE_VECTORS  # transmittance, what is to come, and the gradient of red, green and blue


def blend_backward(
    saved: SavedBlend,
    grad_color: np.ndarray,  # [3, H, W]
    grad_alpha: np.ndarray | None,  # [H, W]
    grad_depth: np.ndarray | None,  # [H, W]
    grad_surface: np.ndarray | None,  # [SURFACE_PLANES, H, W]
    economy: Economy,
) -> np.ndarray:  # as wide as the splats2d
    bins, (_, height, width) = saved.bins, saved.image.shape
    slots = recycled("slots", (len(bins.pairs), SLOT_WIDTH))
    grad_distances = None if grad_surface is None else recycled("distance slots", (len(bins.pairs),))
    tiles = bins.schedule, bins.tile_starts, saved.tile_stops, bins.pairs, saved.rungs
    depths = (None, None) if grad_depth is None else (saved.depth, grad_depth)
    surfaces = (None, None) if grad_surface is None else (saved.surface, grad_surface)
    savings = np.float32(economy.least_transmittance), True if economy.absgrad else None
    planes = saved.image, grad_color, grad_alpha, *depths, *surfaces
    run_tasks(
        _blend_backward,
        len(bins.schedule),
        saved.splats2d,
        bins.splats,
        *tiles,
        *planes,
        *savings,
        slots,
        grad_distances,
    )
    return sum_slots(bins, slots, grad_distances, (width, height), saved.splats2d.shape[1])


@kernel
def _blend_backward(
    counter: np.ndarray,
    tasks: int,
    splats2d: np.ndarray,  # [m, PLANAR_WIDTH] if there is a surface
    splats: np.ndarray,  # [m, SPLAT_WIDTH]
    schedule: np.ndarray,  # [tiles]
    tile_starts: np.ndarray,  # [tiles + 1]
    tile_stops: np.ndarray,  # [tiles]
    pairs: np.ndarray,  # [pairs, 3]
    rungs: np.ndarray,  # [pairs, WIDTH]
    image: np.ndarray,  # [4, H, W]
    grad_color: np.ndarray,  # [3, H, W]
    grad_alpha: np.ndarray | None,  # [H, W]
    depth: np.ndarray | None,  # [H, W]
    grad_depth: np.ndarray | None,  # [H, W]
    surface: np.ndarray | None,  # [SURFACE_PLANES, H, W]
    grad_surface: np.ndarray | None,
    least: float,  # the transmittance at which a pixel ends
    absgrad: bool | None,  # None compiles a kernel without it
    slots: np.ndarray,  # [pairs, SLOT_WIDTH]
    grad_distances: np.ndarray | None,  # [pairs] the one sum that a slot has no room for
) -> None:
    _, height, width = image.shape
    state, grad_depths = wide.stack_block(_STATE_VECTORS), wide.stack_block(TILE_VECTORS)
    centres, entries = wide.stack_block(CENTRE_VECTORS), wide.stack_block(ENTRY_VECTORS)
    visits, grad_planes = viewed_as(stack_block(VISIT_VECTORS), np.uint8), wide.stack_block(SURFACE_VECTORS)
    open_rungs, covered = viewed_as(stack_block(1), np.uint32), viewed_as(stack_block(GROUP), np.uint32)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        tile = widened(schedule[task])
        left, top = tile_corner(tile, width)
        for y in range(top, min(top + TILE_HEIGHT, height), RUNG_LINES):
            for x in range(left, min(left + TILE_WIDTH, width), WIDTH):
                vector = (x - left) // WIDTH * RUNGS + (y - top) // RUNG_LINES
                pixels, to_come = at(state, 5 * vector), wide.fill(0.0)
                for channel in range(3):
                    plane = channel * height * width
                    pixels[2 + channel] = read_rung(at(grad_color, plane), x, y, width, height)
                    to_come += pixels[2 + channel] * read_rung(at(image, plane), x, y, width, height)
                if grad_alpha is not None:
                    clear = 1.0 - read_rung(at(image, 3 * height * width), x, y, width, height)
                    to_come -= clear * read_rung(at(grad_alpha, 0), x, y, width, height)
                if grad_depth is not None:
                    grad_depths[vector] = read_rung(at(grad_depth, 0), x, y, width, height)
                    to_come += grad_depths[vector] * read_rung(at(depth, 0), x, y, width, height)
                if grad_surface is not None:
                    for channel in range(SURFACE_PLANES):
                        plane, own = channel * height * width, at(grad_planes, SURFACE_PLANES * vector + channel)
                        own[0] = read_rung(at(grad_surface, plane), x, y, width, height)
                        to_come += own[0] * read_rung(at(surface, plane), x, y, width, height)
                pixels[0], pixels[1] = where(is_inside(x, y, width, height), 1.0, 0.0), to_come

        place_tile(left, top, centres)
        for strip in range(WIDTH):
            rung_count = (min(TILE_HEIGHT, height - top) + RUNG_LINES - 1) // RUNG_LINES
            open_rungs[strip] = (1 << rung_count) - 1 if left + strip * WIDTH < width else 0
        first, stop, groups = widened(tile_starts[tile]), widened(tile_stops[tile]), 0
        while first < stop:
            if groups % GROUPS_PER_LOOK == 0:
                drop_opaque_rungs(state, 5, open_rungs)
            if not bits(nonzero(load(open_rungs, 0))):
                break
            count, entry = min(GROUP, stop - first), entries
            for member in range(count):
                store(covered, member * WIDTH, load(rungs, (first + member) * WIDTH) & load(open_rungs, 0))
            enter_strips(splats, at(pairs, 3 * first + 1), covered, count, centres, visits, entries)
            for member in range(count):
                pair, ahead = at(pairs, 3 * (first + member)), at(pairs, 3 * min(first + member + GROUP, stop - 1))
                prefetch(splats, ahead[1] * SPLAT_WIDTH)
                prefetch(slots, ahead[2] * SLOT_WIDTH)
                splat, slot = at(splats, pair[1] * SPLAT_WIDTH), at(slots, pair[2] * SLOT_WIDTH)
                source, blocks = (splats2d, widened(pair[1])), (centres, state, grad_depths, grad_planes)
                entry, grad_distance = pair_backward(
                    splat,
                    source,
                    at(covered, member * WIDTH),
                    entry,
                    blocks,
                    grad_depth,
                    grad_surface,
                    least,
                    absgrad,
                    slot,
                )
                if grad_distances is not None:
                    grad_distances[pair[2]] = grad_distance
            first, groups = first + count, groups + 1
        for member in range(first, widened(tile_starts[tile + 1])):
            slot = at(slots, pairs[member, 2] * SLOT_WIDTH)
            for column in range(0, SLOT_WIDTH, wide.WIDTH):
                store(slot, column, wide.fill(0.0))
            if grad_distances is not None:
                grad_distances[pairs[member, 2]] = 0
