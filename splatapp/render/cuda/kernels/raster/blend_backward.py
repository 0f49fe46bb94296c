"""The backward pass of blending. It runs front to back too, a warp for each segment of each tile."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import launch
from splatapp.render.cuda.kernels.raster.blend import Blended
from splatapp.render.cuda.kernels.raster.sums import (
    CHANNEL_SUMS,
    FULL_SCALE,
    GRADIENT_LAYOUT,
    MOST_SUMS,
    WEIGHT_SCALE,
    WEIGHT_SUM,
    channel_share,
    gradient_bounds,
    load_upstream,
    to_gradients,
    whole_bound,
)
from splatapp.render.cuda.kernels.raster.tiles import (
    cover,
    from_lane,
    load_ellipses,
    load_values,
    state_places,
    tile_pixels,
)


def blend_backward(
    blended: Blended, grad_color: Tensor, grad_alpha: Tensor | None, grad_extras: Tensor
) -> tuple[Tensor, Tensor]:
    """From the gradients of colour [3, H, W], alpha [H, W] and the extras [E, H, W].

    Returns grad_splats2d [m, SPLAT2D_WIDTH], and the gradient of each splat's extras [m, E].
    """
    b, (channels, height, width), tiling = blended, blended.image.shape, blended.tiling
    assert (grad_color.shape, grad_extras.shape) == ((3, height, width), (channels - 3, height, width))
    assert CHANNEL_SUMS.value + channels <= MOST_SUMS
    upstream = grad_color, None if grad_alpha is None else grad_alpha.contiguous(), grad_extras.contiguous()
    bounds = gradient_bounds(blended, *upstream)
    sums = grad_color.new_zeros(len(b.splats2d), CHANNEL_SUMS.value + channels, dtype=torch.int64)
    launch(
        _blend_backward, (len(b.owners) + len(b.stops),), b.splats2d, b.extras, b.background, b.bins.pair_rows,
        b.bins.starts, b.image, b.alpha, b.stops, b.owners, b.states, *upstream, bounds, sums, b.extras.stride(0),
        *grad_color.stride(), len(b.owners), width, height, extra_count=channels - 3, wide=tiling.wide,
        tall=tiling.tall, segment=tiling.segment, unroll=tiling.unroll_backward, num_warps=1,
    )  # fmt: skip
    return to_gradients(blended, sums, bounds)


@triton.jit(do_not_specialize=["extras", "background", "extra_stride", *GRADIENT_LAYOUT, "slots", "width", "height"])
def _blend_backward(
    splats2d: tl.tensor, extras: tl.tensor, background: tl.tensor, pair_rows: tl.tensor, starts: tl.tensor,
    image: tl.tensor, alpha: tl.tensor, stops: tl.tensor, owners: tl.tensor, states: tl.tensor,
    grad_color: tl.tensor, grad_alpha: tl.tensor, grad_extras: tl.tensor, bounds: tl.tensor, sums: tl.tensor,
    extra_stride: tl.tensor, channel_stride: tl.tensor, line_stride: tl.tensor, pixel_stride: tl.tensor,
    slots: tl.tensor, width: tl.tensor, height: tl.tensor, extra_count: tl.constexpr, wide: tl.constexpr,
    tall: tl.constexpr, segment: tl.constexpr, unroll: tl.constexpr, digest: tl.constexpr,
) -> None:  # fmt: skip
    """The first `slots` programs go on from a saved state, and the others begin a tile. `grad_alpha` may be None."""
    slot = tl.program_id(0)
    tile = tl.where(slot < slots, tl.load(owners + tl.minimum(slot, slots - 1)), slot - slots)
    if tile >= 0:
        start = tl.load(starts + tile)
        first = tl.where(slot < slots, slot.to(start.dtype) * segment + start % segment, start)
        end = tl.minimum(first + segment, tl.load(stops + tile))
        columns, lines, inside = tile_pixels(tile, width, height, wide, tall)
        pixels, plane = lines.to(tl.int64) * width + columns[None, :], width.to(tl.int64) * height
        solid, inverse_bound = tl.load(alpha + pixels, mask=inside, other=0.0), 1.0 / whole_bound(bounds)
        places, resumes = state_places(states, slot, 3 + extra_count, tall), lines * 0 + slot < slots
        transmittance = tl.where(inside, tl.load(places, mask=resumes, other=1.0), 0.0)

        # `behind` is what the splats that are still to come add to the loss, to first order.
        strides, size = (channel_stride, line_stride, pixel_stride), (width, height)
        raw = load_upstream(grad_color, strides, grad_extras, columns, lines, size, solid > 0.0, extra_count)
        behind = tl.zeros([tall, 32], tl.float32)
        upstream: tl.tuple = ()
        for channel in tl.static_range(3 + extra_count):
            upstream += (raw[channel] * inverse_bound * FULL_SCALE,)
            total = tl.load(image + channel * plane + pixels, mask=inside, other=0.0)
            if channel < 3:
                total -= tl.load(background + channel)
            behind += upstream[channel] * (total - tl.load(places + (1 + channel) * 32 * tall, mask=resumes, other=0.0))
        if grad_alpha is not None:
            grad_solid = tl.load(grad_alpha + pixels, mask=solid > 0.0, other=0.0) * inverse_bound * FULL_SCALE
            behind += grad_solid * (solid - (1.0 - transmittance))

        xs, ys, width_of_sums = columns + 0.5, lines + 0.5, CHANNEL_SUMS + 3 + extra_count
        column, scale = _column_and_scale(bounds, 3 + extra_count)
        while first < end:
            ellipses, rows, live = load_ellipses(splats2d, pair_rows, first, end)
            values = load_values(splats2d, background, extras, extra_stride, rows, live, extra_count)
            radii = splats2d + rows.to(tl.int64) * c.SPLAT2D_WIDTH + c.RADIUS_X
            units = 1.0 / tl.load(radii, mask=live, other=1.0), 1.0 / tl.load(radii + 1, mask=live, other=1.0)
            group, loaded = 0, tl.minimum(end - first, 32).to(tl.int32)
            while group < loaded:
                for member in tl.static_range(unroll):
                    weight, transmittance, details = cover(ellipses, group + member, xs, ys, transmittance)
                    worth = _worth(upstream, values, group + member)
                    if grad_alpha is not None:
                        worth += grad_solid
                    behind -= weight * worth
                    own = _lane_sums(weight, worth, behind, details, upstream, units, group + member)
                    folded = _halved(_halved(_halved(_halved(_halved(own, 16), 8), 4), 2), 1)[0] * scale
                    target = sums + from_lane(rows, group + member).to(tl.int64) * width_of_sums + column
                    wanted = (column < width_of_sums) & (folded != 0.0)
                    tl.atomic_add(target, folded.to(tl.int64), mask=wanted, sem="relaxed")
                group += unroll
            first += 32


@triton.jit
def _worth(upstream: tl.tuple, values: tl.tuple, lane: tl.tensor) -> tl.tensor:
    """What a unit of the splat's blend weight adds to the loss in each pixel, through its channels."""
    worth = upstream[0] * from_lane(values[0], lane)[None, :]
    for channel in tl.static_range(1, len(values)):
        worth += upstream[channel] * from_lane(values[channel], lane)[None, :]
    return worth


@triton.jit
def _lane_sums(
    weight: tl.tensor,
    worth: tl.tensor,
    behind: tl.tensor,
    details: tl.tuple,
    upstream: tl.tuple,
    units: tl.tuple,  # each lane's inverse radii
    lane: tl.tensor,
) -> tl.tuple:
    """One splat's sums over each lane's own pixels, in the order that `sums.py` gives."""
    alpha, is_free, dx, dy, a, b, d = details
    root = tl.rsqrt(1.0 - alpha)  # a division would also scale for ranges that cannot occur
    g = tl.where(is_free, weight * worth - behind * alpha * (root * root), 0.0)
    g_dy, u, unit_y = g * dy, dx * from_lane(units[0], lane), from_lane(units[1], lane)
    total, along = tl.sum(g, axis=0), tl.sum(g_dy, axis=0) * unit_y
    result: tl.tuple = (
        total, total * u, along, total * u * u, along * u, tl.sum(g_dy * unit_y[None, :] * dy, axis=0) * unit_y,
        tl.sum(tl.abs(g * (2.0 * a * dx)[None, :] + g_dy * b[None, :]), axis=0),
        tl.sum(tl.abs(g * (b * dx)[None, :] + g_dy * (2.0 * d)[None, :]), axis=0),
        tl.sum(weight, axis=0),
    )  # fmt: skip
    for channel in tl.static_range(len(upstream)):
        result += (tl.sum(weight * upstream[channel], axis=0),)
    return result


@triton.jit
def _halved(values: tl.tuple, bit: tl.constexpr) -> tl.tuple:
    """Adds the lanes that differ in `bit`. Of each two values, one of those lanes keeps the first and one the second.

    Five rounds sum twelve values over a warp in 13 shuffles, where one value at a time would take 60.
    """
    lanes = tl.arange(0, 32)
    result: tl.tuple = ()
    upper = (lanes & bit) != 0
    for pair in tl.static_range(len(values) // 2):
        first, second = values[2 * pair], values[2 * pair + 1]
        result += (tl.where(upper, second, first) + tl.gather(tl.where(upper, first, second), lanes ^ bit, 0),)
    if len(values) % 2 == 1:
        last = values[len(values) - 1]
        result += (last + tl.gather(last, lanes ^ bit, 0),)
    return result


@triton.jit
def _column_and_scale(bounds: tl.tensor, channels: tl.constexpr) -> tl.tuple:
    """Which sum `_halved` leaves in each lane, and what that is multiplied by before it becomes an integer."""
    lanes = tl.arange(0, 32)
    column = (lanes >> 4) + (lanes >> 2 & 2) + (lanes & 4) + (lanes << 2 & 8) + (lanes << 4 & 16)
    scale = tl.where(column == WEIGHT_SUM, WEIGHT_SCALE, 1.0)
    for channel in tl.static_range(channels):
        scale = tl.where(column == CHANNEL_SUMS + channel, 1.0 / channel_share(bounds, channel), scale)
    return column, scale
