"""Adds what one view measured to each Gaussian's densify stats."""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.core import densify_stats as t
from splatapp.core.camera import Camera
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import gate_or_open, launch, program_rows, programs

_ROWS = 64


def accumulate_stats(
    stats: Tensor,
    index: Tensor,
    grad_splats2d: Tensor,
    camera: Camera,
    pixel_area: int,
    repeated: bool,
    gate: Tensor | None = None,
) -> None:
    assert stats.is_contiguous() and grad_splats2d.shape == (len(index), c.SPLAT2D_WIDTH)
    launch(
        _accumulate, (programs(len(index), _ROWS),), stats, index.contiguous(), grad_splats2d.contiguous(),
        gate_or_open(gate, stats.device), len(index), camera.width / 2, camera.height / 2, float(pixel_area),
        float(not repeated), block=_ROWS,
    )  # fmt: skip


@triton.jit(do_not_specialize=["index", "gate", "count"])
def _accumulate(
    stats: tl.tensor,  # [N, STATS_WIDTH]
    index: tl.tensor,  # [count]
    grad_splats2d: tl.tensor,  # [count, SPLAT2D_WIDTH]
    gate: tl.tensor,
    count: tl.tensor,
    half_width: tl.tensor,
    half_height: tl.tensor,
    pixel_area: tl.tensor,
    in_epoch: tl.tensor,  # 1.0 or 0.0
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows, columns = program_rows(block)[:, None], tl.arange(0, 8)[None, :]
    live = rows < tl.where(tl.load(gate) != 0, count, 0)
    measured = grad_splats2d + rows * c.SPLAT2D_WIDTH
    grad2d_x = tl.load(measured + c.X, mask=live, other=0.0) * half_width
    grad2d_y = tl.load(measured + c.Y, mask=live, other=0.0) * half_height
    weight = tl.load(measured + c.WEIGHT, mask=live, other=0.0) * pixel_area
    added = tl.where(columns == t.ABSGRAD_SUM, tl.load(measured + c.ABSGRAD, mask=live, other=0.0), 0.0)
    added = tl.where(columns == t.VIEWS, 1.0, added)
    added = tl.where(columns == t.GRAD2D_SUM, tl.sqrt(grad2d_x * grad2d_x + grad2d_y * grad2d_y), added)
    added = tl.where((columns == t.EPOCH_VIEW_DEGREE) & (weight >= t.SEEN_WEIGHT), in_epoch, added)
    added = tl.where(columns == t.EPOCH_VISIBILITY, weight * in_epoch, added)

    mask = live & (columns < t.STATS_WIDTH)
    places = stats + tl.load(index + rows, mask=live, other=0).to(tl.int64) * t.STATS_WIDTH + columns
    before = tl.load(places, mask=mask, other=0.0)
    tl.store(places, tl.where(columns == t.WEIGHT_PEAK, tl.maximum(before, weight), before + added), mask=mask)
