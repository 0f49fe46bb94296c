"""The sums behind the duplicate-safe scatter: each group in row order, with no atomics."""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.render.cuda.kernels.common import launch, program_rows, programs

_GROUPS, _COLUMNS = 16, 64


def sum_segments(rows: Tensor, order: Tensor | None, starts: Tensor) -> Tensor:  # [M, C], [M], [U + 1] -> [U, C]
    groups, width = len(starts) - 1, rows.shape[1]
    sums = rows.new_empty(groups, width)
    unit = 1 if width % 4 else 4
    launch(
        _sum_segments, (programs(groups, _GROUPS), programs(width, _COLUMNS)), rows.contiguous(),
        starts if order is None else order, starts, sums, groups, width // unit,
        ordered=order is not None, unit=unit, block=_GROUPS, span=_COLUMNS,
    )  # fmt: skip
    return sums


@triton.jit(do_not_specialize=["order", "starts", "count", "units"])
def _sum_segments(
    rows: tl.tensor,
    order: tl.tensor,  # read only if `ordered`
    starts: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    units: tl.tensor,  # the width, in loads of `unit` floats
    ordered: tl.constexpr,
    unit: tl.constexpr,
    block: tl.constexpr,
    span: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    groups, width = program_rows(block), units * unit
    columns = (tl.program_id(1) * span + tl.arange(0, span))[None, :]
    first = tl.load(starts + groups, mask=groups < count, other=0)
    lengths = (tl.load(starts + groups + 1, mask=groups < count, other=0) - first).to(tl.int32)
    total = tl.zeros([block, span], tl.float32)
    turn, longest = 0, tl.max(lengths, axis=0)
    while turn < longest:
        live, places = turn < lengths, first.to(tl.int64) + turn
        if ordered:
            places = tl.load(order + places, mask=live, other=0).to(tl.int64)
        total += tl.load(rows + places[:, None] * width + columns, mask=live[:, None] & (columns < width), other=0.0)
        turn += 1
    tl.store(sums + groups[:, None] * width + columns, total, mask=(groups < count)[:, None] & (columns < width))
