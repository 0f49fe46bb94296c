"""Each splat's gradient is summed over tiles in integers, which give the same bits in any order.

With g the gradient of a splat's ln alpha in a pixel, and (u, v) the pixel's offset in units of the splat's radii, its
sums are of g, gu, gv, guu, guv and gvv; of the two absolute gradients of its centre; of its blend weight; and of each
channel's gradient.

The scale is worked out for each view, from a bound that no sum can pass. So nothing overflows, and a loss that is
10^20 times larger or smaller keeps the same number of bits.
"""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import THREADS, launch, load_quad, program_rows, programs, store_quad
from splatapp.render.cuda.kernels.raster.blend import Blended
from splatapp.render.cuda.kernels.raster.tiles import LOG2E, tile_pixels

WEIGHT_SUM, CHANNEL_SUMS = tl.constexpr(8), tl.constexpr(9)  # their columns
MOST_SUMS = 32  # each ends up in a lane of its own
WEIGHT_SCALE = tl.constexpr(2.0**30)  # a weight is at most the number of pixels
# What the bound stands for. The sum of |g| is at most twice the bound, and an absolute gradient nine times that.
FULL_SCALE = tl.constexpr(2.0**57)
# A gradient may be a view at any offset, which must not make Triton compile a kernel again.
GRADIENT_LAYOUT = ["grad_color", "grad_alpha", "grad_extras", "channel_stride", "line_stride", "pixel_stride"]


def gradient_bounds(blended: Blended, grad_color: Tensor, grad_alpha: Tensor | None, grad_extras: Tensor) -> Tensor:
    """[1 + C]: the bound for g, and then that for each channel's gradient. The first is finite only if all are."""
    (channels, height, width), tiling = blended.image.shape, blended.tiling
    by_tile = grad_color.new_empty(1 + channels, len(blended.stops))
    launch(
        _bound, (len(blended.stops),), blended.alpha, blended.peaks, grad_color, grad_alpha, grad_extras, by_tile,
        *grad_color.stride(), width, height, extra_count=channels - 3, wide=tiling.wide, tall=tiling.tall, num_warps=1,
    )  # fmt: skip
    return by_tile.sum(1)


def to_gradients(blended: Blended, sums: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """From `sums` [m, CHANNEL_SUMS + C]: grad_splats2d [m, SPLAT2D_WIDTH], and the gradient of the extras [m, E]."""
    splats2d, (channels, height, width) = blended.splats2d, blended.image.shape
    grad_splats2d, grad_extras = splats2d.new_empty(splats2d.shape), splats2d.new_empty(blended.extras.shape)
    launch(
        _convert, (programs(len(sums)),), splats2d, sums, bounds, grad_splats2d, grad_extras, len(sums), width / 2,
        height / 2, extra_count=channels - 3, block=THREADS,
    )  # fmt: skip
    return grad_splats2d, grad_extras


@triton.jit
def load_upstream(
    grad_color: tl.tensor,  # [3, H, W] with these strides
    strides: tl.tuple,
    grad_extras: tl.tensor,  # [extra_count, H, W]
    columns: tl.tensor,
    lines: tl.tensor,
    size: tl.tuple,
    mask: tl.tensor,
    extra_count: tl.constexpr,
) -> tl.tuple:
    """The gradient of each channel in a tile's pixels."""
    xs, ys = columns.to(tl.int64)[None, :], lines.to(tl.int64)
    upstream: tl.tuple = ()
    for channel in tl.static_range(3):
        places = grad_color + channel * strides[0].to(tl.int64) + ys * strides[1] + xs * strides[2]
        upstream += (tl.load(places, mask=mask, other=0.0),)
    for channel in tl.static_range(extra_count):
        upstream += (tl.load(grad_extras + (channel * size[1] + ys) * size[0] + xs, mask=mask, other=0.0),)
    return upstream


@triton.jit
def whole_bound(bounds: tl.tensor) -> tl.tensor:
    """Large enough to divide by. It is not a maximum, which would drop a NaN."""
    bound = tl.load(bounds)
    return tl.where(bound < 1e-37, 1e-37, bound)


@triton.jit
def channel_share(bounds: tl.tensor, channel: tl.constexpr) -> tl.tensor:
    """A channel's bound as a part of the whole. It has its own scale, since a depth may be in any unit."""
    return tl.maximum(tl.load(bounds + 1 + channel) / whole_bound(bounds), 2.0**-60)


@triton.jit(do_not_specialize=[*GRADIENT_LAYOUT, "width", "height"])
def _bound(
    alpha: tl.tensor,
    peaks: tl.tensor,
    grad_color: tl.tensor,
    grad_alpha: tl.tensor,  # or None
    grad_extras: tl.tensor,
    by_tile: tl.tensor,  # [1 + C, tiles]
    channel_stride: tl.tensor,
    line_stride: tl.tensor,
    pixel_stride: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    extra_count: tl.constexpr,
    wide: tl.constexpr,
    tall: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    """No splat's weight in a pixel is above the pixel's alpha.

    So an empty pixel does not count, where a loss on the mean depth has a huge gradient that reaches no splat.
    """
    tile, tiles = tl.program_id(0), tl.num_programs(0).to(tl.int64)
    columns, lines, inside = tile_pixels(tile, width, height, wide, tall)
    pixels = lines.to(tl.int64) * width + columns[None, :]
    solid = tl.load(alpha + pixels, mask=inside, other=0.0)
    strides, size = (channel_stride, line_stride, pixel_stride), (width, height)
    upstream = load_upstream(grad_color, strides, grad_extras, columns, lines, size, solid > 0.0, extra_count)
    whole = 0.0
    if grad_alpha is not None:
        whole = _total(solid * tl.abs(tl.load(grad_alpha + pixels, mask=solid > 0.0, other=0.0)))
    for channel in tl.static_range(3 + extra_count):
        own = _total(solid * tl.abs(upstream[channel]))
        tl.store(by_tile + (1 + channel) * tiles + tile, own)
        whole += own * (1.0 + tl.load(peaks + tile.to(tl.int64) * (3 + extra_count) + channel))
    tl.store(by_tile + tile, whole)


@triton.jit
def _total(values: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(values, axis=0), axis=0)


@triton.jit
def _fraction(starts: tl.tensor, column: tl.constexpr, live: tl.tensor) -> tl.tensor:
    """A sum, as a part of its bound."""
    return tl.load(starts + column, mask=live, other=0).to(tl.float32) * (1.0 / FULL_SCALE)


@triton.jit(do_not_specialize=["count"])
def _convert(
    splats2d: tl.tensor,
    sums: tl.tensor,
    bounds: tl.tensor,
    grad_splats2d: tl.tensor,
    grad_extras: tl.tensor,
    count: tl.tensor,
    half_width: tl.tensor,
    half_height: tl.tensor,
    extra_count: tl.constexpr,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    """An integer cannot be NaN, but the bound can, and every gradient is a multiple of it."""
    rows, bound = program_rows(block), whole_bound(bounds)
    live, own = rows < count, sums + rows * (CHANNEL_SUMS + 3 + extra_count)
    source, target = splats2d + rows * c.SPLAT2D_WIDTH, grad_splats2d + rows * c.SPLAT2D_WIDTH
    _, _, a, b = load_quad(source, live)
    d, opacity, _, _ = load_quad(source + 4, live)
    _, _, radius_x, radius_y = load_quad(source + 8, live)

    grad_opacity = _fraction(own, 0, live) / tl.maximum(opacity, 1e-30) * bound  # a row of padding has none
    along_x, along_y = _fraction(own, 1, live) * radius_x, _fraction(own, 2, live) * radius_y
    grad_x, grad_y = -(a * along_x + b * along_y) * bound, -(b * along_x + d * along_y) * bound
    grad_a = -0.5 * _fraction(own, 3, live) * radius_x * radius_x * bound
    grad_b = -_fraction(own, 4, live) * radius_x * radius_y * bound
    grad_d = -0.5 * _fraction(own, 5, live) * radius_y * radius_y * bound
    size_x, size_y = _fraction(own, 6, live) * half_width, _fraction(own, 7, live) * half_height
    absgrad = tl.sqrt(size_x * size_x + size_y * size_y) / LOG2E * bound
    weight = _fraction(own, WEIGHT_SUM, live) * (FULL_SCALE / WEIGHT_SCALE)
    grad_values: tl.tuple = ()
    for channel in tl.static_range(3 + extra_count):
        unit = channel_share(bounds, channel) * bound
        grad_values += (_fraction(own, CHANNEL_SUMS + channel, live) * unit,)

    store_quad(target, live, (grad_x, grad_y, grad_a, grad_b))
    store_quad(target + 4, live, (grad_d, grad_opacity, grad_values[0], grad_values[1]))
    store_quad(target + 8, live, (grad_values[2], tl.zeros([block], tl.float32), weight, absgrad))
    for channel in tl.static_range(extra_count):
        tl.store(grad_extras + rows * extra_count + channel, grad_values[3 + channel], mask=live)
