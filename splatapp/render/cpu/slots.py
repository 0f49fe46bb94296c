"""From each pair's sums over its pixels to each splat's gradient."""

import numpy as np

from splatapp.render.conventions import (
    ABSGRAD,
    BLUE,
    CONIC_A,
    CONIC_B,
    CONIC_C,
    DEPTH,
    GREEN,
    NORMAL,
    OPACITY,
    PLANAR_WIDTH,
    PLANE_DISTANCE,
    RED,
    WEIGHT,
    X,
    Y,
)
from splatapp.render.cpu.binning import (
    CURVE,
    HALF_LOG2_E,
    INVERSE_STEEPNESS,
    PEAK,
    SHEAR,
    SPLAT_WIDTH,
    STEEPNESS,
    Bins,
)
from splatapp.simd import wide
from splatapp.simd.blocks import point_at_run, read_block, write_block
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import kernel
from splatapp.simd.lanes import WIDTH, exp, sqrt
from splatapp.simd.memory import (
    at,
    next_task,
    store,
    viewed_as,
    widened,
)
from splatapp.simd.threads import run_tasks, task_count

# A slot's first half holds sums over pixels of q, the gradient of ln(alpha), times 1, dx, dx^2, t, t dx and t^2,
# then the absolute gradients of x and y. Its second half holds the gradients of colour and depth, the weight,
# and the gradient of the normal.
SLOT_WIDTH = 2 * WIDTH
_ROWS_PER_TASK = 4096
_LN_2 = 0.5 / HALF_LOG2_E


def sum_slots(
    bins: Bins, slots: np.ndarray, grad_distances: np.ndarray | None, size: tuple[int, int], columns: int
) -> np.ndarray:  # [m, columns]
    result = recycled("splats2d gradients", (len(bins.splats), columns))
    tasks = task_count(len(result), _ROWS_PER_TASK)
    run_tasks(_sum_slots, tasks, bins.splats, bins.slot_starts, slots, grad_distances, *size, result)
    return result


@kernel
def _sum_slots(
    counter: np.ndarray,
    tasks: int,
    splats: np.ndarray,  # [m, SPLAT_WIDTH]
    slot_starts: np.ndarray,  # [m + 1]
    slots: np.ndarray,  # [pairs, SLOT_WIDTH]
    grad_distances: np.ndarray | None,  # [pairs]
    width: int,
    height: int,
    result: np.ndarray,  # [m, SPLAT2D_WIDTH or PLANAR_WIDTH]
) -> None:
    """Sum each row's slots, and turn moments in (dx, t) into the gradients of centre, conic and opacity."""
    grad_splats2d, sums = wide.stack_block(SLOT_WIDTH), wide.stack_block(SLOT_WIDTH)
    splat, grad = wide.stack_block(SPLAT_WIDTH), wide.stack_block(PLANAR_WIDTH)
    places = viewed_as(wide.stack_block(2), np.int64)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        stop = min((task + 1) * _ROWS_PER_TASK, len(splats))
        for first in range(task * _ROWS_PER_TASK, stop, wide.WIDTH):
            count = min(wide.WIDTH, stop - first)
            for lane in range(count):
                for column in range(0, SLOT_WIDTH, wide.WIDTH):
                    total = wide.fill(0.0)
                    for slot in range(widened(slot_starts[first + lane]), widened(slot_starts[first + lane + 1])):
                        total += wide.load(slots, slot * SLOT_WIDTH + column)
                    store(viewed_as(grad_splats2d, np.float32), lane * SLOT_WIDTH + column, total)
            point_at_run(places, 0, count, SLOT_WIDTH)
            read_block(viewed_as(grad_splats2d, np.float32), places, SLOT_WIDTH, sums)
            point_at_run(places, first, count, SPLAT_WIDTH)
            read_block(at(splats, 0), places, SPLAT_WIDTH, splat)

            shear, steepness, per_t = splat[SHEAR], splat[STEEPNESS], splat[INVERSE_STEEPNESS]
            sum_qxy = sums[4] * per_t - shear * sums[2]  # dy = t / steepness - shear * dx
            grad[X] = (splat[CURVE] * sums[1] + steepness * shear * sums[3]) * (1 / HALF_LOG2_E)
            grad[Y] = steepness * sums[3] * (1 / HALF_LOG2_E)
            grad[CONIC_A], grad[CONIC_B] = -0.5 * sums[2], -sum_qxy
            grad[CONIC_C] = -0.5 * ((sums[5] * per_t - shear * sums[4]) * per_t - shear * sum_qxy)
            grad[OPACITY] = sums[0] * exp(splat[PEAK] * -_LN_2)
            grad[RED], grad[GREEN], grad[BLUE], grad[DEPTH] = sums[8], sums[9], sums[10], sums[11]
            absgrad_x, absgrad_y = sums[6] * width, sums[7] * steepness * height
            grad[WEIGHT] = sums[12]
            grad[ABSGRAD] = sqrt(absgrad_x * absgrad_x + absgrad_y * absgrad_y) * (0.5 / HALF_LOG2_E)
            grad[NORMAL], grad[NORMAL + 1], grad[NORMAL + 2] = sums[13], sums[14], sums[15]
            grad[PLANE_DISTANCE] = wide.fill(0.0)
            point_at_run(places, first, count, result.shape[1])
            write_block(at(result, 0), places, result.shape[1], grad)
            if grad_distances is not None:
                for row in range(first, first + count):
                    for slot in range(widened(slot_starts[row]), widened(slot_starts[row + 1])):
                        result[row, PLANE_DISTANCE] += grad_distances[slot]
