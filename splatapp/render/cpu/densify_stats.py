"""Adds what one view measured to each Gaussian's densify stats."""

import numpy as np

from splatapp.core.densify_stats import (
    ABSGRAD_SUM,
    EPOCH_VIEW_DEGREE,
    EPOCH_VISIBILITY,
    GRAD2D_SUM,
    SEEN_WEIGHT,
    STATS_WIDTH,
    VIEWS,
    WEIGHT_PEAK,
)
from splatapp.render.conventions import ABSGRAD, WEIGHT, X, Y
from splatapp.render.engine import StatsStep
from splatapp.simd.jit import kernel
from splatapp.simd.memory import at, next_task
from splatapp.simd.threads import run_tasks, task_count

_ROWS_PER_TASK = 8192


def accumulate_stats(stats: np.ndarray, index: np.ndarray, grad_splats2d: np.ndarray, step: StatsStep) -> None:
    tasks = task_count(len(index), _ROWS_PER_TASK)
    run_tasks(_accumulate, tasks, stats, index, grad_splats2d, *step.size, step.pixel_area, step.repeated)


@kernel
def _accumulate(
    counter: np.ndarray,
    tasks: int,
    stats: np.ndarray,  # [N, STATS_WIDTH]
    index: np.ndarray,  # [m]
    grad_splats2d: np.ndarray,  # [m, SPLAT2D_WIDTH]
    width: int,
    height: int,
    pixel_area: int,
    repeated: bool,
) -> None:
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(index))):
            own, weight = at(stats, index[row] * STATS_WIDTH), grad_splats2d[row, WEIGHT] * np.float32(pixel_area)
            grad2d_x, grad2d_y = grad_splats2d[row, X] * np.float32(width), grad_splats2d[row, Y] * np.float32(height)
            own[VIEWS] += np.float32(1)
            own[ABSGRAD_SUM] += grad_splats2d[row, ABSGRAD]
            own[GRAD2D_SUM] += np.float32(0.5) * np.sqrt(grad2d_x * grad2d_x + grad2d_y * grad2d_y)
            own[WEIGHT_PEAK] = max(own[WEIGHT_PEAK], weight)
            if not repeated:
                own[EPOCH_VIEW_DEGREE] += np.float32(weight >= np.float32(SEEN_WEIGHT))
                own[EPOCH_VISIBILITY] += weight
