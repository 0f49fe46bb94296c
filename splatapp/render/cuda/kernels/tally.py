"""Adds what one view measured to each Gaussian's running sums."""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.core import tally as t
from splatapp.core.camera import Camera
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import gate_or_open, launch, program_rows, programs

_ROWS = 64


def tally_rows(
    sums: Tensor,
    index: Tensor,
    row_gradients: Tensor,
    camera: Camera,
    pixel_area: int,
    repeated: bool,
    gate: Tensor | None = None,
) -> None:
    assert sums.is_contiguous() and row_gradients.shape == (len(index), c.ROW_WIDTH)
    launch(
        _tally, (programs(len(index), _ROWS),), sums, index.contiguous(), row_gradients.contiguous(),
        gate_or_open(gate, sums.device), len(index), camera.width / 2, camera.height / 2, float(pixel_area),
        float(not repeated), block=_ROWS,
    )  # fmt: skip


@triton.jit(do_not_specialize=["index", "gate", "count"])
def _tally(
    sums: tl.tensor,  # [N, TALLY_WIDTH]
    index: tl.tensor,  # [count]
    row_gradients: tl.tensor,  # [count, ROW_WIDTH]
    gate: tl.tensor,
    count: tl.tensor,
    half_width: tl.tensor,
    half_height: tl.tensor,
    pixel_area: tl.tensor,
    in_pass: tl.tensor,  # 1.0 or 0.0
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows, columns = program_rows(block)[:, None], tl.arange(0, 8)[None, :]
    live = rows < tl.where(tl.load(gate) != 0, count, 0)
    measured = row_gradients + rows * c.ROW_WIDTH
    pull_x = tl.load(measured + c.X, mask=live, other=0.0) * half_width
    pull_y = tl.load(measured + c.Y, mask=live, other=0.0) * half_height
    weight = tl.load(measured + c.WEIGHT, mask=live, other=0.0) * pixel_area
    added = tl.where(columns == t.GROWTH_SUM, tl.load(measured + c.GROWTH, mask=live, other=0.0), 0.0)
    added = tl.where(columns == t.VIEWS, 1.0, added)
    added = tl.where(columns == t.PULL_SUM, tl.sqrt(pull_x * pull_x + pull_y * pull_y), added)
    added = tl.where((columns == t.PASS_DEGREE) & (weight >= t.SEEN_WEIGHT), in_pass, added)
    added = tl.where(columns == t.PASS_VISIBILITY, weight * in_pass, added)

    mask = live & (columns < t.TALLY_WIDTH)
    places = sums + tl.load(index + rows, mask=live, other=0).to(tl.int64) * t.TALLY_WIDTH + columns
    before = tl.load(places, mask=mask, other=0.0)
    tl.store(places, tl.where(columns == t.WEIGHT_PEAK, tl.maximum(before, weight), before + added), mask=mask)
