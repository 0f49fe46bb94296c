"""Adam over the rows that a step saw and the colour bands in use."""

from math import log

import numpy as np

from splatapp.core.params import LOG_SCALE, MEAN, SH
from splatapp.render.conventions import LARGEST_GRADIENT, STRIDE_LIMIT, STRIDE_POWER, STRIDE_SCALE
from splatapp.render.cpu.footprint import along, from_axes, orientation
from splatapp.render.engine import AdamStep
from splatapp.simd import wide
from splatapp.simd.blocks import point_at_rows, point_at_run, read_block, write_block
from splatapp.simd.jit import inlined, kernel, subroutine
from splatapp.simd.lanes import WIDTH, Lanes, exp, maximum, minimum, sqrt, where
from splatapp.simd.memory import CACHE_LINE, Block, Pointer, at, load, next_task, prefetch, store, viewed_as, widened
from splatapp.simd.threads import run_tasks, task_count

ROWS_PER_TASK = 2048
LIST_VECTORS = 2 * ROWS_PER_TASK // wide.WIDTH  # room for an int64 for each row of a task
# Decaying moments stop short of the denormal range, where some CPUs are a hundred times slower.
_SMALLEST_FIRST, _SMALLEST_SECOND = 1e-30, 1e-34
_FIRST_RATE, _SECOND_RATE, _EPSILON, _OWN_AXES, _RATES = range(5)
_LOG_STRIDE_SCALE, _LOG_STRIDE_LIMIT = log(STRIDE_SCALE), log(STRIDE_LIMIT)


def pack_step(step: AdamStep, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The settings [_RATES + A] as `update_block` takes them, and the pace of each of the `rows`."""
    settings = np.concatenate([[1 - step.beta1, 1 - step.beta2, step.epsilon, step.own_axes], step.rates.numpy()])
    return settings.astype(np.float32), np.ones(rows, np.float32) if step.paces is None else step.paces.numpy()


def adam(params: np.ndarray, moments: np.ndarray, index: np.ndarray, gradients: np.ndarray, step: AdamStep) -> None:
    tasks = task_count(len(index), ROWS_PER_TASK)
    run_tasks(_adam, tasks, params, moments, index, gradients, *pack_step(step, len(index)))


@inlined
def list_moving(task: int, index: np.ndarray, paces: np.ndarray, rows: Pointer, ids: Pointer) -> int:
    """Write the task's rows that have a pace and their entries of `index`, and return how many there are."""
    count = 0
    for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(index))):
        rows[count], ids[count] = row, index[row]
        count += paces[row] > 0
    return count


@inlined
def _stride(log_scale: Lanes) -> Lanes:
    return exp(minimum(maximum((log_scale - _LOG_STRIDE_SCALE) * STRIDE_POWER, -_LOG_STRIDE_LIMIT), _LOG_STRIDE_LIMIT))


@inlined
def _change(gradient: Lanes, firsts: Pointer, seconds: Pointer, column: int, settings: Pointer) -> Lanes:
    gradient = where(abs(gradient) < LARGEST_GRADIENT, gradient, 0.0)
    first, second = load(firsts, column), load(seconds, column)
    first += (gradient - first) * settings[_FIRST_RATE]
    first = where(abs(first) > _SMALLEST_FIRST, first, 0.0)
    second = maximum(second + (gradient * gradient - second) * settings[_SECOND_RATE], _SMALLEST_SECOND)
    store(firsts, column, first)
    store(seconds, column, second)
    return load(settings, _RATES + column) * (first / (sqrt(second) + settings[_EPSILON]))


@subroutine
def update_block(
    params: np.ndarray,  # [N, P]
    moments: np.ndarray,  # [N, 2, P]
    paces: np.ndarray,  # [U]
    rows: Pointer,  # the block's places in `paces`
    ids: Pointer,  # of the block's Gaussians, and then of those that will follow
    remaining: int,  # how many `ids` there are
    gaussian: Block,  # the first SH columns of the block's params
    gradients: Pointer,
    starts: Pointer,  # where in `gradients` each lane's row is
    settings: np.ndarray,
) -> None:
    """The first WIDTH columns, which hold the mean, are turned with a Gaussian to a lane. Adam goes row by row."""
    stride, columns, count = params.shape[1], len(settings) - _RATES, min(wide.WIDTH, remaining)
    head, heads = wide.stack_block(WIDTH), viewed_as(wide.stack_block(WIDTH), np.float32)
    places, axes = viewed_as(wide.stack_block(2), np.int64), orientation(gaussian)[2]
    read_block(gradients, starts, WIDTH, head)
    if settings[_OWN_AXES]:
        head[MEAN], head[MEAN + 1], head[MEAN + 2] = along(axes, (head[MEAN], head[MEAN + 1], head[MEAN + 2]))
    point_at_run(places, 0, count, WIDTH)
    write_block(heads, places, WIDTH, head)

    for lane in range(count):
        ahead = widened(ids[min(lane + wide.WIDTH, remaining - 1)]) * stride
        for column in range(0, columns, CACHE_LINE):
            prefetch(params, ahead + column)
            prefetch(moments, 2 * ahead + column)
            prefetch(moments, 2 * ahead + stride + column)
        parameters, firsts = at(params, ids[lane] * stride), at(moments, 2 * ids[lane] * stride)
        seconds, own = at(firsts, stride), at(gradients, starts[lane])
        pace = paces[rows[lane]]
        store(heads, lane * WIDTH, _change(load(heads, lane * WIDTH), firsts, seconds, 0, at(settings, 0)) * pace)
        for column in range(WIDTH, columns, WIDTH):
            change = _change(load(own, column), firsts, seconds, column, at(settings, 0))
            store(parameters, column, load(parameters, column) - change * pace)

    read_block(heads, places, WIDTH, head)
    if settings[_OWN_AXES]:
        for axis in range(3):
            head[MEAN + axis] *= _stride(gaussian[LOG_SCALE + axis])
        head[MEAN], head[MEAN + 1], head[MEAN + 2] = from_axes(axes, (head[MEAN], head[MEAN + 1], head[MEAN + 2]))
    for column in range(WIDTH):
        head[column] = gaussian[column] - head[column]
    point_at_rows(places, ids, count, stride)
    write_block(at(params, 0), places, WIDTH, head)


@kernel
def _adam(
    counter: np.ndarray,
    tasks: int,
    params: np.ndarray,  # [N, P]
    moments: np.ndarray,  # [N, 2, P]
    index: np.ndarray,  # [U]
    gradients: np.ndarray,  # [U, A]
    settings: np.ndarray,
    paces: np.ndarray,  # [U]
) -> None:
    gaussian, places = wide.stack_block(SH), viewed_as(wide.stack_block(2), np.int64)
    rows, ids = viewed_as(wide.stack_block(LIST_VECTORS), np.int64), viewed_as(wide.stack_block(LIST_VECTORS), np.int64)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        total = list_moving(task, index, paces, rows, ids)
        for first in range(0, total, wide.WIDTH):
            count = min(wide.WIDTH, total - first)
            point_at_rows(places, at(ids, first), count, params.shape[1])
            read_block(at(params, 0), places, SH, gaussian)
            point_at_rows(places, at(rows, first), count, gradients.shape[1])
            own_rows, own_ids, left = at(rows, first), at(ids, first), total - first
            update_block(params, moments, paces, own_rows, own_ids, left, gaussian, at(gradients, 0), places, settings)
