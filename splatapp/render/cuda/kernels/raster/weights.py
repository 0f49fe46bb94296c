"""Each splat's blend weight, with no image and no backward pass."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.render.cuda.kernels.common import launch
from splatapp.render.cuda.kernels.raster.binning import Bins
from splatapp.render.cuda.kernels.raster.sums import WEIGHT_SCALE
from splatapp.render.cuda.kernels.raster.tiles import Tiling, all_ended, cover, load_ellipses, tile_pixels


def blend_weights(splats2d: Tensor, bins: Bins, size: tuple[int, int], tiling: Tiling) -> Tensor:  # [m]
    sums = splats2d.new_zeros(len(splats2d), dtype=torch.int64)
    launch(
        _weigh, (len(bins.starts) - 1,), splats2d, bins.pair_rows, bins.starts, sums, *size, wide=tiling.wide,
        tall=tiling.tall, num_warps=1,
    )  # fmt: skip
    return sums.float() / WEIGHT_SCALE.value


@triton.jit(do_not_specialize=["width", "height"])
def _weigh(
    splats2d: tl.tensor,
    pair_rows: tl.tensor,
    starts: tl.tensor,
    sums: tl.tensor,  # [m] int64
    width: tl.tensor,
    height: tl.tensor,
    wide: tl.constexpr,
    tall: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    columns, lines, inside = tile_pixels(tile, width, height, wide, tall)
    xs, ys, transmittance = columns + 0.5, lines + 0.5, tl.where(inside, 1.0, 0.0)
    first, end = tl.load(starts + tile), tl.load(starts + tile + 1)
    while first < end:
        ellipses, rows, live = load_ellipses(splats2d, pair_rows, first, end)
        lane, loaded, weights = 0, tl.minimum(end - first, 32).to(tl.int32), tl.zeros([32], tl.float32)
        while lane < loaded:
            covered = cover(ellipses, lane, xs, ys, transmittance)
            weights = tl.where(tl.arange(0, 32) == lane, tl.sum(tl.sum(covered[0], axis=0), axis=0), weights)
            transmittance = covered[1]
            lane += 1
        tl.atomic_add(sums + rows, (weights * WEIGHT_SCALE).to(tl.int64), mask=live & (weights > 0.0), sem="relaxed")
        first += 32
        if all_ended(transmittance):
            end = tl.minimum(first, end)
