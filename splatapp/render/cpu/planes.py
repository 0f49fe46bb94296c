"""The planes of a vector of Gaussians in one camera, and their derivatives. `render/planes.py` defines them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from splatapp.core.params import LOG_SCALE, MEAN, QUAT, SH
from splatapp.core.tensors.jagged import Jagged
from splatapp.render.conventions import NORMAL, PLANAR_WIDTH, PLANE_DISTANCE, PLANE_VARIANCE, SPLAT2D_WIDTH
from splatapp.render.cpu.footprint import (
    FX,
    FY,
    PACKED_CAMERA_WIDTH,
    POSITION,
    Vector,
    along,
    cross,
    dot,
    from_axes,
    grad_quat,
    mix,
    orientation,
    times,
    view_axes,
)
from splatapp.render.cpu.project import read_gaussians
from splatapp.render.engine import Projection
from splatapp.simd import wide
from splatapp.simd.blocks import point_at_run, read_block, write_block
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel, subroutine
from splatapp.simd.lanes import Lanes, exp, sqrt
from splatapp.simd.memory import Block, Pointer, at, next_task, viewed_as, widened
from splatapp.simd.threads import run_tasks


class _Plane(NamedTuple):
    normal: Vector  # unit, in the world
    ray: Vector  # from the camera to the mean
    inverse_squared_range: Lanes
    angles: Vector  # each axis's variance, as the square of an angle seen from the camera
    precisions: Vector  # the inverse of that, after the blur
    whitened: Vector  # the ray in the Gaussian's axes, times the precisions
    inverse_length: Lanes  # of that


def with_planes(projection: Projection) -> Projection:
    (params, cameras, starts, _), narrow = projection.saved, projection.splats2d
    rows = recycled("planar splats2d", (len(narrow.values), PLANAR_WIDTH))
    run_tasks(
        _widen, len(starts) - 1, params, cameras, starts, projection.index.ids.numpy(), narrow.values.numpy(), rows
    )
    return replace(projection, splats2d=Jagged(torch.from_numpy(rows), narrow.offsets))


@inlined
def _plane(gaussian: Block, camera: Pointer, axes: tuple[Vector, Vector, Vector]) -> _Plane:
    x, y, z = gaussian[MEAN], gaussian[MEAN + 1], gaussian[MEAN + 2]
    ray = x - camera[POSITION], y - camera[POSITION + 1], z - camera[POSITION + 2]
    near, blur = 1.0 / dot(ray, ray), np.float32(PLANE_VARIANCE) / (camera[FX] * camera[FY])
    angles = (
        exp(2.0 * gaussian[LOG_SCALE]) * near,
        exp(2.0 * gaussian[LOG_SCALE + 1]) * near,
        exp(2.0 * gaussian[LOG_SCALE + 2]) * near,
    )
    precisions = 1.0 / (angles[0] + blur), 1.0 / (angles[1] + blur), 1.0 / (angles[2] + blur)
    whitened = times(along(axes, ray), precisions)
    shrink = 1.0 / sqrt(dot(whitened, whitened))
    normal = from_axes(axes, times(whitened, (-shrink, -shrink, -shrink)))
    return _Plane(normal, ray, near, angles, precisions, whitened, shrink)


@subroutine
def add_plane_backward(gaussian: Block, camera: Pointer, splat2d: Block, result: Block) -> None:
    """From the gradient of a planar `splat2d`, add to that of the means, scales and quaternions in `result`."""
    quat, inverse_norm, axes = orientation(gaussian)
    plane, grad_distance, one = _plane(gaussian, camera, axes), splat2d[PLANE_DISTANCE], wide.fill(1.0)
    grad_normal = from_axes(view_axes(camera), (splat2d[NORMAL], splat2d[NORMAL + 1], splat2d[NORMAL + 2]))
    grad_normal = mix(grad_normal, one, plane.ray, -grad_distance)
    across = mix(grad_normal, one, plane.normal, -dot(grad_normal, plane.normal))  # a unit vector can only turn
    shrink = -plane.inverse_length
    grad_along = times(along(axes, times(across, (shrink, shrink, shrink))), plane.precisions)
    stretch = times(times(grad_along, plane.whitened), plane.angles)  # minus half the gradient of the log scales
    grad_ray = from_axes(axes, grad_along)
    torque = mix(cross(plane.normal, across), 2.0 * inverse_norm, cross(grad_ray, plane.ray), 2.0 * inverse_norm)
    outwards = 2.0 * (stretch[0] + stretch[1] + stretch[2]) * plane.inverse_squared_range  # farther is smaller
    grad_mean = mix(mix(grad_ray, one, plane.ray, outwards), one, plane.normal, -grad_distance)
    turn = grad_quat(quat, torque)
    for axis in range(3):
        result[MEAN + axis] += grad_mean[axis]
        result[LOG_SCALE + axis] -= 2.0 * stretch[axis]
    for part in range(4):
        result[QUAT + part] += turn[part]


@kernel
def _widen(
    counter: np.ndarray,
    tasks: int,
    params: np.ndarray,  # [N, P]
    cameras: np.ndarray,  # [B, PACKED_CAMERA_WIDTH]
    starts: np.ndarray,  # [B * chunks + 1]
    ids: np.ndarray,  # [M]
    splats2d: np.ndarray,  # [M, SPLAT2D_WIDTH]
    planar: np.ndarray,  # [M, PLANAR_WIDTH]
) -> None:
    gaussian, row = wide.stack_block(SH), wide.stack_block(PLANAR_WIDTH)
    places = viewed_as(wide.stack_block(2), np.int64)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        camera, stop = at(cameras, task // (tasks // len(cameras)) * PACKED_CAMERA_WIDTH), widened(starts[task + 1])
        for first in range(widened(starts[task]), stop, wide.WIDTH):
            count = min(wide.WIDTH, stop - first)
            read_gaussians(params, ids, first, stop, SH, gaussian)
            point_at_run(places, first, count, SPLAT2D_WIDTH)
            read_block(at(splats2d, 0), places, SPLAT2D_WIDTH, row)
            plane = _plane(gaussian, camera, orientation(gaussian)[2])
            row[NORMAL], row[NORMAL + 1], row[NORMAL + 2] = along(view_axes(camera), plane.normal)
            row[PLANE_DISTANCE] = -dot(plane.normal, plane.ray)
            point_at_run(places, first, count, PLANAR_WIDTH)
            write_block(at(planar, 0), places, PLANAR_WIDTH, row)
