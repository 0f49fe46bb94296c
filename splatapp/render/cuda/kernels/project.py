"""Culling, projection and shading of a table for a batch of cameras, straight from the table.

gsplat's ops would need a contiguous, activated copy of each parameter, and autograd a zero-filled table for each
of them. Here nothing is copied or saved: working out an ellipse again is cheaper than storing it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.indices import index_dtype
from splatapp.core.jagged import Jagged, Offsets, uploaded
from splatapp.core.scatter import RowIndex
from splatapp.core.table import sh_columns, table_width
from splatapp.render import conventions as c
from splatapp.render import harmonics as h
from splatapp.render.cuda.kernels.common import THREADS, eighths, launch, load_quad, program_rows, programs, store_quad
from splatapp.render.cuda.kernels.ellipse import CAMERA_WIDTH, ellipse, ellipse_backward, load_geometry, pack_camera
from splatapp.render.cuda.kernels.shading import (
    direction_backward,
    load_coefficients,
    shade,
    store_coefficient_gradients,
)
from splatapp.render.engine import Projection


class SavedProjection(NamedTuple):
    table: Tensor  # [N, P]
    cameras: Tensor  # [B, CAMERA_WIDTH]
    sh_degree: int


def project(table: Tensor, cameras: Sequence[Camera], sh_degree: int, antialiased: bool) -> Projection:
    """For N > 0."""
    table, size = table.detach().contiguous(), len(table)
    assert table_width(sh_degree) <= table.shape[1]
    packed = uploaded(
        torch.from_numpy(np.stack([pack_camera(camera, antialiased) for camera in cameras])), table.device
    )
    grid = programs(size), len(cameras)
    visible = table.new_empty(len(cameras), size, dtype=torch.bool)
    counts = table.new_empty(grid[0] * grid[1], dtype=index_dtype(visible.numel()))
    launch(_cull, grid, table, packed, visible, counts, size, eighths(table), block=THREADS)
    ends = counts.cumsum(0, dtype=counts.dtype)

    # The batch's one read from the device.
    if len(cameras) == 1:
        bounds = ends[-1:].tolist()
        distinct_count = bounds[0]
    else:
        *bounds, distinct_count = torch.cat([ends[grid[0] - 1 :: grid[0]], visible.any(0).sum()[None]]).tolist()
    rows, ids = table.new_empty(bounds[-1], c.ROW_WIDTH), table.new_empty(bounds[-1], dtype=index_dtype(size))
    if len(rows):
        stop = sh_columns(sh_degree).stop
        launch(_project, grid, table, packed, visible, ends, rows, ids, size, eighths(table), stop, block=THREADS)
    offsets = Offsets.from_counts([b - a for a, b in zip([0, *bounds], bounds, strict=False)], table.device)
    index = RowIndex.of_visible(visible, offsets, distinct_count, ids)
    return Projection(Jagged(rows, offsets), index, SavedProjection(table, packed, sh_degree))


def project_backward(projection: Projection, row_gradients: Tensor, scale: float) -> Tensor:
    (table, cameras, sh_degree), offsets = projection.saved, projection.rows.offsets
    assert row_gradients.shape == (offsets.total, c.ROW_WIDTH)
    result = table.new_empty(offsets.total, table_width(sh_degree))
    launch(
        _project_backward, (programs(max(offsets.counts)), len(cameras)), table, cameras, offsets.uploaded,
        projection.index.ids, row_gradients.contiguous(), result, float(scale), eighths(table), eighths(result),
        sh_columns(sh_degree).stop, block=THREADS,
    )  # fmt: skip
    return result


@triton.jit(do_not_specialize=["visible", "size", "table_eighths"])
def _cull(
    table: tl.tensor,
    cameras: tl.tensor,
    visible: tl.tensor,  # [B, size]
    counts: tl.tensor,  # [B, programs]
    size: tl.tensor,
    table_eighths: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    ids, view = program_rows(block), tl.program_id(1).to(tl.int64)
    geometry = load_geometry(table + ids * table_eighths * 8, ids < size)
    seen = ellipse(geometry, cameras + view * CAMERA_WIDTH)[0] & (ids < size)
    tl.store(visible + view * size + ids, seen, mask=ids < size)
    tl.store(counts + view * tl.num_programs(0) + tl.program_id(0), tl.sum(seen.to(tl.int32), axis=0))


@triton.jit(do_not_specialize=["visible", "size", "table_eighths", "stop"])
def _project(
    table: tl.tensor,
    cameras: tl.tensor,
    visible: tl.tensor,  # [B, size]
    ends: tl.tensor,  # [B, programs] the row after each program's last
    rows: tl.tensor,  # [M, ROW_WIDTH]
    row_ids: tl.tensor,  # [M]
    size: tl.tensor,
    table_eighths: tl.tensor,
    stop: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    ids, view = program_rows(block), tl.program_id(1).to(tl.int64)
    seen = tl.load(visible + view * size + ids, mask=ids < size, other=0) != 0
    count = tl.sum(seen.to(tl.int32), axis=0)
    if count > 0:
        first = tl.load(ends + view * tl.num_programs(0) + tl.program_id(0)).to(tl.int64) - count
        places = first + tl.cumsum(seen.to(tl.int32), axis=0) - 1
        starts, camera = table + ids * table_eighths * 8, cameras + view * CAMERA_WIDTH
        geometry = load_geometry(starts, seen)
        _, x, y, depth, conic, opacity, radius_x, radius_y = ellipse(geometry, camera)
        red, green, blue = shade(geometry[0], load_coefficients(starts, tl.where(seen, stop, 0)), camera)
        target = rows + places * c.ROW_WIDTH
        store_quad(target, seen, (x, y, conic[0], conic[1]))
        store_quad(target + 4, seen, (conic[2], opacity, tl.maximum(red, 0.0), tl.maximum(green, 0.0)))
        store_quad(target + 8, seen, (tl.maximum(blue, 0.0), depth, radius_x, radius_y))
        tl.store(row_ids + places, ids, mask=seen)


@triton.jit(do_not_specialize=["offsets", "row_ids", "table_eighths", "used_eighths", "stop"])
def _project_backward(
    table: tl.tensor,
    cameras: tl.tensor,
    offsets: tl.tensor,  # [B + 1]
    row_ids: tl.tensor,  # [M]
    row_gradients: tl.tensor,  # [M, ROW_WIDTH]
    result: tl.tensor,  # [M, A]
    scale: tl.tensor,
    table_eighths: tl.tensor,
    used_eighths: tl.tensor,
    stop: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    view = tl.program_id(1)
    rows = tl.load(offsets + view) + program_rows(block)
    live, camera = rows < tl.load(offsets + view + 1), cameras + view * CAMERA_WIDTH
    starts = table + tl.load(row_ids + rows, mask=live, other=0).to(tl.int64) * table_eighths * 8
    source, target = row_gradients + rows * c.ROW_WIDTH, result + rows * used_eighths * 8
    by_x, by_y, by_a, by_b = load_quad(source, live)
    by_c, by_opacity, by_red, by_green = load_quad(source + 4, live)
    by_blue, by_depth, _, _ = load_quad(source + 8, live)

    geometry, sh = load_geometry(starts, live), load_coefficients(starts, tl.where(live, stop, 0))
    red, green, blue = shade(geometry[0], sh, camera)
    by_color = (
        tl.where(red >= 0.0, by_red * scale, 0.0),
        tl.where(green >= 0.0, by_green * scale, 0.0),
        tl.where(blue >= 0.0, by_blue * scale, 0.0),
    )
    turning = direction_backward(geometry[0], sh, camera, by_color)
    store_coefficient_gradients(target, tl.where(live, stop, 0), geometry[0], camera, by_color)

    by_position, by_conic = (by_x * scale, by_y * scale, by_depth * scale), (by_a * scale, by_b * scale, by_c * scale)
    mean, scales, quat, logit = ellipse_backward(geometry, camera, by_position, by_conic, by_opacity * scale)
    store_quad(target, live, (mean[0] + turning[0], mean[1] + turning[1], mean[2] + turning[2], scales[0]))
    store_quad(target + 4, live, (scales[1], scales[2], quat[0], quat[1]))
    store_quad(target + 8, live, (quat[2], quat[3], logit, by_color[0] * h.K00))
