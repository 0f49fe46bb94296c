"""Adds what one view measured to each Gaussian's densify stats."""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.core import densify_stats as t
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import launch, program_rows, programs, row_limits, rows_in_use
from splatapp.render.engine import StatsStep

_ROWS = 64


def accumulate_stats(stats: Tensor, index: Tensor, grad_splats2d: Tensor, step: StatsStep) -> None:
    assert stats.is_contiguous() and grad_splats2d.shape == (len(index), c.SPLAT2D_WIDTH)
    launch(
        _accumulate, (programs(len(index), _ROWS),), stats, index.contiguous(), grad_splats2d.contiguous(),
        *row_limits(step.gate, step.count, index), step.size[0] / 2, step.size[1] / 2, float(step.pixel_area),
        float(not step.repeated), block=_ROWS,
    )  # fmt: skip


@triton.jit(do_not_specialize=["index", "gate", "limit", "count"])
def _accumulate(
    stats: tl.tensor,  # [N, STATS_WIDTH]
    index: tl.tensor,  # [count]
    grad_splats2d: tl.tensor,  # [count, SPLAT2D_WIDTH]
    gate: tl.tensor,
    limit: tl.tensor,
    count: tl.tensor,
    half_width: tl.tensor,
    half_height: tl.tensor,
    pixel_area: tl.tensor,
    in_epoch: tl.tensor,  # 1.0 or 0.0
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows, columns = program_rows(block)[:, None], tl.arange(0, 8)[None, :]
    live = rows < rows_in_use(gate, limit, count)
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
