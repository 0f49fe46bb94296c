"""The view-dependent colour of a vector of Gaussians, and its derivatives."""

from splatapp.core.harmonics import K1, K20, K21, K22, K30, K31, K32, K33, sh_basis
from splatapp.core.params import MEAN, SH
from splatapp.render.conventions import BLUE, GREEN, RED
from splatapp.render.cpu.footprint import POSITION, Vector, dot
from splatapp.simd import wide
from splatapp.simd.jit import inlined
from splatapp.simd.lanes import Lanes, sqrt, where
from splatapp.simd.memory import Block, Pointer, at

_sh_basis = inlined(sh_basis)


@inlined
def _direction(gaussian: Block, camera: Pointer) -> tuple[Vector, Lanes]:
    eye = at(camera, POSITION)
    ray = gaussian[MEAN] - eye[0], gaussian[MEAN + 1] - eye[1], gaussian[MEAN + 2] - eye[2]
    inverse_distance = 1.0 / sqrt(dot(ray, ray))
    return (ray[0] * inverse_distance, ray[1] * inverse_distance, ray[2] * inverse_distance), inverse_distance


@inlined
def shade(gaussian: Block, camera: Pointer, coefficients: int, b: Block) -> Vector:
    """The colour before its clamp at zero. Leaves the 16 basis values in `b`."""
    x, y, z = _direction(gaussian, camera)[0]
    (b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7],
     b[8], b[9], b[10], b[11], b[12], b[13], b[14], b[15]) = _sh_basis(x, y, z)  # fmt: skip
    red = green = blue = wide.fill(0.5)
    for k in range(coefficients):
        sh = at(gaussian, SH + 3 * k)
        red, green, blue = red + b[k] * sh[0], green + b[k] * sh[1], blue + b[k] * sh[2]
    return red, green, blue


@inlined
def shade_backward(gaussian: Block, camera: Pointer, coefficients: int, splat2d: Block, result: Block) -> None:
    """Write the colour columns of `result`, and add the view direction's part to its mean."""
    basis, g = wide.stack_block(16), wide.stack_block(16)  # g is the gradient of the basis
    red, green, blue = shade(gaussian, camera, coefficients, basis)
    grad_color = (
        where(red >= 0.0, splat2d[RED], 0.0),
        where(green >= 0.0, splat2d[GREEN], 0.0),
        where(blue >= 0.0, splat2d[BLUE], 0.0),
    )
    for k in range(coefficients):
        sh, grad_sh = at(gaussian, SH + 3 * k), at(result, SH + 3 * k)
        grad_sh[0], grad_sh[1], grad_sh[2] = (
            basis[k] * grad_color[0],
            basis[k] * grad_color[1],
            basis[k] * grad_color[2],
        )
        g[k] = dot((sh[0], sh[1], sh[2]), grad_color)
    for k in range(coefficients, 16):
        g[k] = wide.fill(0.0)

    (x, y, z), inverse_distance = _direction(gaussian, camera)
    xy, difference, tilt = x * y, x * x - y * y, K31 * (5.0 * z * z - 1.0)
    grad_x = -K1 * g[3] + K21 * (y * g[4] - z * g[7]) + 2.0 * K22 * x * g[8] - tilt * g[13]
    grad_x += 2.0 * K32 * z * (y * g[10] + x * g[14]) - 3.0 * K33 * (2.0 * xy * g[9] + difference * g[15])
    grad_y = -K1 * g[1] + K21 * (x * g[4] - z * g[5]) - 2.0 * K22 * y * g[8] - tilt * g[11]
    grad_y += 2.0 * K32 * z * (x * g[10] - y * g[14]) + 3.0 * K33 * (2.0 * xy * g[15] - difference * g[9])
    grad_z = K1 * g[2] - K21 * (y * g[5] + x * g[7]) + 6.0 * K20 * z * g[6] + K30 * (15.0 * z * z - 3.0) * g[12]
    grad_z += K32 * (2.0 * xy * g[10] + difference * g[14]) - 10.0 * K31 * z * (y * g[11] + x * g[13])
    outward = dot((grad_x, grad_y, grad_z), (x, y, z))
    result[MEAN] += (grad_x - outward * x) * inverse_distance
    result[MEAN + 1] += (grad_y - outward * y) * inverse_distance
    result[MEAN + 2] += (grad_z - outward * z) * inverse_distance
