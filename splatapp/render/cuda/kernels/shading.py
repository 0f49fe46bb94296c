"""A Gaussian's view-dependent colour, and its derivatives.

Colour starts in the last column of a quad, so four coefficients are that column and all but the last of the next
twelve. `stop` is the column at which the bands in use end, and 0 for an idle thread. What lies past it counts as
zero, and so does its gradient.
"""

import triton
import triton.language as tl

from splatapp.core import harmonics as h
from splatapp.render.cuda.kernels.common import load_quad, store_quad
from splatapp.render.cuda.kernels.ellipse import POSITION, camera_row, dot


@triton.jit
def _direction(mean: tl.tuple, camera: tl.tensor) -> tl.tuple:
    eye = camera_row(camera + POSITION)
    ray = mean[0] - eye[0], mean[1] - eye[1], mean[2] - eye[2]
    inverse_distance = 1.0 / tl.sqrt(dot(ray, ray))
    return ray[0] * inverse_distance, ray[1] * inverse_distance, ray[2] * inverse_distance, inverse_distance


@triton.jit
def _basis(x: tl.tensor, y: tl.tensor, z: tl.tensor) -> tl.tuple:
    xy, difference, tilt = x * y, x * x - y * y, 5.0 * z * z - 1.0
    return (
        tl.full(x.shape, h.K00, tl.float32), y * -h.K1, z * h.K1, x * -h.K1,
        xy * h.K21, y * z * -h.K21, (3.0 * z * z - 1.0) * h.K20, x * z * -h.K21,
        difference * h.K22, y * (3.0 * x * x - y * y) * -h.K33, 2.0 * xy * z * h.K32, y * tilt * -h.K31,
        z * (tilt - 2.0) * h.K30, x * tilt * -h.K31, z * difference * h.K32, x * (x * x - 3.0 * y * y) * -h.K33,
    )  # fmt: skip


@triton.jit
def _before(quad: tl.tuple, room: tl.tensor) -> tl.tuple:
    return (
        tl.where(room > 0, quad[0], 0.0), tl.where(room > 1, quad[1], 0.0),
        tl.where(room > 2, quad[2], 0.0), tl.where(room > 3, quad[3], 0.0),
    )  # fmt: skip


@triton.jit
def _read(starts: tl.tensor, column: tl.constexpr, stop: tl.tensor) -> tl.tuple:
    return _before(load_quad(starts + column, stop > column), stop - column)


@triton.jit
def _four_coefficients(starts: tl.tensor, column: tl.constexpr, stop: tl.tensor) -> tl.tuple:
    """Red, green and blue of each, from the column before `column`. Repeated loads are merged by the compiler."""
    a, b = _read(starts, column - 4, stop), _read(starts, column, stop)
    c, d = _read(starts, column + 4, stop), _read(starts, column + 8, stop)
    return (a[3], b[0], b[1]), (b[2], b[3], c[0]), (c[1], c[2], c[3]), (d[0], d[1], d[2])


@triton.jit
def load_coefficients(starts: tl.tensor, stop: tl.tensor) -> tl.tuple:
    k0, k1, k2, k3 = _four_coefficients(starts, 12, stop)
    k4, k5, k6, k7 = _four_coefficients(starts, 24, stop)
    k8, k9, k10, k11 = _four_coefficients(starts, 36, stop)
    k12, k13, k14, k15 = _four_coefficients(starts, 48, stop)
    return k0, k1, k2, k3, k4, k5, k6, k7, k8, k9, k10, k11, k12, k13, k14, k15


@triton.jit
def shade(mean: tl.tuple, sh: tl.tuple, camera: tl.tensor) -> tl.tuple:
    """The colour before its clamp at zero."""
    x, y, z, _ = _direction(mean, camera)
    basis = _basis(x, y, z)
    red = tl.full(x.shape, 0.5, tl.float32)
    green, blue = red, red
    for k in tl.static_range(16):
        red += basis[k] * sh[k][0]
        green += basis[k] * sh[k][1]
        blue += basis[k] * sh[k][2]
    return red, green, blue


@triton.jit
def direction_backward(mean: tl.tuple, sh: tl.tuple, camera: tl.tensor, g: tl.tuple) -> tl.tuple:
    """What the colour's gradient `g` adds to that of the mean."""
    x, y, z, inverse_distance = _direction(mean, camera)
    xy, difference, tilt = x * y, x * x - y * y, (5.0 * z * z - 1.0) * h.K31
    g1, g2, g3, g4, g5 = dot(sh[1], g), dot(sh[2], g), dot(sh[3], g), dot(sh[4], g), dot(sh[5], g)
    g6, g7, g8, g9, g10 = dot(sh[6], g), dot(sh[7], g), dot(sh[8], g), dot(sh[9], g), dot(sh[10], g)
    g11, g12, g13, g14, g15 = dot(sh[11], g), dot(sh[12], g), dot(sh[13], g), dot(sh[14], g), dot(sh[15], g)
    grad_x = (y * g4 - z * g7) * h.K21 - g3 * h.K1 + 2.0 * x * g8 * h.K22 - tilt * g13
    grad_x += 2.0 * z * (y * g10 + x * g14) * h.K32 - 3.0 * (2.0 * xy * g9 + difference * g15) * h.K33
    grad_y = (x * g4 - z * g5) * h.K21 - g1 * h.K1 - 2.0 * y * g8 * h.K22 - tilt * g11
    grad_y += 2.0 * z * (x * g10 - y * g14) * h.K32 + 3.0 * (2.0 * xy * g15 - difference * g9) * h.K33
    grad_z = g2 * h.K1 - (y * g5 + x * g7) * h.K21 + 6.0 * z * g6 * h.K20 + (15.0 * z * z - 3.0) * g12 * h.K30
    grad_z += (2.0 * xy * g10 + difference * g14) * h.K32 - 10.0 * z * (y * g11 + x * g13) * h.K31
    outward = grad_x * x + grad_y * y + grad_z * z
    return (
        (grad_x - outward * x) * inverse_distance,
        (grad_y - outward * y) * inverse_distance,
        (grad_z - outward * z) * inverse_distance,
    )


@triton.jit
def _write(starts: tl.tensor, column: tl.constexpr, stop: tl.tensor, quad: tl.tuple) -> None:
    """Rows are padded with zeros to a multiple of 8."""
    store_quad(starts + column, stop > column // 8 * 8, _before(quad, stop - column))


@triton.jit
def store_coefficient_gradients(
    starts: tl.tensor, stop: tl.tensor, mean: tl.tuple, camera: tl.tensor, grad_color: tl.tuple
) -> None:
    """From column 12 on: all but the first coefficient's red."""
    x, y, z, _ = _direction(mean, camera)
    w, r, g, b = _basis(x, y, z), grad_color[0], grad_color[1], grad_color[2]
    for k in tl.static_range(0, 16, 4):
        _write(starts, 12 + 3 * k, stop, (w[k] * g, w[k] * b, w[k + 1] * r, w[k + 1] * g))
        _write(starts, 16 + 3 * k, stop, (w[k + 1] * b, w[k + 2] * r, w[k + 2] * g, w[k + 2] * b))
        _write(starts, 20 + 3 * k, stop, (w[k + 3] * r, w[k + 3] * g, w[k + 3] * b, w[(k + 4) % 16] * r))
    _write(starts, 60, stop, (r, r, r, r))  # always past `stop`
