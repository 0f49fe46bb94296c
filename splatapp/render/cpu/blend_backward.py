"""The gradient of compositing, also front to back.

Each pixel keeps its transmittance and the colour still to come, dotted with its gradient. Each pair sums its
moments in registers and writes them to a slot of its own, and the slots are then summed by row. With no atomics
and no per-thread buffers, the result is the same on any number of threads.
"""

import numpy as np

from splatapp.render.conventions import (
    BLUE,
    DEPTH,
    GREEN,
    MAX_ALPHA,
    MIN_TRANSMITTANCE,
    RED,
)
from splatapp.render.cpu.binning import (
    BEND,
    CURVE,
    DECAY,
    RUNG_LINES,
    RUNGS,
    SHEAR,
    SPLAT_WIDTH,
    STEEPNESS,
    TILE_HEIGHT,
    TILE_WIDTH,
)
from splatapp.render.cpu.blend import SavedBlend
from splatapp.render.cpu.slots import SLOT_WIDTH, sum_slots
from splatapp.render.cpu.strips import (
    CENTRE_VECTORS,
    ENTRY_VECTORS,
    GROUP,
    GROUPS_PER_LOOK,
    TILE_VECTORS,
    VISIT_VECTORS,
    alpha_of,
    drop_opaque_rungs,
    enter_strips,
    is_inside,
    next_rung,
    offsets,
    place_tile,
    read_rung,
    tile_corner,
)
from splatapp.render.engine import Economy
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

_STATE_VECTORS = 5 * TILE_VECTORS  # transmittance, what is to come, and the gradient of red, green and blue


def blend_backward(
    saved: SavedBlend,
    grad_color: np.ndarray,
    grad_alpha: np.ndarray | None,
    grad_depth: np.ndarray | None,
    economy: Economy,
) -> np.ndarray:  # [3, H, W], [H, W], [H, W] -> [m, SPLAT2D_WIDTH]
    bins, (_, height, width) = saved.bins, saved.image.shape
    slots = recycled("slots", (len(bins.pairs), SLOT_WIDTH))
    tiles = bins.schedule, bins.tile_starts, saved.tile_stops, bins.pairs, saved.rungs
    depths = (None, None) if grad_depth is None else (saved.depth, grad_depth)
    savings = np.float32(economy.least_transmittance), True if economy.absgrad else None
    run_tasks(
        _blend_backward,
        len(bins.schedule),
        bins.splats,
        *tiles,
        saved.image,
        grad_color,
        grad_alpha,
        *depths,
        *savings,
        slots,
    )
    return sum_slots(bins, slots, width, height)


@inlined
def _pair_backward(
    splat: Pointer,
    rungs: Pointer,
    centres: Block,
    entries: Block,
    state: Block,
    grad_depths: Block,
    grad_depth: np.ndarray | None,
    least: float,
    absgrad: bool | None,
    slot: Pointer,
) -> Block:
    """Returns the `entries` of the next pair."""
    red, green, blue, z = (
        wide.fill(splat[RED]),
        wide.fill(splat[GREEN]),
        wide.fill(splat[BLUE]),
        wide.fill(splat[DEPTH]),
    )
    steepness, decay, bend = wide.fill(splat[STEEPNESS]), wide.fill(splat[DECAY]), wide.fill(splat[BEND])
    slope_per_t, stride = steepness * splat[SHEAR], steepness * RUNG_LINES
    zero = wide.fill(0.0)
    sum_q = sum_qx = sum_qxx = sum_qt = sum_qtx = sum_qtt = absgrad_x = absgrad_y = zero
    grad_red = grad_green = grad_blue = grad_z = weights = zero
    strips = bits(nonzero(load(rungs, 0)))
    while strips:
        strip = lowest_bit(strips)
        strips &= strips - 1
        first, column = lowest_bit(rungs[strip]), at(state, 5 * strip * RUNGS)
        dx, t = offsets(splat, centres, strip, first)
        lifted, change, entries = entries[0], entries[1], at(entries, 2)
        slope_at_ridge = dx * splat[CURVE]
        strip_q = strip_qt = zero
        for rung in range(first, bit_length(rungs[strip])):
            pixels = at(column, 5 * rung)
            alpha, before = alpha_of(lifted), pixels[0]
            lifted, change = next_rung(lifted, change, decay, bend)
            passing = 1.0 - alpha
            after = before * passing
            going_on = after > MIN_TRANSMITTANCE
            weight = where(going_on, alpha * before, 0.0)
            pixels[0] = where(after > least, after, 0.0)
            own = red * pixels[2] + green * pixels[3] + blue * pixels[4]
            if grad_depth is not None:
                own += z * grad_depths[strip * RUNGS + rung]
                grad_z += weight * grad_depths[strip * RUNGS + rung]
            grad_red += weight * pixels[2]
            grad_green += weight * pixels[3]
            grad_blue += weight * pixels[4]
            weights += weight
            to_come = pixels[1] - weight * own
            pixels[1] = to_come
            q = where(going_on & (alpha < MAX_ALPHA), weight * own - to_come * (alpha / passing), 0.0)
            qt = q * t
            strip_q += q
            strip_qt += qt
            sum_qtt += qt * t
            if absgrad is not None:
                absgrad_x += abs(q * slope_at_ridge + qt * slope_per_t)
                absgrad_y += abs(qt)
            t += stride
        sum_q += strip_q
        sum_qx += strip_q * dx
        sum_qxx += strip_q * dx * dx
        sum_qt += strip_qt
        sum_qtx += strip_qt * dx
    wide.store_totals(slot, (
        sum_q, sum_qx, sum_qxx, sum_qt, sum_qtx, sum_qtt, absgrad_x, absgrad_y,
        grad_red, grad_green, grad_blue, grad_z, weights, zero, zero, zero,
    ))  # fmt: skip
    return entries


@kernel
def _blend_backward(
    counter: np.ndarray,
    tasks: int,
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
    least: float,  # the transmittance at which a pixel ends
    absgrad: bool | None,  # None compiles a kernel without it
    slots: np.ndarray,  # [pairs, SLOT_WIDTH]
) -> None:
    _, height, width = image.shape
    state, grad_depths = wide.stack_block(_STATE_VECTORS), wide.stack_block(TILE_VECTORS)
    centres, entries = wide.stack_block(CENTRE_VECTORS), wide.stack_block(ENTRY_VECTORS)
    visits = viewed_as(stack_block(VISIT_VECTORS), np.uint8)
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
                own = at(covered, member * WIDTH)
                entry = _pair_backward(splat, own, centres, entry, state, grad_depths, grad_depth, least, absgrad, slot)
            first, groups = first + count, groups + 1
        for member in range(first, widened(tile_starts[tile + 1])):
            slot = at(slots, pairs[member, 2] * SLOT_WIDTH)
            for column in range(0, SLOT_WIDTH, wide.WIDTH):
                store(slot, column, wide.fill(0.0))
