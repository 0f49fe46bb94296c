"""The surface loss of `render/surface_loss.py`, and its gradient, in three passes over the image.

Each loop runs along a line with no branch, so that the compiler vectorises it.
"""

import numpy as np
import torch

from splatapp.core.camera import Camera
from splatapp.render.conventions import FARTHEST_OFF, SOLID_ALPHA, THIN_SPREAD
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import kernel, subroutine
from splatapp.simd.memory import next_task
from splatapp.simd.threads import run_tasks, task_count

_BAND = 16  # lines to a task
# The planes of the scratch image. The inverse depth is 0 where it does not count.
_INVERSE, _SPREAD, _MISMATCH, _PER_LENGTH, _GRAD_INVERSE, _GRAD_ALONG_X, _GRAD_ALONG_Y = range(7)
_ZERO, _ONE = np.float32(0), np.float32(1)
_SOLID, _OFF, _THIN = np.float32(SOLID_ALPHA), np.float32(FARTHEST_OFF), np.float32(THIN_SPREAD**2)


def surface_loss(
    alpha: np.ndarray,
    depth: np.ndarray,
    surface: np.ndarray,
    camera: Camera,
    weights: tuple[float, float],
    farthest: float,
) -> tuple[float, np.ndarray]:
    """The loss, and the gradients [7, H, W] of `alpha` [H, W], `depth` [H, W] and `surface` [5, H, W]."""
    scratch, grads = recycled("surface scratch", (7, *alpha.shape)), recycled("surface gradients", (7, *alpha.shape))
    xs = ((np.arange(camera.width) + 0.5 - camera.cx) / camera.fx).astype(np.float32)
    ys = ((np.arange(camera.height) + 0.5 - camera.cy) / camera.fy).astype(np.float32)
    numbers = np.array([weights[0] / alpha.size, weights[1] / alpha.size, farthest, camera.fx / 2, camera.fy / 2], "f4")
    for phase in range(3):
        run_tasks(_run, task_count(len(ys), _BAND), phase, alpha, depth, surface, xs, ys, numbers, scratch, grads)
    spread = torch.from_numpy(scratch[_SPREAD]).log1p_().numpy().sum()
    return float(numbers[0] * spread + numbers[1] * scratch[_MISMATCH].sum()), grads


@subroutine
def _spread_line(
    line: int, alphas: np.ndarray, depths: np.ndarray, surface: np.ndarray, numbers: np.ndarray, scratch: np.ndarray,
    grads: np.ndarray,
) -> None:  # fmt: skip
    weight, farthest = numbers[0], numbers[2]
    for i in range(alphas.shape[1]):
        alpha, depth, near = alphas[line, i], depths[line, i], surface[4, line, i]
        per_alpha = _ONE / max(alpha, _SOLID)
        ratio = depth * near * per_alpha * per_alpha
        counted = (alpha > _SOLID) & (depth < farthest * alpha) & (ratio >= _ONE)
        scratch[_SPREAD, line, i] = (ratio - _ONE) / _THIN if counted else _ZERO
        grad_product = weight / (_THIN + (ratio - _ONE)) * per_alpha * per_alpha if counted else _ZERO
        grads[0, line, i] = -(grad_product + grad_product) * depth * near * per_alpha
        grads[1, line, i], grads[6, line, i] = grad_product * near, grad_product * depth


@subroutine
def _inverse_line(
    line: int, alphas: np.ndarray, depths: np.ndarray, surface: np.ndarray, xs: np.ndarray, y: float, farthest: float,
    scratch: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(xs)):
        alpha, depth, distance = alphas[line, i], depths[line, i], surface[3, line, i]
        facing = -(surface[0, line, i] * xs[i] + surface[1, line, i] * y + surface[2, line, i])
        planar = (facing * depth * _OFF > distance * alpha) & (facing * depth < distance * alpha * _OFF)
        counted = planar & (alpha > _SOLID) & (depth < farthest * alpha)
        scratch[_INVERSE, line, i] = facing / distance if counted else _ZERO
    scratch[_MISMATCH:, line] = _ZERO


@subroutine
def _normal_line(
    line: int,
    alphas: np.ndarray,
    surface: np.ndarray,
    xs: np.ndarray,
    y: float,
    numbers: np.ndarray,
    scratch: np.ndarray,
) -> None:
    weight, half_fx, half_fy = numbers[1], numbers[3], numbers[4]
    above, middle, below = scratch[_INVERSE, line - 1], scratch[_INVERSE, line], scratch[_INVERSE, line + 1]
    for left in range(len(xs) - 2):
        i = left + 1
        whole = min(min(min(middle[left], middle[left + 2]), min(above[i], below[i])), middle[i]) > _ZERO
        u, v = (middle[left + 2] - middle[left]) * half_fx, (below[i] - above[i]) * half_fy
        w = middle[i] - xs[i] * u - y * v
        per_length = _ONE / np.sqrt(u * u + v * v + w * w) if whole else _ZERO
        u, v, w, per_alpha = u * per_length, v * per_length, w * per_length, _ONE / max(alphas[line, i], _SOLID)
        nx, ny, nz = surface[0, line, i], surface[1, line, i], surface[2, line, i]
        along, scale = nx * u + ny * v + nz * w, weight * per_alpha * per_length
        grad_w = (nz - along * w) * scale
        scratch[_MISMATCH, line, i] = _ONE + along * per_alpha if whole else _ZERO
        scratch[_PER_LENGTH, line, i], scratch[_GRAD_INVERSE, line, i] = per_length, grad_w
        scratch[_GRAD_ALONG_X, line, i] = ((nx - along * u) * scale - xs[i] * grad_w) * half_fx
        scratch[_GRAD_ALONG_Y, line, i] = ((ny - along * v) * scale - y * grad_w) * half_fy


@subroutine
def _gradient_line(
    line: int, alphas: np.ndarray, surface: np.ndarray, xs: np.ndarray, y: float, numbers: np.ndarray,
    scratch: np.ndarray, grads: np.ndarray,
) -> None:  # fmt: skip
    """The first and last lines and columns have no loss of their own, so they stand in for those outside."""
    (height, width), weight, half_fx, half_fy = alphas.shape, numbers[1], numbers[3], numbers[4]
    up, down = max(line - 1, 0), min(line + 1, height - 1)
    for i in range(width):
        left, right = max(i - 1, 0), min(i + 1, width - 1)
        inverse, mismatch = scratch[_INVERSE, line, i], scratch[_MISMATCH, line, i]
        grad_inverse = scratch[_GRAD_INVERSE, line, i] + scratch[_GRAD_ALONG_Y, up, i] - scratch[_GRAD_ALONG_Y, down, i]
        grad_inverse += scratch[_GRAD_ALONG_X, line, left] - scratch[_GRAD_ALONG_X, line, right]
        grad_facing = grad_inverse / surface[3, line, i] if inverse > _ZERO else _ZERO
        u = (scratch[_INVERSE, line, right] - scratch[_INVERSE, line, left]) * half_fx
        v = (scratch[_INVERSE, down, i] - scratch[_INVERSE, up, i]) * half_fy
        w = inverse - xs[i] * u - y * v
        own = weight / alphas[line, i] if scratch[_PER_LENGTH, line, i] > _ZERO else _ZERO
        scale = own * scratch[_PER_LENGTH, line, i]
        grads[0, line, i] -= own * (mismatch - _ONE)
        grads[2, line, i], grads[3, line, i] = u * scale - xs[i] * grad_facing, v * scale - y * grad_facing
        grads[4, line, i], grads[5, line, i] = w * scale - grad_facing, -grad_facing * inverse


@kernel
def _run(
    counter: np.ndarray,
    tasks: int,
    phase: int,
    alphas: np.ndarray,  # [H, W]
    depths: np.ndarray,  # [H, W]
    surface: np.ndarray,  # [5, H, W]
    xs: np.ndarray,  # [W] the rays' slopes
    ys: np.ndarray,  # [H]
    numbers: np.ndarray,  # the weights of a pixel's two terms, the farthest depth, and half of each focal length
    scratch: np.ndarray,  # [7, H, W]
    grads: np.ndarray,  # [7, H, W]
) -> None:
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        for line in range(task * _BAND, min((task + 1) * _BAND, len(ys))):
            if phase == 0:
                _spread_line(line, alphas, depths, surface, numbers, scratch, grads)
                _inverse_line(line, alphas, depths, surface, xs, ys[line], numbers[2], scratch)
            elif phase == 2:
                _gradient_line(line, alphas, surface, xs, ys[line], numbers, scratch, grads)
            elif 0 < line < len(ys) - 1:
                _normal_line(line, alphas, surface, xs, ys[line], numbers, scratch)
