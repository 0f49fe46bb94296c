"""Adam over the rows that a step saw and the colour bands in use."""

import numpy as np

from splatapp.render.engine import AdamStep
from splatapp.simd.jit import kernel
from splatapp.simd.lanes import WIDTH, maximum, sqrt, where
from splatapp.simd.memory import CACHE_LINE, at, load, next_task, prefetch, store
from splatapp.simd.threads import run_tasks, task_count

_ROWS_PER_TASK = 2048
_LOOKAHEAD = 8  # rows
# Decaying moments stop short of the denormal range, where some CPUs are a hundred times slower.
_SMALLEST_FIRST, _SMALLEST_SECOND = 1e-30, 1e-34


def adam(params: np.ndarray, moments: np.ndarray, index: np.ndarray, gradients: np.ndarray, step: AdamStep) -> None:
    rates = step.rates.numpy().astype(np.float32)
    settings = np.array([1 - step.beta1, 1 - step.beta2, step.epsilon], np.float32)
    run_tasks(_adam, task_count(len(index), _ROWS_PER_TASK), params, moments, index, gradients, rates, settings)


@kernel
def _adam(
    counter: np.ndarray,
    tasks: int,
    params: np.ndarray,  # [N, P]
    moments: np.ndarray,  # [N, 2, P]
    index: np.ndarray,  # [U]
    gradients: np.ndarray,  # [U, A]
    rates: np.ndarray,  # [A]
    settings: np.ndarray,  # [3]
) -> None:
    stride, columns = params.shape[1], gradients.shape[1]
    first_rate, second_rate, epsilon = settings[0], settings[1], settings[2]
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        stop = min((task + 1) * _ROWS_PER_TASK, len(index))
        for row in range(task * _ROWS_PER_TASK, stop):
            ahead = index[min(row + _LOOKAHEAD, stop - 1)] * stride
            for column in range(0, columns, CACHE_LINE):
                prefetch(params, ahead + column)
                prefetch(moments, 2 * ahead + column)
                prefetch(moments, 2 * ahead + stride + column)
            parameters, state = at(params, index[row] * stride), at(moments, 2 * index[row] * stride)
            for column in range(0, columns, WIDTH):
                gradient = load(gradients, row * columns + column)
                gradient = where(abs(gradient) < 1e18, gradient, 0.0)
                first, second = load(state, column), load(state, stride + column)
                first += (gradient - first) * first_rate
                first = where(abs(first) > _SMALLEST_FIRST, first, 0.0)
                second = maximum(second + (gradient * gradient - second) * second_rate, _SMALLEST_SECOND)
                store(state, column, first)
                store(state, stride + column, second)
                change = load(rates, column) * (first / (sqrt(second) + epsilon))
                store(parameters, column, load(parameters, column) - change)
