"""Adam over the rows that a step saw and the colour bands in use, in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.core.params import MAX_PARAMS_WIDTH
from splatapp.core.tensors.devices import uploaded
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import eighths, launch, program_rows, programs, row_limits, rows_in_use
from splatapp.render.engine import AdamStep

_ROWS = 16


def adam_rows(params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
    assert moments.is_contiguous() and gradients.shape == (len(index), len(step.rates))
    gradients, rates = gradients.contiguous(), uploaded(step.rates.float(), params.device)
    launch(
        _adam, (programs(len(index), _ROWS),), params, moments, index.contiguous(), gradients, rates,
        *row_limits(step.gate, step.count, index), eighths(params), eighths(gradients),
        float(1 - step.beta1), float(1 - step.beta2), float(step.epsilon), block=_ROWS, widest=MAX_PARAMS_WIDTH,
    )  # fmt: skip


@triton.jit(do_not_specialize=["index", "gate", "limit", "count", "params_eighths", "used_eighths"])
def _adam(
    gaussians: tl.tensor,  # [N, P]
    moments: tl.tensor,  # [N, 2, P]
    index: tl.tensor,  # [count]
    gradients: tl.tensor,  # [count, A]
    rates: tl.tensor,  # [A]
    gate: tl.tensor,
    limit: tl.tensor,
    count: tl.tensor,
    params_eighths: tl.tensor,
    used_eighths: tl.tensor,
    first_rate: tl.tensor,
    second_rate: tl.tensor,
    epsilon: tl.tensor,
    block: tl.constexpr,
    widest: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows, columns = program_rows(block)[:, None], tl.arange(0, widest)[None, :]
    stride, used = params_eighths * 8, used_eighths * 8
    live = rows < rows_in_use(gate, limit, count)
    mask = live & (columns < used)
    starts = tl.load(index + rows, mask=live, other=0).to(tl.int64) * stride
    parameters, firsts = gaussians + starts + columns, moments + 2 * starts + columns

    gradient = tl.load(gradients + rows * used + columns, mask=mask, other=0.0)
    first, second = tl.load(firsts, mask=mask, other=0.0), tl.load(firsts + stride, mask=mask, other=0.0)
    values, rate = tl.load(parameters, mask=mask, other=0.0), tl.load(rates + columns, mask=columns < used, other=0.0)
    gradient = tl.where(tl.abs(gradient) < c.LARGEST_GRADIENT, gradient, 0.0)
    first += (gradient - first) * first_rate
    second += (gradient * gradient - second) * second_rate
    tl.store(firsts, first, mask=mask)
    tl.store(firsts + stride, second, mask=mask)
    tl.store(parameters, values - rate * (first / (tl.sqrt(second) + epsilon)), mask=mask)
