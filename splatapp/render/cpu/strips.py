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
    SPLAT_WIDTH,
    STEEPNESS,
    TILE_HEIGHT,
    TILE_WIDTH,
    TIP,
)
from splatapp.simd import wide
from splatapp.simd.blocks import lane_numbers
from splatapp.simd.jit import inlined
from splatapp.simd.lanes import (
    WIDTH,
    Lanes,
    Mask,
    Words,
    bit_range,
    bits,
    ceil,
    exp2,
    floor,
    maximum,
    minimum,
    nonzero,
    sqrt,
    where,
)
from splatapp.simd.memory import Block, Pointer, at, bit_count, load, lowest_bit, viewed_as, widened

TILE_VECTORS, CENTRE_VECTORS = WIDTH * RUNGS, WIDTH + RUNGS
GROUP = 16  # pairs whose strips are entered together; a byte can number their visits
GROUPS_PER_LOOK = 4  # for rungs that have become opaque
ENTRY_VECTORS, VISIT_VECTORS = 2 * GROUP * WIDTH, GROUP // 4 + 1
# By byte: the places of its set bits, a byte each, lowest first.
_SET_BITS = np.array([sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint8).view("<i8")[
    :, 0
]
_IN_EVERY_BYTE = 0x0101010101010101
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
def drop_opaque_rungs(state: Block, stride: int, open_rungs: Pointer) -> None:
    """Clear the bits of rungs with no transmittance left, which is in every `stride`th vector of `state`."""
    for strip in range(WIDTH):
        remaining, still_open = widened(open_rungs[strip]), 0
        while remaining:
            rung = lowest_bit(remaining)
            remaining &= remaining - 1
            still_open |= np.int64(bits(state[stride * (strip * RUNGS + rung)] > 0.0) != 0) << rung
        open_rungs[strip] = still_open


@inlined
def place_tile(left: int, top: int, centres: Block) -> None:
    """Write the x of the pixel centres in each strip of the tile, and after those their y on each rung."""
    across, down = wide.lane_places()
    for strip in range(WIDTH):
        centres[strip] = across + np.float32(left + strip * WIDTH + 0.5)
    for rung in range(RUNGS):
        centres[WIDTH + rung] = down + np.float32(top + rung * RUNG_LINES + 0.5)


@inlined
def offsets(splat: Pointer, centres: Block, strip: int, rung: int) -> tuple[Lanes, Lanes]:
    """dx and t."""
    dx = centres[strip] - splat[X]
    return dx, (splat[SHEAR] * dx + (centres[WIDTH + rung] - splat[Y])) * splat[STEEPNESS]


@inlined
def enter_strips(
    splats: np.ndarray, rows: Pointer, rungs: Pointer, count: int, centres: Block, visits: Pointer, entries: Block
) -> int:
    """List the `visits` that `count` pairs pay to strips, as indices into their `rungs`, and return how many there are.

    Each has two `entries`: the lifted alpha on its first rung, and its relative change to the next. Down a strip, a
    Gaussian is a product of ratios that themselves shrink by a constant factor. So two multiply-adds a rung, in
    `next_rung`, stand in for an exponential. The entries are worked out ahead, in a loop of their own, because the
    blend would wait for each after every mispredicted end of a strip.
    """
    total = 0
    for member in range(count):
        strips = bits(nonzero(load(rungs, member * WIDTH)))
        viewed_as(at(visits, total), np.int64)[0] = _SET_BITS[strips] + member * WIDTH * _IN_EVERY_BYTE
        total += bit_count(strips)
    for number in range(total):
        visit = widened(visits[number])
        splat = at(splats, rows[3 * (visit >> 3)] * SPLAT_WIDTH)
        dx, t = offsets(splat, centres, visit & 7, lowest_bit(rungs[visit]))
        stride = wide.fill(splat[STEEPNESS]) * RUNG_LINES
        # Lifted in two halves, so that no bit of the exponent is lost to a large sum.
        root = exp2(0.5 * (splat[PEAK] - splat[CURVE] * dx * dx - t * t)) * _ROOT_OF_LIFT
        entries[2 * number], entries[2 * number + 1] = root * root, exp2((t + t + stride) * -stride) - 1.0
    return total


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
