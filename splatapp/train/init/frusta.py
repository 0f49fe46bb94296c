"""Counts the cameras that hold each point. With thousands of views, numpy would take a minute over this."""

from collections.abc import Sequence

import numpy as np

from splatapp.core.camera import Camera
from splatapp.simd.jit import kernel
from splatapp.simd.memory import at, next_task
from splatapp.simd.threads import run_tasks, task_count

_POINTS_PER_TASK = 1024


def count_frusta(cameras: Sequence[Camera], points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N] int32
    to_unit_square = [np.diag([1 / k.width, 1 / k.height, 1]) @ k.intrinsics @ k.viewmat[:3] for k in cameras]
    matrices, counts = np.array(to_unit_square).reshape(-1, 3, 4), np.zeros(len(points), np.int32)
    run_tasks(
        _count, task_count(len(points), _POINTS_PER_TASK), matrices, np.array(points.T, np.float64, order="C"), counts
    )
    return counts


@kernel
def _count(counter: np.ndarray, tasks: int, matrices: np.ndarray, points: np.ndarray, counts: np.ndarray) -> None:
    task = next_task(at(counter, 0))
    while task < tasks:
        own = slice(task * _POINTS_PER_TASK, (task + 1) * _POINTS_PER_TASK)
        xs, ys, zs, totals = points[0][own], points[1][own], points[2][own], counts[own]
        for m in matrices:
            for i in range(len(totals)):
                u = m[0, 0] * xs[i] + m[0, 1] * ys[i] + m[0, 2] * zs[i] + m[0, 3]
                v = m[1, 0] * xs[i] + m[1, 1] * ys[i] + m[1, 2] * zs[i] + m[1, 3]
                depth = m[2, 0] * xs[i] + m[2, 1] * ys[i] + m[2, 2] * zs[i] + m[2, 3]
                totals[i] += (u >= 0) & (u < depth) & (v >= 0) & (v < depth)
        task = next_task(at(counter, 0))
