"""Adam over the rows that a step saw and the colour bands in use, in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from splatapp.core.params import MAX_PARAMS_WIDTH
from splatapp.core.tensors.devices import uploaded
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import eighths, launch, program_rows, programs, row_limits, rows_in_use
from splatapp.render.cuda.kernels.ellipse import along, from_axes, unit_axes
from splatapp.render.engine import AdamStep

_ROWS = 16


def adam_rows(params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
    assert moments.is_contiguous() and gradients.shape == (len(index), len(step.rates))
    gradients, rates = gradients.contiguous(), uploaded(step.rates.float(), params.device)
    paces = gradients.new_ones(len(index)) if step.paces is None else step.paces.contiguous()
    launch(
        _adam, (programs(len(index), _ROWS),), params, moments, index.contiguous(), gradients, rates, paces,
        *row_limits(step.gate, step.count, index), eighths(params), eighths(gradients),
        float(1 - step.beta1), float(1 - step.beta2), float(step.epsilon), int(step.own_axes),
        block=_ROWS, widest=MAX_PARAMS_WIDTH,
    )  # fmt: skip


@triton.jit
def _column(tile: tl.tensor, number: tl.constexpr) -> tl.tensor:  # [block, widest] -> [block, 1]
    """From registers: loading it again could see what another thread of the row has stored since."""
    return tl.sum(tl.where(tl.arange(0, tile.shape[1])[None, :] == number, tile, 0.0), axis=1)[:, None]


@triton.jit
def _mean(tile: tl.tensor) -> tl.tuple:
    return _column(tile, 0), _column(tile, 1), _column(tile, 2)


@triton.jit
def _spread(vector: tl.tuple, columns: tl.tensor) -> tl.tensor:
    return tl.where(columns == 0, vector[0], tl.where(columns == 1, vector[1], vector[2]))


@triton.jit
def _unit(w: tl.tensor, i: tl.tensor, j: tl.tensor, k: tl.tensor) -> tl.tuple:
    shrink = 1.0 / tl.maximum(tl.sqrt(w * w + i * i + j * j + k * k), 1e-12)
    return w * shrink, i * shrink, j * shrink, k * shrink


@triton.jit
def _stride(log_scale: tl.tensor) -> tl.tensor:
    stride = tl.exp(log_scale * c.STRIDE_POWER) * c.STRIDE_SCALE**-c.STRIDE_POWER
    return tl.minimum(tl.maximum(stride, 1 / c.STRIDE_LIMIT), c.STRIDE_LIMIT)


@triton.jit(
    do_not_specialize=["index", "paces", "gate", "limit", "count", "params_eighths", "used_eighths", "own_axes"]
)
def _adam(
    gaussians: tl.tensor,  # [N, P]
    moments: tl.tensor,  # [N, 2, P]
    index: tl.tensor,  # [count]
    gradients: tl.tensor,  # [count, A]
    rates: tl.tensor,  # [A]
    paces: tl.tensor,  # [count]
    gate: tl.tensor,
    limit: tl.tensor,
    count: tl.tensor,
    params_eighths: tl.tensor,
    used_eighths: tl.tensor,
    first_rate: tl.tensor,
    second_rate: tl.tensor,
    epsilon: tl.tensor,
    own_axes: tl.tensor,
    block: tl.constexpr,
    widest: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows, columns = program_rows(block)[:, None], tl.arange(0, widest)[None, :]
    stride, used = params_eighths * 8, used_eighths * 8
    live = rows < rows_in_use(gate, limit, count)
    pace = tl.load(paces + rows, mask=live, other=0.0)
    live &= pace > 0.0
    mask = live & (columns < used)
    starts = tl.load(index + rows, mask=live, other=0).to(tl.int64) * stride
    parameters, firsts = gaussians + starts + columns, moments + 2 * starts + columns

    gradient = tl.load(gradients + rows * used + columns, mask=mask, other=0.0)
    first, second = tl.load(firsts, mask=mask, other=0.0), tl.load(firsts + stride, mask=mask, other=0.0)
    values, rate = tl.load(parameters, mask=mask, other=0.0), tl.load(rates + columns, mask=columns < used, other=0.0)
    axes = unit_axes(_unit(_column(values, 6), _column(values, 7), _column(values, 8), _column(values, 9)))
    turned = (columns < 3) & (own_axes != 0)
    gradient = tl.where(turned, _spread(along(axes, _mean(gradient)), columns), gradient)
    gradient = tl.where(tl.abs(gradient) < c.LARGEST_GRADIENT, gradient, 0.0)
    first += (gradient - first) * first_rate
    second += (gradient * gradient - second) * second_rate
    tl.store(firsts, first, mask=mask)
    tl.store(firsts + stride, second, mask=mask)
    change = rate * (first / (tl.sqrt(second) + epsilon)) * pace
    x, y, z = _mean(change)
    strides = x * _stride(_column(values, 3)), y * _stride(_column(values, 4)), z * _stride(_column(values, 5))
    change = tl.where(turned, _spread(from_axes(axes, strides), columns), change)
    tl.store(parameters, values - change, mask=mask)
