"""Culling, projection and shading of the Gaussians for a batch of cameras, one Gaussian to a lane."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.params import MAX_PARAMS_WIDTH, SH, params_width, sh_count
from splatapp.core.tensors.indices import numpy_index_dtype
from splatapp.core.tensors.jagged import Jagged, Offsets
from splatapp.render.conventions import (
    BLUE,
    CONIC_A,
    CONIC_B,
    CONIC_C,
    DEPTH,
    GREEN,
    OPACITY,
    RADIUS_X,
    RADIUS_Y,
    RED,
    SPLAT2D_WIDTH,
    X,
    Y,
)
from splatapp.render.cpu.footprint import PACKED_CAMERA_WIDTH, footprint, pack_camera
from splatapp.render.cpu.shading import shade
from splatapp.render.engine import Projection
from splatapp.render.scatter import RowIndex
from splatapp.simd import wide
from splatapp.simd.blocks import point_at_rows, point_at_run, read_block, write_block
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel
from splatapp.simd.lanes import bits, maximum
from splatapp.simd.memory import (
    CACHE_LINE,
    Block,
    at,
    bit_count,
    lowest_bit,
    next_task,
    prefetch,
    viewed_as,
    widened,
)
from splatapp.simd.threads import run_tasks, task_count

_CHUNK = 2048  # Gaussians per task
_LOOKAHEAD = 16  # rows


class SavedProjection(NamedTuple):
    params: np.ndarray  # [N, P]
    cameras: np.ndarray  # [B, PACKED_CAMERA_WIDTH]
    starts: np.ndarray  # [B * chunks + 1] the first row of each (camera, chunk)
    sh_degree: int


def project(params: Tensor, cameras: Sequence[Camera], sh_degree: int, antialiased: bool) -> Projection:
    parameters = params.detach().contiguous().numpy()
    packed = np.stack([pack_camera(camera, antialiased) for camera in cameras])
    size, chunks = len(parameters), task_count(len(parameters), _CHUNK)
    visible = recycled("visible", (len(cameras), chunks * _CHUNK // wide.WIDTH), np.uint16)
    counts = np.empty((len(cameras), chunks), np.int64)
    run_tasks(_cull, chunks, parameters, packed, visible, counts)

    offsets = Offsets.from_counts(counts.sum(1).tolist(), params.device)
    starts = np.append(0, counts.cumsum()).astype(numpy_index_dtype(offsets.total))
    splats2d = recycled("splats2d", (offsets.total, SPLAT2D_WIDTH))
    ids = recycled("row ids", (offsets.total,), numpy_index_dtype(size))
    bands = sh_count(sh_degree), params_width(sh_degree)
    run_tasks(_project, counts.size, parameters, packed, visible, starts, *bands, ids, splats2d)

    index = (RowIndex.of_distinct if len(cameras) == 1 else RowIndex.of)(torch.from_numpy(ids), size)
    saved = SavedProjection(parameters, packed, starts, sh_degree)
    return Projection(Jagged(torch.from_numpy(splats2d), offsets), index, saved)


@kernel
def _cull(
    counter: np.ndarray,
    tasks: int,
    params: np.ndarray,  # [N, P]
    cameras: np.ndarray,  # [B, PACKED_CAMERA_WIDTH]
    visible: np.ndarray,  # [B, N / wide.WIDTH] uint16, a bit for each Gaussian
    counts: np.ndarray,  # [B, chunks]
) -> None:
    size, stride = params.shape
    gaussian, places = wide.stack_block(SH), viewed_as(wide.stack_block(2), np.int64)
    while True:
        chunk = next_task(counter)
        if chunk >= tasks:
            return
        for first in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, size), wide.WIDTH):
            count = min(wide.WIDTH, size - first)
            for lane in range(wide.WIDTH):
                prefetch(params, (first + _LOOKAHEAD + lane) * stride)
            point_at_run(places, first, count, stride)
            read_block(at(params, 0), places, SH, gaussian)
            for view in range(len(cameras)):
                seen = footprint(gaussian, at(cameras, view * PACKED_CAMERA_WIDTH))
                visible[view, first // wide.WIDTH] = bits(seen.visible) & ((1 << count) - 1)
        for view in range(len(cameras)):
            total = 0
            for first in range(chunk * _CHUNK, min((chunk + 1) * _CHUNK, size), wide.WIDTH):
                total += bit_count(visible[view, first // wide.WIDTH])
            counts[view, chunk] = total


@inlined
def read_gaussians(params: np.ndarray, ids: np.ndarray, row: int, stop: int, columns: int, to: Block) -> None:
    """Read the Gaussians of the next rows before `stop`, and ask for those that follow."""
    places, stride = viewed_as(wide.stack_block(2), np.int64), params.shape[1]
    for ahead in range(row + _LOOKAHEAD, min(row + _LOOKAHEAD + wide.WIDTH, stop)):
        for column in range(0, columns, CACHE_LINE):
            prefetch(params, ids[ahead] * stride + column)
    point_at_rows(places, at(ids, row), min(wide.WIDTH, stop - row), stride)
    read_block(at(params, 0), places, columns, to)


@kernel
def _project(
    counter: np.ndarray,
    tasks: int,
    params: np.ndarray,  # [N, P]
    cameras: np.ndarray,  # [B, PACKED_CAMERA_WIDTH]
    visible: np.ndarray,  # [B, N / wide.WIDTH]
    starts: np.ndarray,  # [B * chunks + 1]
    coefficients: int,
    columns: int,
    ids: np.ndarray,  # [M]
    splats2d: np.ndarray,  # [M, SPLAT2D_WIDTH]
) -> None:
    gaussian, basis, row = wide.stack_block(MAX_PARAMS_WIDTH), wide.stack_block(16), wide.stack_block(SPLAT2D_WIDTH)
    places = viewed_as(wide.stack_block(2), np.int64)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        view, chunk = divmod(task, tasks // len(cameras))
        camera = at(cameras, view * PACKED_CAMERA_WIDTH)
        start, stop = widened(starts[task]), widened(starts[task + 1])
        position, word = start, chunk * _CHUNK // wide.WIDTH
        while position < stop:
            remaining = widened(visible[view, word])
            while remaining:
                ids[position] = word * wide.WIDTH + lowest_bit(remaining)
                position, remaining = position + 1, remaining & (remaining - 1)
            word += 1
        for first in range(start, stop, wide.WIDTH):
            read_gaussians(params, ids, first, stop, columns, gaussian)
            seen = footprint(gaussian, camera)
            red, green, blue = shade(gaussian, camera, coefficients, basis)
            row[X], row[Y], row[DEPTH], row[OPACITY] = seen.x, seen.y, seen.depth, seen.opacity
            row[CONIC_A], row[CONIC_B], row[CONIC_C] = seen.conic
            row[RED], row[GREEN], row[BLUE] = maximum(red, 0.0), maximum(green, 0.0), maximum(blue, 0.0)
            row[RADIUS_X], row[RADIUS_Y] = seen.radius_x, seen.radius_y
            point_at_run(places, first, min(wide.WIDTH, stop - first), SPLAT2D_WIDTH)
            write_block(at(splats2d, 0), places, SPLAT2D_WIDTH, row)
