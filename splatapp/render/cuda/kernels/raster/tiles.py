"""What the kernels that blend have in common. One warp takes a tile, and each lane a short column of its pixels.

The lanes load 32 splats, one each, and hand them round with `tl.gather`, which within a warp is one shuffle.
A channel is one tensor of a tuple, so that any number of them stays in registers.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import load_quad, programs

LOG2E = tl.constexpr(1.4426950408889634)


class Tiling(NamedTuple):
    wide: int = 16  # pixels across a tile; it divides 32
    tall: int = 4  # pixels of a lane
    segment: int = 128  # splats of a tile between saved states; a multiple of 32
    unroll: int = 4
    unroll_backward: int = 2

    @property
    def high(self) -> int:
        return 32 // self.wide * self.tall

    def tiles(self, width: int, height: int) -> int:
        return programs(width, self.wide) * programs(height, self.high)


@triton.jit
def tile_pixels(
    tile: tl.tensor, width: tl.tensor, height: tl.tensor, wide: tl.constexpr, tall: tl.constexpr
) -> tl.tuple:
    """The tile's columns [32] and lines [tall, 32], and which of its pixels are in the image."""
    lane, across = tl.arange(0, 32), (width + wide - 1) // wide
    top = tile // across * (32 // wide * tall) + lane // wide * tall
    columns, lines = tile % across * wide + lane % wide, top[None, :] + tl.arange(0, tall)[:, None]
    return columns, lines, (columns < width)[None, :] & (lines < height)


@triton.jit
def load_ellipses(splats2d: tl.tensor, pair_rows: tl.tensor, first: tl.tensor, end: tl.tensor) -> tl.tuple:
    """A splat for each lane, its row, and whether it is before `end`. Past that, its alpha is zero.

    The splat is (x, y, a, b, d, level), with alpha = 2^(level - a dx^2 - b dx dy - d dy^2).
    """
    pairs = first + tl.arange(0, 32)
    live = pairs < end
    rows = tl.load(pair_rows + pairs, mask=live, other=0)
    starts = splats2d + rows.to(tl.int64) * c.SPLAT2D_WIDTH
    x, y, a, b = load_quad(starts, live)
    d, opacity, _, _ = load_quad(starts + 4, live)
    level = tl.log2(tl.maximum(opacity, 1e-30))
    return (x, y, a * (0.5 * LOG2E), b * LOG2E, d * (0.5 * LOG2E), level), rows, live


@triton.jit
def load_values(
    splats2d: tl.tensor,
    background: tl.tensor,  # [3]
    extras: tl.tensor,  # [m, extra_count], with rows `extra_stride` apart
    extra_stride: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    extra_count: tl.constexpr,
) -> tl.tuple:
    """Each lane's red, green, blue and further channels.

    Colours are relative to the background, which then needs no term of its own in the loops.
    """
    wide_rows = rows.to(tl.int64)
    values: tl.tuple = ()
    for channel in tl.static_range(3):
        color = tl.load(splats2d + wide_rows * c.SPLAT2D_WIDTH + c.RED + channel, mask=live, other=0.0)
        values += (color - tl.load(background + channel),)
    for channel in tl.static_range(extra_count):
        values += (tl.load(extras + wide_rows * extra_stride + channel, mask=live, other=0.0),)
    return values


@triton.jit
def from_lane(values: tl.tensor, lane: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.zeros([32], tl.int32) + lane, 0)


@triton.jit
def cover(ellipses: tl.tuple, lane: tl.tensor, xs: tl.tensor, ys: tl.tensor, transmittance: tl.tensor) -> tl.tuple:
    """Lay one lane's splat over the pixels. One that has ended has a transmittance of zero.

    Returns the blend weights, the transmittance behind the splat, and what only the backward pass needs.
    """
    a, b, d = from_lane(ellipses[2], lane), from_lane(ellipses[3], lane), from_lane(ellipses[4], lane)
    dx, dy = from_lane(ellipses[0], lane) - xs, from_lane(ellipses[1], lane)[None, :] - ys
    along_x = from_lane(ellipses[5], lane) - a * dx * dx
    raw = tl.exp2(along_x[None, :] - ((b * dx)[None, :] + d[None, :] * dy) * dy)
    alpha = tl.where(raw >= c.MIN_ALPHA, tl.minimum(raw, c.MAX_ALPHA), 0.0)
    weight = alpha * transmittance
    goes_on = transmittance - weight > c.MIN_TRANSMITTANCE
    details = alpha, goes_on & (raw < c.MAX_ALPHA), dx, dy, a, b, d
    return tl.where(goes_on, weight, 0.0), tl.where(goes_on, transmittance - weight, 0.0), details


@triton.jit
def all_ended(transmittance: tl.tensor) -> tl.tensor:
    """Compared as integers, whose maximum over a warp is one instruction."""
    return tl.max(tl.max(transmittance, axis=0).to(tl.int32, bitcast=True), axis=0) == 0


@triton.jit
def state_places(states: tl.tensor, slot: tl.tensor, channels: tl.constexpr, tall: tl.constexpr) -> tl.tensor:
    """Where a saved state has its transmittance [tall, 32]. Each channel follows, 32 * tall further on."""
    start = states + slot.to(tl.int64) * ((1 + channels) * 32 * tall)
    return start + tl.arange(0, 32)[None, :] * tall + tl.arange(0, tall)[:, None]
