"""Culling, projection and shading for a batch of cameras, straight from the params.

gsplat's ops would need a contiguous, activated copy of each parameter, and autograd a zero-filled tensor for each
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
from splatapp.core.params import params_width, sh_columns
from splatapp.core.tensors.devices import uploaded
from splatapp.core.tensors.indices import index_dtype
from splatapp.core.tensors.jagged import Jagged, Offsets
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
from splatapp.render.scatter import RowIndex


class SavedProjection(NamedTuple):
    params: Tensor  # [N, P]
    cameras: Tensor  # [B, CAMERA_WIDTH]
    sh_degree: int


def project(params: Tensor, cameras: Sequence[Camera], sh_degree: int, antialiased: bool) -> Projection:
    params, size = params.detach().contiguous(), len(params)
    assert params_width(sh_degree) <= params.shape[1]
    packed = uploaded(
        torch.from_numpy(np.stack([pack_camera(camera, antialiased) for camera in cameras])), params.device
    )
    saved, grid = SavedProjection(params, packed, sh_degree), (programs(size), len(cameras))
    if size == 0:
        nothing = Jagged(params.new_empty(0, c.SPLAT2D_WIDTH), Offsets.from_counts([0] * len(cameras), params.device))
        return Projection(nothing, RowIndex.of_distinct(params.new_empty(0, dtype=index_dtype(0)), 0), saved)
    visible = params.new_empty(len(cameras), size, dtype=torch.bool)
    counts = params.new_empty(grid[0] * grid[1], dtype=index_dtype(visible.numel()))
    launch(_cull, grid, params, packed, visible, counts, size, eighths(params), block=THREADS)
    ends = counts.cumsum(0, dtype=counts.dtype)

    # The batch's one read from the device.
    if len(cameras) == 1:
        bounds = ends[-1:].tolist()
        distinct_count = bounds[0]
    else:
        *bounds, distinct_count = torch.cat([ends[grid[0] - 1 :: grid[0]], visible.any(0).sum()[None]]).tolist()
    splats2d, ids = params.new_empty(bounds[-1], c.SPLAT2D_WIDTH), params.new_empty(bounds[-1], dtype=index_dtype(size))
    if len(splats2d):
        stop = sh_columns(sh_degree).stop
        launch(_project, grid, params, packed, visible, ends, splats2d, ids, size, eighths(params), stop, block=THREADS)
    offsets = Offsets.from_counts([b - a for a, b in zip([0, *bounds], bounds, strict=False)], params.device)
    index = RowIndex.of_visible(visible, offsets, distinct_count, ids)
    return Projection(Jagged(splats2d, offsets), index, saved)


def project_backward(projection: Projection, grad_splats2d: Tensor, scale: float) -> Tensor:
    (params, cameras, sh_degree), offsets = projection.saved, projection.splats2d.offsets
    assert grad_splats2d.shape == (offsets.total, c.SPLAT2D_WIDTH)
    result = params.new_empty(offsets.total, params_width(sh_degree))
    launch(
        _project_backward, (programs(max(offsets.counts)), len(cameras)), params, cameras, offsets.uploaded,
        projection.index.ids, grad_splats2d.contiguous(), result, float(scale), eighths(params), eighths(result),
        sh_columns(sh_degree).stop, block=THREADS,
    )  # fmt: skip
    return result


@triton.jit(do_not_specialize=["visible", "size", "params_eighths"])
def _cull(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    visible: tl.tensor,  # [B, size]
    counts: tl.tensor,  # [B, programs]
    size: tl.tensor,
    params_eighths: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    ids, view = program_rows(block), tl.program_id(1).to(tl.int64)
    geometry = load_geometry(gaussians + ids * params_eighths * 8, ids < size)
    seen = ellipse(geometry, cameras + view * CAMERA_WIDTH)[0] & (ids < size)
    tl.store(visible + view * size + ids, seen, mask=ids < size)
    tl.store(counts + view * tl.num_programs(0) + tl.program_id(0), tl.sum(seen.to(tl.int32), axis=0))


@triton.jit(do_not_specialize=["visible", "size", "params_eighths", "stop"])
def _project(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    visible: tl.tensor,  # [B, size]
    ends: tl.tensor,  # [B, programs] the row after each program's last
    splats2d: tl.tensor,  # [M, SPLAT2D_WIDTH]
    row_ids: tl.tensor,  # [M]
    size: tl.tensor,
    params_eighths: tl.tensor,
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
        starts, camera = gaussians + ids * params_eighths * 8, cameras + view * CAMERA_WIDTH
        geometry = load_geometry(starts, seen)
        _, x, y, depth, conic, opacity, radius_x, radius_y = ellipse(geometry, camera)
        red, green, blue = shade(geometry[0], load_coefficients(starts, tl.where(seen, stop, 0)), camera)
        target = splats2d + places * c.SPLAT2D_WIDTH
        store_quad(target, seen, (x, y, conic[0], conic[1]))
        store_quad(target + 4, seen, (conic[2], opacity, tl.maximum(red, 0.0), tl.maximum(green, 0.0)))
        store_quad(target + 8, seen, (tl.maximum(blue, 0.0), depth, radius_x, radius_y))
        tl.store(row_ids + places, ids, mask=seen)


@triton.jit(do_not_specialize=["offsets", "row_ids", "params_eighths", "used_eighths", "stop"])
def _project_backward(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    offsets: tl.tensor,  # [B + 1]
    row_ids: tl.tensor,  # [M]
    grad_splats2d: tl.tensor,  # [M, SPLAT2D_WIDTH]
    result: tl.tensor,  # [M, A]
    scale: tl.tensor,
    params_eighths: tl.tensor,
    used_eighths: tl.tensor,
    stop: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    view = tl.program_id(1)
    rows = tl.load(offsets + view) + program_rows(block)
    live, camera = rows < tl.load(offsets + view + 1), cameras + view * CAMERA_WIDTH
    starts = gaussians + tl.load(row_ids + rows, mask=live, other=0).to(tl.int64) * params_eighths * 8
    source, target = grad_splats2d + rows * c.SPLAT2D_WIDTH, result + rows * used_eighths * 8
    grad_x, grad_y, grad_a, grad_b = load_quad(source, live)
    grad_c, grad_opacity, grad_red, grad_green = load_quad(source + 4, live)
    grad_blue, grad_depth, _, _ = load_quad(source + 8, live)

    geometry, sh = load_geometry(starts, live), load_coefficients(starts, tl.where(live, stop, 0))
    red, green, blue = shade(geometry[0], sh, camera)
    grad_color = (
        tl.where(red >= 0.0, grad_red * scale, 0.0),
        tl.where(green >= 0.0, grad_green * scale, 0.0),
        tl.where(blue >= 0.0, grad_blue * scale, 0.0),
    )
    turning = direction_backward(geometry[0], sh, camera, grad_color)
    store_coefficient_gradients(target, tl.where(live, stop, 0), geometry[0], camera, grad_color)

    grad_position, grad_conic = (
        (grad_x * scale, grad_y * scale, grad_depth * scale),
        (grad_a * scale, grad_b * scale, grad_c * scale),
    )
    mean, scales, quat, logit = ellipse_backward(geometry, camera, grad_position, grad_conic, grad_opacity * scale)
    store_quad(target, live, (mean[0] + turning[0], mean[1] + turning[1], mean[2] + turning[2], scales[0]))
    store_quad(target + 4, live, (scales[1], scales[2], quat[0], quat[1]))
    store_quad(target + 8, live, (quat[2], quat[3], logit, grad_color[0] * h.K00))
