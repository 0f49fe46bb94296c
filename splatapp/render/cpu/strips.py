"""What the forward and backward blend share: a tile's place in the image, and a splat's alpha along a strip."""

import numpy as np

from splatapp.render.conventions import MAX_ALPHA, MIN_ALPHA, X, Y
from splatapp.render.cpu.binning import (
    CURVE,
    HALF_WIDTH,
    INVERSE_STEEPNESS,
    PEAK,
    REACH,
    RUNG_LINES,
    RUNGS,
    SHEAR,
    STEEPNESS,
    TILE_HEIGHT,
    TILE_WIDTH,
    TIP,
)
from splatapp.simd import wide
from splatapp.simd.blocks import lane_numbers
from splatapp.simd.jit import inlined
from splatapp.simd.lanes import WIDTH, Lanes, Mask, Words, bit_range, ceil, exp2, floor, maximum, minimum, sqrt, where
from splatapp.simd.memory import Pointer, viewed_as

TILE_VECTORS = WIDTH * RUNGS
# Every rung blended has a pixel within the ellipse, and the blur limits how fast alpha falls over the other
# lanes: to 2^-192 at worst. Lifted by this much, it never leaves float32's normal range.
_ROOT_OF_LIFT = 2.0**60
_LIFT = _ROOT_OF_LIFT**2


@inlined
def tile_corner(tile: int, width: int) -> tuple[int, int]:
    down, across = divmod(tile, (width + TILE_WIDTH - 1) // TILE_WIDTH)
    return across * TILE_WIDTH, down * TILE_HEIGHT


@inlined
def covered_rungs(splat: Pointer, left: int, top: int) -> Words:
    """For each strip of the tile, a bit for each rung on which the splat's alpha may reach the cut-off."""
    start = lane_numbers() * WIDTH + (np.float32(left + 0.5) - splat[X])
    low, high = maximum(start, -splat[HALF_WIDTH]), minimum(start + (WIDTH - 1), splat[HALF_WIDTH])
    # The outline is convex, so its extremes within a strip lie as near to its tips as the strip allows.
    at_top, at_bottom = minimum(maximum(low, -splat[TIP]), high), minimum(maximum(low, splat[TIP]), high)
    above = sqrt(maximum(splat[REACH] - splat[CURVE] * at_top * at_top, 0.0)) * splat[INVERSE_STEEPNESS]
    below = sqrt(maximum(splat[REACH] - splat[CURVE] * at_bottom * at_bottom, 0.0)) * splat[INVERSE_STEEPNESS]
    middle = splat[Y] - np.float32(top + 0.5)
    first = maximum(ceil(middle - splat[SHEAR] * at_top - above), 0.0)
    last = minimum(floor(middle - splat[SHEAR] * at_bottom + below), TILE_HEIGHT - 1)
    some = (low <= high) & (first <= last)
    return bit_range(floor(first * (1 / RUNG_LINES)), where(some, floor(last * (1 / RUNG_LINES)), -1.0))


@inlined
def enter_strip(splat: Pointer, left: int, y: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """dx, t, the lifted alpha, and its relative change to the next rung, on the rung that starts at line `y`.

    Down a strip, a Gaussian is a product of ratios that themselves shrink by a constant factor. So two
    multiply-adds a rung, in `next_rung`, stand in for an exponential.
    """
    across, down = wide.lane_places()
    dx = across + (np.float32(left) + np.float32(0.5) - splat[X])
    dy, steepness = down + (np.float32(y) + np.float32(0.5) - splat[Y]), splat[STEEPNESS]
    t, stride = (splat[SHEAR] * dx + dy) * steepness, steepness * np.float32(RUNG_LINES)
    # Lifted in two halves, so that no bit of the exponent is lost to a large sum.
    root = exp2(0.5 * (splat[PEAK] - splat[CURVE] * dx * dx - t * t)) * _ROOT_OF_LIFT
    return dx, t, root * root, exp2((t + t + stride) * -stride) - 1.0


@inlined
def next_rung(lifted: Lanes, change: Lanes, decay: Lanes, bend: Lanes) -> tuple[Lanes, Lanes]:
    return lifted + lifted * change, change * decay + bend


@inlined
def alpha_of(lifted: Lanes) -> Lanes:
    return minimum(where(lifted >= MIN_ALPHA * _LIFT, lifted, 0.0) * (1 / _LIFT), MAX_ALPHA)


@inlined
def is_inside(x: int, y: int, width: int, height: int) -> Mask:
    """Which pixels of the rung at (x, y) the image has."""
    across, down = wide.lane_places()
    return (across < width - x) & (down < height - y)


@inlined
def read_rung(plane: Pointer, x: int, y: int, width: int, height: int) -> Lanes:
    """With zeros past the edges."""
    start = y * width + x
    if x + WIDTH <= width and y + RUNG_LINES <= height:
        return wide.load_groups(plane, start, start + width)
    padded = wide.stack_block(1)
    padded[0] = wide.fill(0.0)
    for line in range(min(RUNG_LINES, height - y)):
        for lane in range(min(WIDTH, width - x)):
            viewed_as(padded, np.float32)[line * WIDTH + lane] = plane[start + line * width + lane]
    return padded[0]


@inlined
def write_rung(plane: Pointer, x: int, y: int, width: int, height: int, value: Lanes) -> None:
    start = y * width + x
    if x + WIDTH <= width and y + RUNG_LINES <= height:
        wide.store_groups(plane, start, start + width, value)
    else:
        padded = wide.stack_block(1)
        padded[0] = value
        for line in range(min(RUNG_LINES, height - y)):
            for lane in range(min(WIDTH, width - x)):
                plane[start + line * width + lane] = viewed_as(padded, np.float32)[line * WIDTH + lane]
