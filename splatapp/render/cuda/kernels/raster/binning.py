"""From splats to each tile's list in order of depth.

Splats are sorted by depth once, and (splat, tile) pairs then by tile alone. Both sorts have short keys.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.core.tensors import indices
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import THREADS, launch, load_quad, program_rows, programs
from splatapp.render.cuda.kernels.raster.tiles import Tiling

_FIRST_KEY = -(2**15)  # of tile 0, so that int16 holds as many tiles as it can
MOST_SHORT_KEYS = 2**16 - 1  # tiles; one more key marks a pair that is not used
_PAIRS = 256  # of a program


class Bins(NamedTuple):
    pair_rows: Tensor  # [capacity] rows of splats2d, by tile and then by depth
    starts: Tensor  # [tiles + 1] where each tile's pairs begin
    needed: Tensor  # [] int64; if it is above the capacity, the farthest splats are missing


def bin_splats(splats2d: Tensor, ids: Tensor, size: tuple[int, int], tiling: Tiling, capacity: int | None) -> Bins:
    """For `splats2d` [m, SPLAT2D_WIDTH] with m > 0, in an image of `size` (width, height). A row of zeros has no pair.

    With no `capacity`, this waits for the device to learn how many pairs there are.
    """
    count, tiles, shape = len(splats2d), tiling.tiles(*size), {"wide": tiling.wide, "high": tiling.high}
    ties = ids if ids.dtype == torch.int32 else ids.argsort(stable=True).argsort().int()
    depth_keys, areas = ids.new_empty(count, dtype=torch.int64), ids.new_empty(count, dtype=torch.int32)
    launch(_measure, (programs(count),), splats2d, ties, depth_keys, areas, count, *size, **shape, block=THREADS)
    order = depth_keys.sort(stable=True).indices
    ends = areas.index_select(0, order).cumsum(0)
    needed = ends[-1].clone()
    capacity = capacity or max(1, int(needed))
    pair_dtype = indices.index_dtype(capacity + max(_PAIRS, 2 * tiling.segment))  # kernels count past the last pair

    keys = ids.new_empty(capacity, dtype=torch.int16 if tiles <= MOST_SHORT_KEYS else torch.int32)
    rows = ids.new_empty(capacity, dtype=indices.index_dtype(count))
    launch(
        _emit, (programs(capacity, _PAIRS),), splats2d, order, ends.clamp_(max=capacity).to(pair_dtype), keys, rows,
        count, 1 << (count.bit_length() - 1), capacity, *size, tiles, **shape, first_key=_FIRST_KEY, block=_PAIRS,
    )  # fmt: skip
    del depth_keys, areas, order, ends  # the sort is the peak of a step's memory
    rows, starts = _by_tile(keys, rows, tiles)
    return Bins(rows, starts.to(pair_dtype), needed)


def _by_tile(keys: Tensor, rows: Tensor, tiles: int) -> tuple[Tensor, Tensor]:  # [P], [P] -> [P], [tiles + 1]
    """A stable sort of `rows` by `keys`, and where each tile starts in it."""
    tile_keys = torch.arange(_FIRST_KEY, _FIRST_KEY + tiles + 1, dtype=keys.dtype, device=keys.device)
    pieces = []
    for some_keys, some_rows in zip(keys.split(indices.INT32_LIMIT), rows.split(indices.INT32_LIMIT), strict=True):
        ascending, places = some_keys.sort(stable=True)  # on a GPU, torch sorts no more than this at once
        pieces.append((ascending, some_rows.index_select(0, places), torch.searchsorted(ascending, tile_keys)))
    if len(pieces) == 1:
        return pieces[0][1:]
    starts = torch.stack([piece[2] for piece in pieces]).sum(0)
    filled = starts.clone()
    for ascending, some_rows, own_starts in pieces:
        shifts = (filled - own_starts).index_select(0, ascending.int() - _FIRST_KEY)
        rows.index_copy_(0, shifts + torch.arange(len(shifts), device=keys.device), some_rows)
        filled += own_starts.diff(append=own_starts.new_full((1,), len(shifts)))
    return rows, starts


@triton.jit
def _span(centre: tl.tensor, radius: tl.tensor, pixels: tl.tensor, side: tl.constexpr) -> tl.tuple:
    """The first tile that holds a pixel centre within `radius`, and how many do."""
    low, high = tl.maximum(tl.ceil(centre - radius - 0.5), 0.0), tl.minimum(centre + radius - 0.5, pixels - 1.0)
    first = low.to(tl.int32) // side
    return first, tl.where(high >= low, high.to(tl.int32) // side - first + 1, 0)


@triton.jit(do_not_specialize=["ties", "count", "width", "height"])
def _measure(
    splats2d: tl.tensor,
    ties: tl.tensor,  # [count] int32, which orders splats of one depth
    depth_keys: tl.tensor,  # [count]
    areas: tl.tensor,  # [count] tiles in each splat's box
    count: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    wide: tl.constexpr,
    high: tl.constexpr,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows = program_rows(block)
    live, starts = rows < count, splats2d + rows * c.SPLAT2D_WIDTH
    x, y, _, _ = load_quad(starts, live)
    _, depth, radius_x, radius_y = load_quad(starts + 8, live)
    # The bits of positive floats are in the order of their values.
    key = (depth.to(tl.int32, bitcast=True).to(tl.int64) << 32) + tl.load(ties + rows, mask=live, other=0)
    tl.store(depth_keys + rows, key, mask=live)
    tl.store(areas + rows, _span(x, radius_x, width, wide)[1] * _span(y, radius_y, height, high)[1], mask=live)


@triton.jit(do_not_specialize=["count", "first_stride", "capacity", "width", "height", "tiles"])
def _emit(
    splats2d: tl.tensor,
    order: tl.tensor,  # [count] rows by depth
    ends: tl.tensor,  # [count] in that order, the pair after each splat's last
    keys: tl.tensor,  # [capacity]
    pair_rows: tl.tensor,  # [capacity]
    count: tl.tensor,
    first_stride: tl.tensor,  # the largest power of two up to `count`
    capacity: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    tiles: tl.tensor,
    wide: tl.constexpr,
    high: tl.constexpr,
    first_key: tl.constexpr,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    """A thread takes one tile of one splat's box, so a splat that fills the screen holds nobody up."""
    first, total = tl.program_id(0).to(ends.dtype.element_ty) * block, tl.load(ends + count - 1)
    pairs = first + tl.arange(0, block)
    tile, rows = tl.zeros([block], tl.int32) + tiles, tl.zeros([block], tl.int64)
    if first < total:
        ranks, before, stride = tl.zeros([block], tl.int64), pairs * 0, first_stride
        while stride > 0:
            end = tl.load(ends + tl.minimum(ranks + stride, count) - 1)
            ranks, before = tl.where(end <= pairs, ranks + stride, ranks), tl.where(end <= pairs, end, before)
            stride //= 2
        live, place = pairs < total, (pairs - before).to(tl.int32)
        rows = tl.load(order + ranks, mask=live, other=0)
        x, y, a, b = load_quad(splats2d + rows * c.SPLAT2D_WIDTH, live)
        d, opacity, _, _ = load_quad(splats2d + rows * c.SPLAT2D_WIDTH + 4, live)
        _, _, radius_x, radius_y = load_quad(splats2d + rows * c.SPLAT2D_WIDTH + 8, live)
        left, columns = _span(x, radius_x, width, wide)
        columns = tl.maximum(columns, 1)
        tile_x, tile_y = left + place % columns, _span(y, radius_y, height, high)[0] + place // columns
        least = _least_exponent(tile_x * wide + 0.5 - x, tile_y * high + 0.5 - y, a, b, d, wide, high)
        touches = live & (least <= tl.log(opacity / c.MIN_ALPHA) + 0.01)
        tile = tl.where(touches, tile_y * ((width + wide - 1) // wide) + tile_x, tile)
    tl.store(keys + pairs, (tile + first_key).to(keys.dtype.element_ty), mask=pairs < capacity)
    tl.store(pair_rows + pairs, rows.to(pair_rows.dtype.element_ty), mask=pairs < capacity)


@triton.jit
def _least_exponent(
    low_x: tl.tensor, low_y: tl.tensor, a: tl.tensor, b: tl.tensor, d: tl.tensor, wide: tl.constexpr, high: tl.constexpr
) -> tl.tensor:
    """Over a tile whose first pixel is at (low_x, low_y) from the centre. It lies on an edge that faces the centre."""
    high_x, high_y = low_x + (wide - 1), low_y + (high - 1)
    near_x, near_y = tl.minimum(tl.maximum(low_x, 0.0), high_x), tl.minimum(tl.maximum(low_y, 0.0), high_y)
    best_y = tl.minimum(tl.maximum(low_y, -b * near_x / d), high_y)
    best_x = tl.minimum(tl.maximum(low_x, -b * near_y / a), high_x)
    return tl.minimum(
        0.5 * (a * near_x * near_x + d * best_y * best_y) + b * near_x * best_y,
        0.5 * (a * best_x * best_x + d * near_y * near_y) + b * best_x * near_y,
    )
