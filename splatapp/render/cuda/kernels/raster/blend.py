"""Blends each tile's splats front to back.

It saves its state every `Tiling.segment` splats, so that the backward pass is many equal pieces of work, and the
longest tile does not set its time.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.render.cuda.kernels.common import launch
from splatapp.render.cuda.kernels.raster.binning import Bins
from splatapp.render.cuda.kernels.raster.tiles import (
    Tiling,
    all_ended,
    cover,
    from_lane,
    load_ellipses,
    load_values,
    state_places,
    tile_pixels,
)


class Blended(NamedTuple):
    """An image of C = 3 + E channels, and what its backward pass needs."""

    splats2d: Tensor  # [m, SPLAT2D_WIDTH]
    extras: Tensor  # [m, E] the channels besides colour
    background: Tensor  # [3]
    bins: Bins
    tiling: Tiling
    image: Tensor  # [C, H, W]
    alpha: Tensor  # [H, W]
    stops: Tensor  # [tiles] the pair at which every pixel had ended
    peaks: Tensor  # [tiles, C] the largest size of a value that was blended
    owners: Tensor  # [slots] the tile whose state each slot holds, or -1
    states: Tensor  # [slots, 1 + C, 32, tall]


def blend(
    splats2d: Tensor, extras: Tensor, background: Tensor, bins: Bins, size: tuple[int, int], tiling: Tiling
) -> Blended:
    """`extras` [m, E] are blended like colours, over zero. Its rows may be any distance apart."""
    (width, height), extra_count, new = size, extras.shape[1], splats2d.new_empty
    assert extra_count <= 1 or extras.stride(1) == 1
    tiles, slots, channels = len(bins.starts) - 1, len(bins.pair_rows) // tiling.segment + 1, 3 + extra_count
    image, alpha, stops = new(channels, height, width), new(height, width), bins.starts.new_empty(tiles)
    peaks, states = new(tiles, channels), new(slots, 1 + channels, 32, tiling.tall)
    owners = splats2d.new_full((slots,), -1, dtype=torch.int32)
    launch(
        _blend, (tiles,), splats2d, extras, background, bins.pair_rows, bins.starts, image, alpha, stops, peaks, owners,
        states, extras.stride(0), width, height, extra_count=extra_count, wide=tiling.wide, tall=tiling.tall,
        segment=tiling.segment, unroll=tiling.unroll, num_warps=1,
    )  # fmt: skip
    return Blended(splats2d, extras, background, bins, tiling, image, alpha, stops, peaks, owners, states)


@triton.jit(do_not_specialize=["extras", "background", "extra_stride", "width", "height"])
def _blend(
    splats2d: tl.tensor,
    extras: tl.tensor,
    background: tl.tensor,
    pair_rows: tl.tensor,
    starts: tl.tensor,
    image: tl.tensor,
    alpha: tl.tensor,
    stops: tl.tensor,
    peaks: tl.tensor,
    owners: tl.tensor,
    states: tl.tensor,
    extra_stride: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    extra_count: tl.constexpr,
    wide: tl.constexpr,
    tall: tl.constexpr,
    segment: tl.constexpr,
    unroll: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    columns, lines, inside = tile_pixels(tile, width, height, wide, tall)
    xs, ys, transmittance = columns + 0.5, lines + 0.5, tl.where(inside, 1.0, 0.0)
    solid = tl.zeros([tall, 32], tl.float32)
    totals: tl.tuple = ()
    largest: tl.tuple = ()
    for _ in tl.static_range(3 + extra_count):
        totals += (solid,)
        largest += (tl.zeros([32], tl.int32),)

    start, end = tl.load(starts + tile), tl.load(starts + tile + 1)
    first = start
    while first < end:
        if (first > start) & ((first - start) % segment == 0):
            # Saves are at least `segment` pairs apart, also between tiles, so no two share a slot.
            places = state_places(states, first // segment, 3 + extra_count, tall)
            tl.store(owners + first // segment, tile)
            tl.store(places, transmittance)
            for channel in tl.static_range(3 + extra_count):
                tl.store(places + (1 + channel) * 32 * tall, totals[channel])
        ellipses, rows, live = load_ellipses(splats2d, pair_rows, first, end)
        values = load_values(splats2d, background, extras, extra_stride, rows, live, extra_count)
        largest = _widened(largest, values)
        group, loaded = 0, tl.minimum(end - first, 32).to(tl.int32)
        while group < loaded:
            for member in tl.static_range(unroll):
                covered = cover(ellipses, group + member, xs, ys, transmittance)
                totals, solid = _added(totals, covered[0], values, group + member), solid + covered[0]
                transmittance = covered[1]
            group += unroll
        first += 32
        if all_ended(transmittance):
            end = tl.minimum(first, end)

    tl.store(stops + tile, end)
    pixels, plane = lines.to(tl.int64) * width + columns[None, :], width.to(tl.int64) * height
    tl.store(alpha + pixels, solid, mask=inside)
    for channel in tl.static_range(3 + extra_count):
        total = totals[channel]
        if channel < 3:
            total += tl.load(background + channel)
        tl.store(image + channel * plane + pixels, total, mask=inside)
        peak = tl.max(largest[channel], axis=0).to(tl.float32, bitcast=True)
        tl.store(peaks + tile.to(tl.int64) * (3 + extra_count) + channel, peak)


@triton.jit
def _added(totals: tl.tuple, weight: tl.tensor, values: tl.tuple, lane: tl.tensor) -> tl.tuple:
    result: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        result += (totals[channel] + weight * from_lane(values[channel], lane)[None, :],)
    return result


@triton.jit
def _widened(largest: tl.tuple, values: tl.tuple) -> tl.tuple:
    """Sizes are compared by their bits, since a maximum of floats would drop a NaN."""
    result: tl.tuple = ()
    for channel in tl.static_range(len(values)):
        result += (tl.maximum(largest[channel], values[channel].to(tl.int32, bitcast=True) & 0x7FFFFFFF),)
    return result
