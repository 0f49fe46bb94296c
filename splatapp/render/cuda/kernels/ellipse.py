"""A Gaussian's ellipse in one camera, and its derivatives. The algebra is that of the CPU engine's footprint."""

import numpy as np
import triton
import triton.language as tl

from splatapp.core.camera import Camera
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import load_quad

# A packed camera is rows of four: the view matrix's three, then these.
LENS, _LIMITS, _SCREEN, POSITION, CAMERA_WIDTH = (tl.constexpr(start) for start in (12, 16, 20, 24, 28))


def pack_camera(camera: Camera, antialiased: bool) -> np.ndarray:  # [CAMERA_WIDTH]
    lens, screen = (camera.fx, camera.fy, camera.cx, camera.cy), (camera.width, camera.height, antialiased, 0)
    return np.array(
        [*camera.viewmat[:3].flat, *lens, *c.slope_limits(camera), *screen, *camera.position, 0], np.float32
    )


@triton.jit
def camera_row(start: tl.tensor) -> tl.tuple:
    return tl.load(start), tl.load(start + 1), tl.load(start + 2), tl.load(start + 3)


@triton.jit
def dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def cross(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def times(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@triton.jit
def _plus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@triton.jit
def mix(a: tl.tuple, of_a: tl.tensor, b: tl.tuple, of_b: tl.tensor) -> tl.tuple:
    return a[0] * of_a + b[0] * of_b, a[1] * of_a + b[1] * of_b, a[2] * of_a + b[2] * of_b


@triton.jit
def along(axes: tl.tuple, a: tl.tuple) -> tl.tuple:
    return dot(axes[0], a), dot(axes[1], a), dot(axes[2], a)


@triton.jit
def from_axes(axes: tl.tuple, a: tl.tuple) -> tl.tuple:
    two = mix(axes[0], a[0], axes[1], a[1])
    return two[0] + axes[2][0] * a[2], two[1] + axes[2][1] * a[2], two[2] + axes[2][2] * a[2]


@triton.jit
def load_geometry(starts: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """The mean, scales, unit quaternion, its inverse length before, the opacity, and 1 minus that."""
    x, y, z, log_x = load_quad(starts, mask)
    log_y, log_z, w, i = load_quad(starts + 4, mask)
    j, k, logit, _ = load_quad(starts + 8, mask)
    shrink = 1.0 / tl.maximum(tl.sqrt(w * w + i * i + j * j + k * k), 1e-12)
    scales, quat = (tl.exp(log_x), tl.exp(log_y), tl.exp(log_z)), (w * shrink, i * shrink, j * shrink, k * shrink)
    return (x, y, z), scales, quat, shrink, 1.0 / (1.0 + tl.exp(-logit)), 1.0 / (1.0 + tl.exp(logit))


@triton.jit
def _place(mean: tl.tuple, camera: tl.tensor) -> tl.tuple:
    """x/z, y/z, z, and the Jacobians of pixel x and y by world position."""
    right, down, forward = camera_row(camera), camera_row(camera + 4), camera_row(camera + 8)
    lens, limits = camera_row(camera + LENS), camera_row(camera + _LIMITS)
    depth = dot(mean, forward) + forward[3]
    slope_x, slope_y = (dot(mean, right) + right[3]) / depth, (dot(mean, down) + down[3]) / depth
    held_x = tl.minimum(tl.maximum(slope_x, limits[0]), limits[1])
    held_y = tl.minimum(tl.maximum(slope_y, limits[2]), limits[3])
    zoom_x, zoom_y = lens[0] / depth, lens[1] / depth
    jacobian_x, jacobian_y = mix(right, zoom_x, forward, -held_x * zoom_x), mix(down, zoom_y, forward, -held_y * zoom_y)
    return slope_x, slope_y, depth, jacobian_x, jacobian_y


@triton.jit
def unit_axes(quat: tl.tuple) -> tl.tuple:
    w, i, j, k = quat
    first = 1.0 - 2.0 * (j * j + k * k), 2.0 * (i * j + w * k), 2.0 * (i * k - w * j)
    second = 2.0 * (i * j - w * k), 1.0 - 2.0 * (i * i + k * k), 2.0 * (j * k + w * i)
    third = 2.0 * (i * k + w * j), 2.0 * (j * k - w * i), 1.0 - 2.0 * (i * i + j * j)
    return first, second, third


@triton.jit
def grad_quat(quat: tl.tuple, torque: tl.tuple) -> tl.tuple:
    """`torque` is in world axes, times two over the quaternion's length before it was normalised."""
    w, imaginary = quat[0], (quat[1], quat[2], quat[3])
    twist = cross(torque, imaginary)
    return -dot(torque, imaginary), w * torque[0] + twist[0], w * torque[1] + twist[1], w * torque[2] + twist[2]


@triton.jit
def _shape(u: tl.tuple, v: tl.tuple, camera: tl.tensor) -> tl.tuple:
    """From the scaled axes' extents along pixel x and y: both variances, the determinant, conic and compensation."""
    xx, yy, normal = dot(u, u) + c.BLUR_VARIANCE, dot(v, v) + c.BLUR_VARIANCE, cross(u, v)
    # Lagrange's identity: xx * yy - xy^2 would cancel to nothing for a needle.
    determinant = dot(normal, normal) + (xx + yy - c.BLUR_VARIANCE) * c.BLUR_VARIANCE
    inverse = 1.0 / determinant
    compensation = tl.where(tl.load(camera + _SCREEN + 2) != 0.0, tl.sqrt(dot(normal, normal) * inverse), 1.0)
    return xx, yy, determinant, (yy * inverse, -dot(u, v) * inverse, xx * inverse), compensation


@triton.jit
def ellipse(geometry: tl.tuple, camera: tl.tensor) -> tl.tuple:
    """Whether it is visible, and its x, y, depth, conic, opacity and two radii."""
    lens, screen, axes = camera_row(camera + LENS), camera_row(camera + _SCREEN), unit_axes(geometry[2])
    slope_x, slope_y, depth, jacobian_x, jacobian_y = _place(geometry[0], camera)
    u, v = times(along(axes, jacobian_x), geometry[1]), times(along(axes, jacobian_y), geometry[1])
    xx, yy, determinant, conic, compensation = _shape(u, v, camera)
    opacity = geometry[4] * compensation
    sigmas = tl.minimum(tl.sqrt(2.0 * tl.maximum(tl.log(opacity / c.MIN_ALPHA), 0.0)), c.MAX_SIGMAS)
    radius_x, radius_y = tl.ceil(sigmas * tl.sqrt(xx)), tl.ceil(sigmas * tl.sqrt(yy))
    x, y = slope_x * lens[0] + lens[2], slope_y * lens[1] + lens[3]
    visible = (depth >= c.NEAR) & (depth <= c.FAR) & (opacity >= c.MIN_ALPHA) & (determinant < 1e37)
    visible &= (x + radius_x > 0.0) & (x - radius_x < screen[0]) & (y + radius_y > 0.0) & (y - radius_y < screen[1])
    return visible, x, y, depth, conic, opacity, radius_x, radius_y


@triton.jit
def ellipse_backward(
    geometry: tl.tuple, camera: tl.tensor, grad_position: tl.tuple, grad_conic: tl.tuple, grad_opacity: tl.tensor
) -> tl.tuple:
    """From the gradients of (x, y, depth), the conic and the opacity: of the mean, log scales, quaternion and logit."""
    mean, scales, quat, shrink, opacity, transparency = geometry
    slope_x, slope_y, depth, jacobian_x, jacobian_y = _place(mean, camera)
    axes = unit_axes(quat)
    u, v = times(along(axes, jacobian_x), scales), times(along(axes, jacobian_y), scales)
    shape = _shape(u, v, camera)
    conic, grad_log_opacity = shape[3], grad_opacity * opacity * shape[4]

    # With conic K and its gradient G, the gradient of (u, v) is -2 K G K (u, v), applied from the right.
    first_u, first_v = mix(u, conic[0], v, conic[1]), mix(u, conic[1], v, conic[2])
    second_u = mix(first_u, -2.0 * grad_conic[0], first_v, -grad_conic[1])
    second_v = mix(first_u, -grad_conic[1], first_v, -2.0 * grad_conic[2])
    # Antialiasing dims by the root of the determinant before the blur over that after.
    antialiased, normal = tl.load(camera + _SCREEN + 2) != 0.0, cross(u, v)
    sharp = tl.where(antialiased, grad_log_opacity / dot(normal, normal), 0.0)
    blurred = tl.where(antialiased, -grad_log_opacity, 0.0)
    grad_u = _plus(mix(second_u, conic[0], second_v, conic[1]), mix(cross(v, normal), sharp, first_u, blurred))
    grad_v = _plus(mix(second_u, conic[1], second_v, conic[2]), mix(cross(normal, u), sharp, first_v, blurred))
    grad_log_scales = _plus(times(grad_u, u), times(grad_v, v))

    grad_jacobian_x, grad_jacobian_y = (
        from_axes(axes, times(grad_u, scales)),
        from_axes(axes, times(grad_v, scales)),
    )
    # Turning the Gaussian is turning the Jacobian the other way, which gives a torque in world axes.
    torque = mix(cross(grad_jacobian_x, jacobian_x), 2.0 * shrink, cross(grad_jacobian_y, jacobian_y), 2.0 * shrink)

    view = camera_row(camera), camera_row(camera + 4), camera_row(camera + 8)
    lens, limits = camera_row(camera + LENS), camera_row(camera + _LIMITS)
    free_x, free_y = (slope_x >= limits[0]) & (slope_x <= limits[1]), (slope_y >= limits[2]) & (slope_y <= limits[3])
    grad_slope_x = lens[0] * (grad_position[0] - tl.where(free_x, dot(grad_jacobian_x, view[2]) / depth, 0.0))
    grad_slope_y = lens[1] * (grad_position[1] - tl.where(free_y, dot(grad_jacobian_y, view[2]) / depth, 0.0))
    grad_size = grad_log_scales[0] + grad_log_scales[1] + grad_log_scales[2]  # nearer is larger
    grad_depth = grad_position[2] - (grad_size + grad_slope_x * slope_x + grad_slope_y * slope_y) / depth
    grad_mean = from_axes(view, (grad_slope_x / depth, grad_slope_y / depth, grad_depth))
    return grad_mean, grad_log_scales, grad_quat(quat, torque), grad_log_opacity * transparency
