"""Converts splats2d to the separate arrays that gsplat's rasteriser takes, and its gradients back."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import THREADS, launch, load_quad, program_rows, programs, store_quad
from splatapp.render.cuda.splats import SplatGradients, Splats

_PAIRS = 512


def split_columns(splats2d: Tensor, channels: int) -> Splats:
    count = len(splats2d)
    floats = (splats2d.new_empty(1, count, *shape) for shape in ((2,), (3,), (channels,), (), ()))
    splats = Splats._make([*floats, splats2d.new_empty(1, count, 2, dtype=torch.int32)])
    launch(_split, (programs(count),), splats2d.contiguous(), *splats, count, channels, block=THREADS)
    return splats


def join_gradients(gradients: SplatGradients, camera: Camera) -> Tensor:  # [m, SPLAT2D_WIDTH]
    _, count, channels = gradients.channels.shape
    splats2d, half_size = gradients.channels.new_empty(count, c.SPLAT2D_WIDTH), (camera.width / 2, camera.height / 2)
    launch(_join, (programs(count),), splats2d, *gradients, count, channels, *half_size, block=THREADS)
    return splats2d


def ties_by_id(keys: Tensor, pair_rows: Tensor, ids: Tensor) -> Tensor:
    """`pair_rows`, with each run of equal sorted `keys` in the order of its rows' `ids`.

    Ties are few and short, so this is one pass over the pairs where sorting the rows by id would be a dozen launches.
    """
    ordered = torch.empty_like(pair_rows)
    launch(
        _break_ties, (programs(len(keys), _PAIRS),), keys, pair_rows, ids.contiguous(), ordered, len(keys), block=_PAIRS
    )
    return ordered


@triton.jit(do_not_specialize=["count", "channel_count"])
def _split(
    splats2d: tl.tensor,
    centres: tl.tensor,
    conics: tl.tensor,
    channels: tl.tensor,
    opacities: tl.tensor,
    depths: tl.tensor,
    radii: tl.tensor,
    count: tl.tensor,
    channel_count: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    row = program_rows(block)
    live, source, shades = row < count, splats2d + row * c.SPLAT2D_WIDTH, channels + row * channel_count
    x, y, conic_a, conic_b = load_quad(source, live)
    conic_c, opacity, red, green = load_quad(source + 4, live)
    blue, depth, radius_x, radius_y = load_quad(source + 8, live)
    tl.store(centres + 2 * row, x, mask=live)
    tl.store(centres + 2 * row + 1, y, mask=live)
    tl.store(conics + 3 * row, conic_a, mask=live)
    tl.store(conics + 3 * row + 1, conic_b, mask=live)
    tl.store(conics + 3 * row + 2, conic_c, mask=live)
    tl.store(shades, red, mask=live)
    tl.store(shades + 1, green, mask=live)
    tl.store(shades + 2, blue, mask=live)
    tl.store(shades + 3, 0.0, mask=live)
    tl.store(shades + 4, depth, mask=row < tl.where(channel_count > 4, count, 0))
    tl.store(opacities + row, opacity, mask=live)
    tl.store(depths + row, depth, mask=live)
    tl.store(radii + 2 * row, tl.minimum(radius_x, c.LARGEST_RADIUS).to(tl.int32), mask=live)
    tl.store(radii + 2 * row + 1, tl.minimum(radius_y, c.LARGEST_RADIUS).to(tl.int32), mask=live)


@triton.jit(do_not_specialize=["count", "channel_count"])
def _join(
    splats2d: tl.tensor,
    absgrads: tl.tensor,
    centres: tl.tensor,
    conics: tl.tensor,
    channels: tl.tensor,
    opacities: tl.tensor,
    count: tl.tensor,
    channel_count: tl.tensor,
    half_width: tl.tensor,
    half_height: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    row = program_rows(block)
    live, target, shades = row < count, splats2d + row * c.SPLAT2D_WIDTH, channels + row * channel_count
    x, y = tl.load(centres + 2 * row, mask=live), tl.load(centres + 2 * row + 1, mask=live)
    conic_a, conic_b = tl.load(conics + 3 * row, mask=live), tl.load(conics + 3 * row + 1, mask=live)
    conic_c, opacity = tl.load(conics + 3 * row + 2, mask=live), tl.load(opacities + row, mask=live)
    red, green = tl.load(shades, mask=live), tl.load(shades + 1, mask=live)
    blue, weight = tl.load(shades + 2, mask=live), tl.load(shades + 3, mask=live)
    depth = tl.load(shades + 4, mask=row < tl.where(channel_count > 4, count, 0), other=0.0)
    absgrad_x = tl.load(absgrads + 2 * row, mask=live) * half_width
    absgrad_y = tl.load(absgrads + 2 * row + 1, mask=live) * half_height
    store_quad(target, live, (x, y, conic_a, conic_b))
    store_quad(target + 4, live, (conic_c, opacity, red, green))
    store_quad(target + 8, live, (blue, depth, weight, tl.sqrt(absgrad_x * absgrad_x + absgrad_y * absgrad_y)))


@triton.jit
def _tied(keys: tl.tensor, others: tl.tensor, key: tl.tensor, possible: tl.tensor) -> tl.tensor:
    return possible & (tl.load(keys + others, mask=possible, other=0) == key)


@triton.jit
def _id_of(pair_rows: tl.tensor, ids: tl.tensor, pairs: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(ids + tl.load(pair_rows + pairs, mask=mask, other=0), mask=mask, other=0)


@triton.jit(do_not_specialize=["ids", "count"])
def _break_ties(
    keys: tl.tensor,
    pair_rows: tl.tensor,
    ids: tl.tensor,
    ordered: tl.tensor,
    count: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    pairs = program_rows(block)
    live = pairs < count
    key = tl.load(keys + pairs, mask=live, other=0)
    behind, ahead = _tied(keys, pairs - 1, key, live & (pairs > 0)), _tied(keys, pairs + 1, key, pairs + 1 < count)
    own, places, distance = _id_of(pair_rows, ids, pairs, behind | ahead), pairs, 1
    # A pair moves by one for each tied pair that is on the wrong side of it.
    while tl.max((behind | ahead).to(tl.int32), axis=0) > 0:
        places -= (behind & (_id_of(pair_rows, ids, pairs - distance, behind) > own)).to(tl.int64)
        places += (ahead & (_id_of(pair_rows, ids, pairs + distance, ahead) < own)).to(tl.int64)
        distance += 1
        behind = _tied(keys, pairs - distance, key, behind & (pairs >= distance))
        ahead = _tied(keys, pairs + distance, key, ahead & (pairs + distance < count))
    tl.store(ordered + places, tl.load(pair_rows + pairs, mask=live, other=0), mask=live)
