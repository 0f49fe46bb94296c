"""Each splat's plane, and its derivatives. `render/planes.py` defines it, and the algebra is the CPU engine's."""

from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.core.tensors.jagged import Jagged
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import THREADS, eighths, launch, load_quad, program_rows, programs, store_quad
from splatapp.render.cuda.kernels.ellipse import (
    CAMERA_WIDTH,
    LENS,
    POSITION,
    along,
    camera_row,
    cross,
    dot,
    from_axes,
    grad_quat,
    load_geometry,
    mix,
    times,
    unit_axes,
)
from splatapp.render.engine import Projection


def with_planes(projection: Projection) -> Projection:
    narrow = projection.splats2d
    planes = narrow.values.new_zeros(len(narrow.values), 4)
    _launch(_planes, projection, planes)
    return replace(projection, splats2d=Jagged(torch.cat([narrow.values, planes], dim=1), narrow.offsets))


def add_plane_backward(projection: Projection, grad_planes: Tensor, grad_rows: Tensor) -> None:  # [M, 4], [M, A]
    _launch(_planes_backward, projection, grad_planes.contiguous(), grad_rows, eighths(grad_rows))


def _launch(kernel: triton.JITFunction, projection: Projection, *own: Tensor | int) -> None:
    (params, cameras, counts, _), offsets = projection.saved, projection.splats2d.offsets
    grid, ids = (programs(max(offsets.counts)), len(cameras)), projection.index.ids
    launch(kernel, grid, params, cameras, offsets.uploaded, counts, ids, eighths(params), *own, block=THREADS)


@triton.jit
def _own_rows(offsets: tl.tensor, counts: tl.tensor, block: tl.constexpr) -> tl.tuple:
    """This program's rows, and which of them are neither padding nor the next segment's."""
    view = tl.program_id(1)
    rows = tl.load(offsets + view) + program_rows(block)
    return rows, (rows < tl.load(offsets + view + 1)) & (program_rows(block) < tl.load(counts + view))


@triton.jit
def _plane(geometry: tl.tuple, axes: tl.tuple, camera: tl.tensor) -> tl.tuple:
    mean, scales, position, lens = geometry[0], geometry[1], camera_row(camera + POSITION), camera_row(camera + LENS)
    ray = mean[0] - position[0], mean[1] - position[1], mean[2] - position[2]
    near, blur = 1.0 / dot(ray, ray), 1.0 / (lens[0] * lens[1]) * c.PLANE_VARIANCE
    angles = times(times(scales, scales), (near, near, near))
    precisions = 1.0 / (angles[0] + blur), 1.0 / (angles[1] + blur), 1.0 / (angles[2] + blur)
    whitened = times(along(axes, ray), precisions)
    shrink = -tl.rsqrt(dot(whitened, whitened))
    return from_axes(axes, times(whitened, (shrink, shrink, shrink))), ray, near, angles, precisions, whitened, shrink


@triton.jit(do_not_specialize=["offsets", "counts", "row_ids", "params_eighths"])
def _planes(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    offsets: tl.tensor,  # [B + 1]
    counts: tl.tensor,  # [B]
    row_ids: tl.tensor,  # [M]
    params_eighths: tl.tensor,
    planes: tl.tensor,  # [M, 4]
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows, live = _own_rows(offsets, counts, block)
    starts = gaussians + tl.load(row_ids + rows, mask=live, other=0).to(tl.int64) * params_eighths * 8
    geometry, camera = load_geometry(starts, live), cameras + tl.program_id(1) * CAMERA_WIDTH
    plane = _plane(geometry, unit_axes(geometry[2]), camera)
    x, y, z = along((camera_row(camera), camera_row(camera + 4), camera_row(camera + 8)), plane[0])
    store_quad(planes + rows * 4, live, (x, y, z, -dot(plane[0], plane[1])))


@triton.jit(do_not_specialize=["offsets", "counts", "row_ids", "params_eighths", "used_eighths"])
def _planes_backward(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    offsets: tl.tensor,  # [B + 1]
    counts: tl.tensor,  # [B]
    row_ids: tl.tensor,  # [M]
    params_eighths: tl.tensor,
    grad_planes: tl.tensor,  # [M, 4]
    result: tl.tensor,  # [M, A]
    used_eighths: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    rows, live = _own_rows(offsets, counts, block)
    starts = gaussians + tl.load(row_ids + rows, mask=live, other=0).to(tl.int64) * params_eighths * 8
    geometry, camera = load_geometry(starts, live), cameras + tl.program_id(1) * CAMERA_WIDTH
    axes, view = unit_axes(geometry[2]), (camera_row(camera), camera_row(camera + 4), camera_row(camera + 8))
    normal, ray, near, angles, precisions, whitened, shrink = _plane(geometry, axes, camera)
    grad_x, grad_y, grad_z, grad_distance = load_quad(grad_planes + rows * 4, live)

    grad_normal = mix(from_axes(view, (grad_x, grad_y, grad_z)), 1.0, ray, -grad_distance)
    across = mix(grad_normal, 1.0, normal, -dot(grad_normal, normal))  # a unit vector can only turn
    grad_along = times(along(axes, times(across, (shrink, shrink, shrink))), precisions)
    stretch, grad_ray = times(times(grad_along, whitened), angles), from_axes(axes, grad_along)
    turn = grad_quat(
        geometry[2], mix(cross(normal, across), 2.0 * geometry[3], cross(grad_ray, ray), 2.0 * geometry[3])
    )
    outwards = 2.0 * (stretch[0] + stretch[1] + stretch[2]) * near  # farther is smaller
    mean = mix(mix(grad_ray, 1.0, ray, outwards), 1.0, normal, -grad_distance)

    target, zero = result + rows * used_eighths * 8, tl.zeros([block], tl.float32)
    _add_quad(target, live, (mean[0], mean[1], mean[2], -2.0 * stretch[0]))
    _add_quad(target + 4, live, (-2.0 * stretch[1], -2.0 * stretch[2], turn[0], turn[1]))
    _add_quad(target + 8, live, (turn[2], turn[3], zero, zero))


@triton.jit
def _add_quad(starts: tl.tensor, mask: tl.tensor, quad: tl.tuple) -> None:
    old = load_quad(starts, mask)
    store_quad(starts, mask, (old[0] + quad[0], old[1] + quad[1], old[2] + quad[2], old[3] + quad[3]))
