"""The splat that makes each pixel half opaque."""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.render.cuda.kernels.common import launch
from splatapp.render.cuda.kernels.raster.binning import Bins
from splatapp.render.cuda.kernels.raster.tiles import Tiling, all_ended, cover, from_lane, load_ellipses, tile_pixels


def median_rows(splats2d: Tensor, bins: Bins, size: tuple[int, int], tiling: Tiling) -> Tensor:  # [H, W]
    medians = bins.pair_rows.new_empty(size[::-1])
    launch(
        _find, (len(bins.starts) - 1,), splats2d, bins.pair_rows, bins.starts, medians, *size, wide=tiling.wide,
        tall=tiling.tall, num_warps=1,
    )  # fmt: skip
    return medians


@triton.jit(do_not_specialize=["width", "height"])
def _find(
    splats2d: tl.tensor,
    pair_rows: tl.tensor,
    starts: tl.tensor,
    medians: tl.tensor,  # [H, W]
    width: tl.tensor,
    height: tl.tensor,
    wide: tl.constexpr,
    tall: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    columns, lines, inside = tile_pixels(tile, width, height, wide, tall)
    xs, ys, transmittance = columns + 0.5, lines + 0.5, tl.where(inside, 1.0, 0.0)
    found = tl.zeros([tall, 32], medians.dtype.element_ty) - 1
    first, end = tl.load(starts + tile), tl.load(starts + tile + 1)
    while first < end:
        ellipses, rows, _ = load_ellipses(splats2d, pair_rows, first, end)
        lane, loaded = 0, tl.minimum(end - first, 32).to(tl.int32)
        while lane < loaded:
            behind = cover(ellipses, lane, xs, ys, transmittance)[1]
            found = tl.where((transmittance > 0.5) & (behind <= 0.5), from_lane(rows, lane)[None, :], found)
            transmittance = tl.where(behind > 0.5, behind, 0.0)
            lane += 1
        first += 32
        if all_ended(transmittance):
            end = tl.minimum(first, end)
    tl.store(medians + lines.to(tl.int64) * width + columns[None, :], found, mask=inside)
