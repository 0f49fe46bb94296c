"""What the forward and backward blend share: a tile's place in the image, and a splat's alpha along a strip."""

import numpy as np

from splatapp.render.conventions import MAX_ALPHA, MIN_ALPHA, X, Y
from splatapp.render.cpu.binning import (
    CURVE,
    HALF_WIDTH,
    INVERSE_STEEPNESS,
    PEAK,
    REACH,
    SHEAR,
    STEEPNESS,
    TILE_HEIGHT,
    TILE_WIDTH,
    TIP,
)
from splatapp.simd.blocks import lane_numbers
from splatapp.simd.jit import inlined
from splatapp.simd.lanes import WIDTH, Lanes, Words, bit_range, ceil, exp2, floor, maximum, minimum, sqrt, where
from splatapp.simd.memory import Pointer, load, stack_block, store, viewed_as

TILE_VECTORS = WIDTH * TILE_HEIGHT
# Every line blended has a pixel within the ellipse, and the blur limits how fast alpha falls over the other
# lanes: to 2^-190 at worst. Lifted by this much, it never leaves float32's normal range.
_ROOT_OF_LIFT = 2.0**60
_LIFT = _ROOT_OF_LIFT**2


@inlined
def tile_corner(tile: int, width: int) -> tuple[int, int]:
    down, across = divmod(tile, (width + TILE_WIDTH - 1) // TILE_WIDTH)
    return across * TILE_WIDTH, down * TILE_HEIGHT


@inlined
def covered_lines(splat: Pointer, left: int, top: int) -> Words:
    """For each strip of the tile, a bit for each line on which the splat's alpha may reach the cut-off."""
    start = lane_numbers() * WIDTH + (np.float32(left + 0.5) - splat[X])
    low, high = maximum(start, -splat[HALF_WIDTH]), minimum(start + (WIDTH - 1), splat[HALF_WIDTH])
    # The outline is convex, so its extremes within a strip lie as near to its tips as the strip allows.
    at_top, at_bottom = minimum(maximum(low, -splat[TIP]), high), minimum(maximum(low, splat[TIP]), high)
    above = sqrt(maximum(splat[REACH] - splat[CURVE] * at_top * at_top, 0.0)) * splat[INVERSE_STEEPNESS]
    below = sqrt(maximum(splat[REACH] - splat[CURVE] * at_bottom * at_bottom, 0.0)) * splat[INVERSE_STEEPNESS]
    middle = splat[Y] - np.float32(top + 0.5)
    first = maximum(ceil(middle - splat[SHEAR] * at_top - above), 0.0)
    last = minimum(floor(middle - splat[SHEAR] * at_bottom + below), TILE_HEIGHT - 1)
    return bit_range(first, where(low <= high, last, -1.0))


@inlined
def enter_strip(splat: Pointer, left: int, y: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """dx, t, the lifted alpha, and its relative change to the next line, on the first line `y` of a strip.

    Down a strip, a Gaussian is a product of ratios that themselves shrink by a constant factor. So two
    multiply-adds a line, in `next_line`, stand in for an exponential.
    """
    dx = lane_numbers() + (np.float32(left) + np.float32(0.5) - splat[X])
    dy, steepness = np.float32(y) + np.float32(0.5) - splat[Y], splat[STEEPNESS]
    t = (splat[SHEAR] * dx + dy) * steepness
    # Lifted in two halves, so that no bit of the exponent is lost to a large sum.
    root = exp2(0.5 * (splat[PEAK] - splat[CURVE] * dx * dx - t * t)) * _ROOT_OF_LIFT
    return dx, t, root * root, exp2((t + t + steepness) * -steepness) - 1.0


@inlined
def next_line(lifted: Lanes, change: Lanes, bend: Lanes) -> tuple[Lanes, Lanes]:
    return lifted + lifted * change, change * (1.0 + bend) + bend


@inlined
def alpha_of(lifted: Lanes) -> Lanes:
    return minimum(where(lifted >= MIN_ALPHA * _LIFT, lifted, 0.0) * (1 / _LIFT), MAX_ALPHA)


@inlined
def read_pixels(line: Pointer, x: int, width: int) -> Lanes:
    """The vector of an image line that starts at `x`, with zeros past the edge."""
    if x + WIDTH <= width:
        return load(line, x)
    padded = viewed_as(stack_block(1), np.float32)
    for lane in range(WIDTH):
        padded[lane] = line[x + lane] if x + lane < width else np.float32(0)
    return load(padded, 0)


@inlined
def write_pixels(line: Pointer, x: int, width: int, value: Lanes) -> None:
    if x + WIDTH <= width:
        store(line, x, value)
    else:
        padded = viewed_as(stack_block(1), np.float32)
        store(padded, 0, value)
        for lane in range(width - x):
            line[x + lane] = padded[lane]
