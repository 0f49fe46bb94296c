"""The gradient of projection and shading: written out, or handed straight to Adam."""

import numpy as np
import torch
from torch import Tensor

from splatapp.core.params import MAX_PARAMS_WIDTH, params_width, sh_count
from splatapp.render.conventions import PLANAR_WIDTH
from splatapp.render.cpu.adam import LIST_VECTORS, ROWS_PER_TASK, list_moving, pack_step, update_block
from splatapp.render.cpu.footprint import PACKED_CAMERA_WIDTH, footprint, footprint_backward
from splatapp.render.cpu.planes import add_plane_backward
from splatapp.render.cpu.project import read_gaussians
from splatapp.render.cpu.shading import shade_backward
from splatapp.render.engine import AdamStep, Projection
from splatapp.simd import wide
from splatapp.simd.blocks import point_at_rows, point_at_run, read_block, write_block
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import kernel, subroutine
from splatapp.simd.memory import Block, Pointer, at, next_task, viewed_as, widened
from splatapp.simd.threads import run_tasks, task_count


def project_backward(projection: Projection, grad_splats2d: Tensor, scale: float) -> Tensor:
    params, cameras, starts, sh_degree = projection.saved
    result = recycled("params gradients", (len(grad_splats2d), params_width(sh_degree)))
    rows = projection.index.ids.numpy(), grad_splats2d.contiguous().numpy(), np.float32(scale)
    run_tasks(_project_backward, len(starts) - 1, params, cameras, starts, sh_count(sh_degree), *rows, result)
    return torch.from_numpy(result)


def descend(projection: Projection, grad_splats2d: Tensor, moments: Tensor, step: AdamStep) -> None:
    params, cameras, _, sh_degree = projection.saved
    assert len(cameras) == 1 and len(step.rates) == params_width(sh_degree)
    model = params, moments.numpy(), cameras, sh_count(sh_degree), params_width(sh_degree)
    rows = projection.index.ids.numpy(), grad_splats2d.contiguous().numpy()
    count = len(grad_splats2d)
    run_tasks(_descend, task_count(count, ROWS_PER_TASK), *model, *rows, *pack_step(step, count))


@subroutine
def _block_backward(
    gaussian: Block, camera: Pointer, coefficients: int, splat2d: Block, width: int, result: Block
) -> None:
    footprint_backward(footprint(gaussian, camera), camera, splat2d, result)
    shade_backward(gaussian, camera, coefficients, splat2d, result)
    if width == PLANAR_WIDTH:
        add_plane_backward(gaussian, camera, splat2d, result)


@kernel
def _project_backward(
    counter: np.ndarray,
    tasks: int,
    params: np.ndarray,  # [N, P]
    cameras: np.ndarray,  # [B, PACKED_CAMERA_WIDTH]
    starts: np.ndarray,  # [B * chunks + 1]
    coefficients: int,
    ids: np.ndarray,  # [M]
    grad_splats2d: np.ndarray,  # [M, SPLAT2D_WIDTH or PLANAR_WIDTH]
    scale: float,
    gradients: np.ndarray,  # [M, A]
) -> None:
    gaussian, result = wide.stack_block(MAX_PARAMS_WIDTH), wide.stack_block(MAX_PARAMS_WIDTH)
    row, places, width = (
        wide.stack_block(PLANAR_WIDTH),
        viewed_as(wide.stack_block(2), np.int64),
        grad_splats2d.shape[1],
    )
    columns = gradients.shape[1]
    for column in range(columns):
        result[column] = wide.fill(0.0)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        camera = at(cameras, task // (tasks // len(cameras)) * PACKED_CAMERA_WIDTH)
        stop = widened(starts[task + 1])
        for first in range(widened(starts[task]), stop, wide.WIDTH):
            count = min(wide.WIDTH, stop - first)
            read_gaussians(params, ids, first, stop, columns, gaussian)
            point_at_run(places, first, count, width)
            read_block(at(grad_splats2d, 0), places, width, row)
            for column in range(width):
                row[column] *= scale
            _block_backward(gaussian, camera, coefficients, row, width, result)
            point_at_run(places, first, count, columns)
            write_block(at(gradients, 0), places, columns, result)


@kernel
def _descend(
    counter: np.ndarray,
    tasks: int,
    params: np.ndarray,  # [N, P]
    moments: np.ndarray,  # [N, 2, P]
    camera: np.ndarray,  # [1, PACKED_CAMERA_WIDTH]
    coefficients: int,
    columns: int,
    index: np.ndarray,  # [M]
    grad_splats2d: np.ndarray,  # [M, SPLAT2D_WIDTH or PLANAR_WIDTH]
    settings: np.ndarray,
    paces: np.ndarray,  # [M]
) -> None:
    gaussian, result = wide.stack_block(MAX_PARAMS_WIDTH), wide.stack_block(MAX_PARAMS_WIDTH)
    row, places, width = (
        wide.stack_block(PLANAR_WIDTH),
        viewed_as(wide.stack_block(2), np.int64),
        grad_splats2d.shape[1],
    )
    gradients = viewed_as(wide.stack_block(MAX_PARAMS_WIDTH), np.float32)
    rows, ids = viewed_as(wide.stack_block(LIST_VECTORS), np.int64), viewed_as(wide.stack_block(LIST_VECTORS), np.int64)
    for column in range(columns):
        result[column] = wide.fill(0.0)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        total = list_moving(task, index, paces, rows, ids)
        for first in range(0, total, wide.WIDTH):
            count = min(wide.WIDTH, total - first)
            point_at_rows(places, at(ids, first), count, params.shape[1])
            read_block(at(params, 0), places, columns, gaussian)
            point_at_rows(places, at(rows, first), count, width)
            read_block(at(grad_splats2d, 0), places, width, row)
            _block_backward(gaussian, at(camera, 0), coefficients, row, width, result)
            point_at_run(places, 0, count, columns)
            write_block(gradients, places, columns, result)
            own_rows, own_ids, left = at(rows, first), at(ids, first), total - first
            update_block(params, moments, paces, own_rows, own_ids, left, gaussian, gradients, places, settings)
