"""The ellipses of a vector of Gaussians in one camera, and their derivatives."""

from math import log
from typing import NamedTuple

import numpy as np

from splatapp.core.camera import Camera
from splatapp.core.params import LOG_SCALE, LOGIT_OPACITY, MEAN, QUAT
from splatapp.render.conventions import (
    BLUR_VARIANCE,
    CONIC_A,
    CONIC_B,
    CONIC_C,
    DEPTH,
    FAR,
    MAX_SIGMAS,
    MIN_ALPHA,
    NEAR,
    OPACITY,
    X,
    Y,
    slope_limits,
)
from splatapp.simd import wide
from splatapp.simd.jit import inlined
from splatapp.simd.lanes import Lanes, Mask, ceil, exp, log2, maximum, minimum, sqrt, where
from splatapp.simd.memory import Block, Pointer

Vector = tuple[Lanes, Lanes, Lanes]
Quaternion = tuple[Lanes, Lanes, Lanes, Lanes]

# A packed camera starts with the top three rows of its view matrix.
FX, FY, _CX, _CY, _WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM, _ANTIALIASED, POSITION = range(12, 24)
PACKED_CAMERA_WIDTH = 26
_TWO_LN_2 = 2 * log(2)
_LARGEST = 1e37


def pack_camera(camera: Camera, antialiased: bool) -> np.ndarray:  # [PACKED_CAMERA_WIDTH]
    lens = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    return np.array([*camera.viewmat[:3].flat, *lens, *slope_limits(camera), antialiased, *camera.position], np.float32)


class Footprint(NamedTuple):
    visible: Mask
    x: Lanes
    y: Lanes
    depth: Lanes
    conic: Vector
    opacity: Lanes
    radius_x: Lanes
    radius_y: Lanes
    # The rest is for the backward pass.
    transparency: Lanes  # 1 - the opacity before antialiasing, without the subtraction's cancellation
    slopes: tuple[Lanes, Lanes]  # x/z and y/z
    jacobian: tuple[Vector, Vector]  # of pixel x and y by world position
    quat: Quaternion  # normalised
    inverse_norm: Lanes
    axes: tuple[Vector, Vector, Vector]  # unit, in the world
    scales: Vector
    u: Vector  # each scaled axis's extent along pixel x
    v: Vector  # and along pixel y


@inlined
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inlined
def mix(a: Vector, of_a: Lanes, b: Vector, of_b: Lanes) -> Vector:
    return a[0] * of_a + b[0] * of_b, a[1] * of_a + b[1] * of_b, a[2] * of_a + b[2] * of_b


@inlined
def along(axes: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return dot(axes[0], a), dot(axes[1], a), dot(axes[2], a)


@inlined
def from_axes(axes: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    two = mix(axes[0], a[0], axes[1], a[1])
    return two[0] + axes[2][0] * a[2], two[1] + axes[2][1] * a[2], two[2] + axes[2][2] * a[2]


@inlined
def view_axes(camera: Pointer) -> tuple[Vector, Vector, Vector]:
    return (
        (wide.fill(camera[0]), wide.fill(camera[1]), wide.fill(camera[2])),
        (wide.fill(camera[4]), wide.fill(camera[5]), wide.fill(camera[6])),
        (wide.fill(camera[8]), wide.fill(camera[9]), wide.fill(camera[10])),
    )


@inlined
def orientation(gaussian: Block) -> tuple[Quaternion, Lanes, tuple[Vector, Vector, Vector]]:
    """The unit quaternion, its inverse length before, and the unit axes in the world."""
    w, i, j, k = gaussian[QUAT], gaussian[QUAT + 1], gaussian[QUAT + 2], gaussian[QUAT + 3]
    inverse_norm = 1.0 / maximum(1e-12, sqrt(w * w + i * i + j * j + k * k))
    w, i, j, k = w * inverse_norm, i * inverse_norm, j * inverse_norm, k * inverse_norm
    axes = (
        (1.0 - 2.0 * (j * j + k * k), 2.0 * (i * j + w * k), 2.0 * (i * k - w * j)),
        (2.0 * (i * j - w * k), 1.0 - 2.0 * (i * i + k * k), 2.0 * (j * k + w * i)),
        (2.0 * (i * k + w * j), 2.0 * (j * k - w * i), 1.0 - 2.0 * (i * i + j * j)),
    )
    return (w, i, j, k), inverse_norm, axes


@inlined
def grad_quat(quat: Quaternion, torque: Vector) -> Quaternion:
    """`torque` is in world axes, times two over the quaternion's length before it was normalised."""
    w, imaginary = quat[0], (quat[1], quat[2], quat[3])
    twist = cross(torque, imaginary)
    return -dot(torque, imaginary), w * torque[0] + twist[0], w * torque[1] + twist[1], w * torque[2] + twist[2]


@inlined
def footprint(gaussian: Block, camera: Pointer) -> Footprint:
    view = view_axes(camera)
    point = along(view, (gaussian[MEAN], gaussian[MEAN + 1], gaussian[MEAN + 2]))
    depth = point[2] + camera[11]
    inverse_depth = 1.0 / depth
    slope_x, slope_y = (point[0] + camera[3]) * inverse_depth, (point[1] + camera[7]) * inverse_depth
    held_x = minimum(maximum(slope_x, camera[_LEFT]), camera[_RIGHT])
    held_y = minimum(maximum(slope_y, camera[_TOP]), camera[_BOTTOM])
    zoom_x, zoom_y = camera[FX] * inverse_depth, camera[FY] * inverse_depth
    jacobian = (mix(view[0], zoom_x, view[2], -held_x * zoom_x), mix(view[1], zoom_y, view[2], -held_y * zoom_y))

    quat, inverse_norm, axes = orientation(gaussian)
    scales = exp(gaussian[LOG_SCALE]), exp(gaussian[LOG_SCALE + 1]), exp(gaussian[LOG_SCALE + 2])
    u, v = times(along(axes, jacobian[0]), scales), times(along(axes, jacobian[1]), scales)

    xx, yy, normal = dot(u, u) + BLUR_VARIANCE, dot(v, v) + BLUR_VARIANCE, cross(u, v)
    # Lagrange's identity: xx * yy - xy^2 would cancel to nothing for a needle.
    determinant = dot(normal, normal) + BLUR_VARIANCE * (xx + yy - BLUR_VARIANCE)
    inverse = 1.0 / determinant
    conic = yy * inverse, -dot(u, v) * inverse, xx * inverse

    odds = exp(-gaussian[LOGIT_OPACITY])
    opacity = 1.0 / (1.0 + odds)
    transparency = odds * opacity
    if camera[_ANTIALIASED]:
        opacity *= sqrt(dot(normal, normal) * inverse)
    sigmas = minimum(sqrt(_TWO_LN_2 * maximum(log2(opacity * (1 / MIN_ALPHA)), 0.0)), MAX_SIGMAS)
    radius_x, radius_y = ceil(sigmas * sqrt(xx)), ceil(sigmas * sqrt(yy))
    x, y = slope_x * camera[FX] + camera[_CX], slope_y * camera[FY] + camera[_CY]
    visible = (depth >= NEAR) & (depth <= FAR) & (opacity >= MIN_ALPHA) & (determinant < _LARGEST)
    visible &= (x + radius_x > 0.0) & (x - radius_x < camera[_WIDTH])
    visible &= (y + radius_y > 0.0) & (y - radius_y < camera[_HEIGHT])
    return Footprint(
        visible, x, y, depth, conic, opacity, radius_x, radius_y,
        transparency, (slope_x, slope_y), jacobian, quat, inverse_norm, axes, scales, u, v,
    )  # fmt: skip


@inlined
def footprint_backward(seen: Footprint, camera: Pointer, splat2d: Block, result: Block) -> None:
    """From the gradient of a `splat2d`, write that of the geometry and opacity columns of `result`."""
    # With conic K and its gradient G, the gradient of (u, v) is -2 K G K (u, v), applied from the right.
    a, b, c = seen.conic
    first_u, first_v = mix(seen.u, a, seen.v, b), mix(seen.u, b, seen.v, c)
    second_u = mix(first_u, -2.0 * splat2d[CONIC_A], first_v, -splat2d[CONIC_B])
    second_v = mix(first_u, -splat2d[CONIC_B], first_v, -2.0 * splat2d[CONIC_C])
    grad_u, grad_v = mix(second_u, a, second_v, b), mix(second_u, b, second_v, c)
    grad_log_opacity = splat2d[OPACITY] * seen.opacity
    if camera[_ANTIALIASED]:  # the opacity follows the root of the determinant before the blur over that after
        normal, one = cross(seen.u, seen.v), wide.fill(1.0)
        sharp = grad_log_opacity / dot(normal, normal)
        grad_u = mix(grad_u, one, mix(cross(seen.v, normal), sharp, first_u, -grad_log_opacity), one)
        grad_v = mix(grad_v, one, mix(cross(normal, seen.u), sharp, first_v, -grad_log_opacity), one)
    stretch_u, stretch_v = times(grad_u, seen.u), times(grad_v, seen.v)
    result[LOG_SCALE] = stretch_u[0] + stretch_v[0]
    result[LOG_SCALE + 1] = stretch_u[1] + stretch_v[1]
    result[LOG_SCALE + 2] = stretch_u[2] + stretch_v[2]

    grad_jacobian_x = from_axes(seen.axes, times(grad_u, seen.scales))
    grad_jacobian_y = from_axes(seen.axes, times(grad_v, seen.scales))
    # Turning the Gaussian is turning the Jacobian the other way, which gives a torque in world axes.
    turn_x, turn_y = cross(grad_jacobian_x, seen.jacobian[0]), cross(grad_jacobian_y, seen.jacobian[1])
    twice = 2.0 * seen.inverse_norm
    torque = mix(turn_x, twice, turn_y, twice)
    result[QUAT], result[QUAT + 1], result[QUAT + 2], result[QUAT + 3] = grad_quat(seen.quat, torque)

    view, inverse_depth = view_axes(camera), 1.0 / seen.depth
    slope_x, slope_y = seen.slopes
    free_x = (slope_x >= camera[_LEFT]) & (slope_x <= camera[_RIGHT])
    free_y = (slope_y >= camera[_TOP]) & (slope_y <= camera[_BOTTOM])
    grad_slope_x = camera[FX] * (splat2d[X] - where(free_x, dot(grad_jacobian_x, view[2]) * inverse_depth, 0.0))
    grad_slope_y = camera[FY] * (splat2d[Y] - where(free_y, dot(grad_jacobian_y, view[2]) * inverse_depth, 0.0))
    grad_size = result[LOG_SCALE] + result[LOG_SCALE + 1] + result[LOG_SCALE + 2]  # nearer is larger
    grad_depth = splat2d[DEPTH] - (grad_size + grad_slope_x * slope_x + grad_slope_y * slope_y) * inverse_depth
    grad_point = grad_slope_x * inverse_depth, grad_slope_y * inverse_depth, grad_depth
    result[MEAN], result[MEAN + 1], result[MEAN + 2] = from_axes(view, grad_point)
    result[LOGIT_OPACITY] = grad_log_opacity * seen.transparency
