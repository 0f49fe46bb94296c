"""What the forward and backward blend share: a tile's place in the image, and a splat's alpha along a strip."""

import numpy as np

from splatapp.core.simd.blocks import lane_numbers
from splatapp.core.simd.jit import inlined
from splatapp.core.simd.lanes import (
    WIDTH,
    Lanes,
    Words,
    bit_range,
    ceil,
    floor,
    maximum,
    minimum,
    quick_exp2,
    sqrt,
    where,
)
from splatapp.core.simd.memory import Pointer, load, stack_block, store, viewed_as
from splatapp.render.conventions import MAX_ALPHA, X, Y
from splatapp.render.cpu.binning import (
    CURVE,
    HALF_WIDTH,
    INVERSE_STEEPNESS,
    LOG2_MIN_ALPHA,
    PEAK,
    REACH,
    SHEAR,
    STEEPNESS,
    TILE_HEIGHT,
    TILE_WIDTH,
    TIP,
)

TILE_VECTORS = WIDTH * TILE_HEIGHT
LINE_NUMBERS = np.arange(TILE_HEIGHT, dtype=np.float32)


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
def enter_strip(splat: Pointer, left: int, top: int) -> tuple[Lanes, Lanes, Lanes]:
    """dx, the highest log2(alpha) in each pixel column, and t on the strip's first line."""
    dx = lane_numbers() + (np.float32(left) + np.float32(0.5) - splat[X])
    dy = np.float32(top) + np.float32(0.5) - splat[Y]
    return dx, splat[PEAK] - splat[CURVE] * dx * dx, (splat[SHEAR] * dx + dy) * splat[STEEPNESS]


@inlined
def alpha_at(ridge: Lanes, t: Lanes) -> Lanes:
    power = ridge - t * t
    return where(power >= LOG2_MIN_ALPHA, minimum(quick_exp2(power), MAX_ALPHA), 0.0)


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
