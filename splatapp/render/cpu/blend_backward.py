"""The gradient of compositing, also front to back.

Each pixel keeps its transmittance and the colour still to come, dotted with its gradient. Each pair sums its
moments in registers and writes them to a slot of its own, and the slots are then summed by row. With no atomics
and no per-thread buffers, the result is the same on any number of threads.
"""

import numpy as np

from splatapp.render.conventions import (
    ABSGRAD,
    BLUE,
    CONIC_A,
    CONIC_B,
    CONIC_C,
    DEPTH,
    GREEN,
    MAX_ALPHA,
    MIN_TRANSMITTANCE,
    OPACITY,
    RED,
    SPLAT2D_WIDTH,
    WEIGHT,
    X,
    Y,
)
from splatapp.render.cpu.binning import (
    BEND,
    CURVE,
    HALF_LOG2_E,
    INVERSE_STEEPNESS,
    PEAK,
    SHEAR,
    SPLAT_WIDTH,
    STEEPNESS,
    TILE_HEIGHT,
    TILE_WIDTH,
)
from splatapp.render.cpu.blend import SavedBlend
from splatapp.render.cpu.strips import TILE_VECTORS, alpha_of, enter_strip, next_line, read_pixels, tile_corner
from splatapp.simd.blocks import lane_numbers, point_at_run, read_block, write_block
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel
from splatapp.simd.lanes import WIDTH, bits, exp, fill, nonzero, sqrt, where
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
    totals,
    viewed_as,
    widened,
)
from splatapp.simd.threads import run_tasks, task_count

# A slot's first half holds sums over pixels of q, the gradient of ln(alpha), times 1, dx, dx^2, t, t dx and t^2,
# then the absolute gradients of x and y. Its second half holds the gradients of colour and depth, and the weight.
_SLOT_WIDTH = 2 * WIDTH
_STATE_VECTORS = 5 * TILE_VECTORS  # transmittance, what is to come, and the gradient of red, green and blue
_ROWS_PER_TASK = 4096
_LOOKAHEAD = 8  # pairs
_LN_2 = 0.5 / HALF_LOG2_E


def blend_backward(
    saved: SavedBlend, grad_color: np.ndarray, grad_alpha: np.ndarray | None, grad_depth: np.ndarray | None
) -> np.ndarray:  # [3, H, W], [H, W], [H, W] -> [m, SPLAT2D_WIDTH]
    bins, (_, height, width) = saved.bins, saved.image.shape
    slots = recycled("slots", (len(bins.pairs), _SLOT_WIDTH))
    tiles = bins.schedule, bins.tile_starts, saved.tile_stops, bins.pairs, saved.lines
    depths = (None, None) if grad_depth is None else (saved.depth, grad_depth)
    run_tasks(
        _blend_backward, len(bins.schedule), bins.splats, *tiles, saved.image, grad_color, grad_alpha, *depths, slots
    )
    result = recycled("splats2d gradients", (len(bins.splats), SPLAT2D_WIDTH))
    tasks = task_count(len(result), _ROWS_PER_TASK)
    run_tasks(_sum_slots, tasks, bins.splats, bins.slot_starts, slots, width, height, result)
    return result


@inlined
def _pair_backward(
    splat: Pointer,
    lines: Pointer,
    left: int,
    top: int,
    state: Block,
    grad_depths: Block,
    grad_depth: np.ndarray | None,
    slot: Pointer,
) -> None:
    red, green, blue, z = fill(splat[RED]), fill(splat[GREEN]), fill(splat[BLUE]), fill(splat[DEPTH])
    steepness, bend = fill(splat[STEEPNESS]), fill(splat[BEND])
    slope_per_t = steepness * splat[SHEAR]
    zero = fill(0.0)
    sum_q = sum_qx = sum_qxx = sum_qt = sum_qtx = sum_qtt = absgrad_x = absgrad_y = zero
    grad_red = grad_green = grad_blue = grad_z = weights = zero
    strips = bits(nonzero(load(lines, 0)))
    while strips:
        strip = lowest_bit(strips)
        strips &= strips - 1
        first, column = lowest_bit(lines[strip]), at(state, 5 * strip * TILE_HEIGHT)
        dx, t, lifted, change = enter_strip(splat, left + strip * WIDTH, top + first)
        slope_at_ridge = dx * splat[CURVE]
        strip_q = strip_qt = zero
        for line in range(first, bit_length(lines[strip])):
            pixels = at(column, 5 * line)
            alpha, before = alpha_of(lifted), pixels[0]
            lifted, change = next_line(lifted, change, bend)
            passing = 1.0 - alpha
            after = before * passing
            going_on = after > MIN_TRANSMITTANCE
            weight = where(going_on, alpha * before, 0.0)
            pixels[0] = where(going_on, after, 0.0)
            own = red * pixels[2] + green * pixels[3] + blue * pixels[4]
            if grad_depth is not None:
                own += z * grad_depths[strip * TILE_HEIGHT + line]
                grad_z += weight * grad_depths[strip * TILE_HEIGHT + line]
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
            absgrad_x += abs(q * slope_at_ridge + qt * slope_per_t)
            absgrad_y += abs(qt)
            t += steepness
        sum_q += strip_q
        sum_qx += strip_q * dx
        sum_qxx += strip_q * dx * dx
        sum_qt += strip_qt
        sum_qtx += strip_qt * dx
    store(slot, 0, totals((sum_q, sum_qx, sum_qxx, sum_qt, sum_qtx, sum_qtt, absgrad_x, absgrad_y)))
    store(slot, WIDTH, totals((grad_red, grad_green, grad_blue, grad_z, weights, zero, zero, zero)))


@kernel
def _blend_backward(
    counter: np.ndarray,
    tasks: int,
    splats: np.ndarray,  # [m, SPLAT_WIDTH]
    schedule: np.ndarray,  # [tiles]
    tile_starts: np.ndarray,  # [tiles + 1]
    tile_stops: np.ndarray,  # [tiles]
    pairs: np.ndarray,  # [pairs, 3]
    lines: np.ndarray,  # [pairs, WIDTH]
    image: np.ndarray,  # [4, H, W]
    grad_color: np.ndarray,  # [3, H, W]
    grad_alpha: np.ndarray | None,  # [H, W]
    depth: np.ndarray | None,  # [H, W]
    grad_depth: np.ndarray | None,  # [H, W]
    slots: np.ndarray,  # [pairs, _SLOT_WIDTH]
) -> None:
    _, height, width = image.shape
    state, grad_depths = stack_block(_STATE_VECTORS), stack_block(TILE_VECTORS)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        tile = widened(schedule[task])
        left, top = tile_corner(tile, width)
        for line in range(min(TILE_HEIGHT, height - top)):
            start = (top + line) * width
            for x in range(left, min(left + TILE_WIDTH, width), WIDTH):
                vector = (x - left) // WIDTH * TILE_HEIGHT + line
                pixels, to_come = at(state, 5 * vector), fill(0.0)
                for channel in range(3):
                    plane = channel * height * width + start
                    pixels[2 + channel] = read_pixels(at(grad_color, plane), x, width)
                    to_come += pixels[2 + channel] * read_pixels(at(image, plane), x, width)
                if grad_alpha is not None:
                    clear = 1.0 - read_pixels(at(image, 3 * height * width + start), x, width)
                    to_come -= clear * read_pixels(at(grad_alpha, start), x, width)
                if grad_depth is not None:
                    grad_depths[vector] = read_pixels(at(grad_depth, start), x, width)
                    to_come += grad_depths[vector] * read_pixels(at(depth, start), x, width)
                pixels[0], pixels[1] = where(lane_numbers() < width - x, 1.0, 0.0), to_come

        stop = widened(tile_stops[tile])
        for member in range(widened(tile_starts[tile]), stop):
            pair, ahead = at(pairs, 3 * member), at(pairs, 3 * min(member + _LOOKAHEAD, stop - 1))
            prefetch(splats, ahead[1] * SPLAT_WIDTH)
            prefetch(slots, ahead[2] * _SLOT_WIDTH)
            splat, slot = at(splats, pair[1] * SPLAT_WIDTH), at(slots, pair[2] * _SLOT_WIDTH)
            _pair_backward(splat, at(lines, member * WIDTH), left, top, state, grad_depths, grad_depth, slot)
        for member in range(stop, widened(tile_starts[tile + 1])):
            slot = at(slots, pairs[member, 2] * _SLOT_WIDTH)
            store(slot, 0, fill(0.0))
            store(slot, WIDTH, fill(0.0))


@kernel
def _sum_slots(
    counter: np.ndarray,
    tasks: int,
    splats: np.ndarray,  # [m, SPLAT_WIDTH]
    slot_starts: np.ndarray,  # [m + 1]
    slots: np.ndarray,  # [pairs, _SLOT_WIDTH]
    width: int,
    height: int,
    result: np.ndarray,  # [m, SPLAT2D_WIDTH]
) -> None:
    """Sum each row's slots, and turn moments in (dx, t) into the gradients of centre, conic and opacity."""
    grad_splats2d, sums = stack_block(_SLOT_WIDTH), stack_block(_SLOT_WIDTH)
    splat, grad = stack_block(SPLAT_WIDTH), stack_block(SPLAT2D_WIDTH)
    places = viewed_as(stack_block(2), np.int64)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        stop = min((task + 1) * _ROWS_PER_TASK, len(splats))
        for first in range(task * _ROWS_PER_TASK, stop, WIDTH):
            count = min(WIDTH, stop - first)
            for lane in range(count):
                front = back = fill(0.0)
                for slot in range(widened(slot_starts[first + lane]), widened(slot_starts[first + lane + 1])):
                    front += load(slots, slot * _SLOT_WIDTH)
                    back += load(slots, slot * _SLOT_WIDTH + WIDTH)
                grad_splats2d[2 * lane], grad_splats2d[2 * lane + 1] = front, back
            point_at_run(places, 0, count, _SLOT_WIDTH)
            read_block(viewed_as(grad_splats2d, np.float32), places, _SLOT_WIDTH, sums)
            point_at_run(places, first, count, SPLAT_WIDTH)
            read_block(at(splats, 0), places, SPLAT_WIDTH, splat)

            shear, steepness, per_t = splat[SHEAR], splat[STEEPNESS], splat[INVERSE_STEEPNESS]
            sum_qxy = sums[4] * per_t - shear * sums[2]  # dy = t / steepness - shear * dx
            grad[X] = (splat[CURVE] * sums[1] + steepness * shear * sums[3]) * (1 / HALF_LOG2_E)
            grad[Y] = steepness * sums[3] * (1 / HALF_LOG2_E)
            grad[CONIC_A], grad[CONIC_B] = -0.5 * sums[2], -sum_qxy
            grad[CONIC_C] = -0.5 * ((sums[5] * per_t - shear * sums[4]) * per_t - shear * sum_qxy)
            grad[OPACITY] = sums[0] * exp(splat[PEAK] * -_LN_2)
            grad[RED], grad[GREEN], grad[BLUE], grad[DEPTH] = sums[8], sums[9], sums[10], sums[11]
            absgrad_x, absgrad_y = sums[6] * width, sums[7] * steepness * height
            grad[WEIGHT] = sums[12]
            grad[ABSGRAD] = sqrt(absgrad_x * absgrad_x + absgrad_y * absgrad_y) * (0.5 / HALF_LOG2_E)
            point_at_run(places, first, count, SPLAT2D_WIDTH)
            write_block(at(result, 0), places, SPLAT2D_WIDTH, grad)
