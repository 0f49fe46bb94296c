"""The depths at which each pixel has become a quarter, half and three quarters opaque.

A mean depth hangs between a surface and what shows through it; the median lies on one of them, and the quartiles
say how sure it is.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians, rotation_matrices
from splatapp.render.conventions import (
    CENTRES,
    CONIC_A,
    CONIC_B,
    CONIC_C,
    CONICS,
    DEPTH,
    MAX_ALPHA,
    MIN_ALPHA,
    OPACITY,
    RADIUS_Y,
    X,
    Y,
)
from splatapp.render.renderer import Renderer
from splatapp.simd.jit import kernel
from splatapp.simd.memory import next_task
from splatapp.simd.threads import run_tasks, task_count

_BAND = 32  # lines of pixels to a task
_QUARTILES = 3


@dataclass(frozen=True)
class Depths:
    quartiles: Tensor  # [3, H, W] camera z, and 0 where the pixel never gets that opaque
    owners: Tensor  # [H, W] the place in the model of the Gaussian at the median, or -1

    @property
    def median(self) -> Tensor:  # [H, W]
        return self.quartiles[1]


def median_depth(renderer: Renderer, camera: Camera) -> Depths:
    """Each Gaussian is met where it is densest along the pixel's ray, so a slanted one gives a slope, not a step."""
    splats2d, ids = (x.cpu() for x in renderer.project(camera))
    order = splats2d[:, DEPTH].argsort(stable=True)  # ties stay in the model's order, as in blending
    splats2d, ids = splats2d[order].float(), ids[order].long()
    slopes = _depth_slopes(renderer.model.gaussians, splats2d, ids, camera)
    return _traced(splats2d, slopes, ids, camera)


def flat_median_depth(splats2d: Tensor, ids: Tensor, camera: Camera) -> np.ndarray:  # [m, SPLAT2D_WIDTH], [m] -> [H, W]
    """With each splat at the depth of its centre, which needs no Gaussians. Their order does not matter."""
    keys = (splats2d[:, DEPTH].float().contiguous().view(torch.int32).long() << 32) + ids.long() % 2**32
    order = torch.from_numpy(keys.cpu().numpy().argsort())
    splats2d = splats2d.cpu().float().index_select(0, order)
    return _traced(splats2d, torch.zeros(len(order), 2), order, camera).median.numpy()


def _traced(splats2d: Tensor, slopes: Tensor, ids: Tensor, camera: Camera) -> Depths:
    size = camera.height, camera.width
    depths = Depths(torch.zeros(_QUARTILES, *size), torch.full(size, -1))
    outputs = depths.quartiles.numpy(), depths.owners.numpy(), np.ones(size, np.float32)
    run_tasks(_trace, task_count(camera.height, _BAND), splats2d.numpy(), slopes.numpy(), ids.numpy(), *outputs)
    return depths


def _depth_slopes(gaussians: Gaussians, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:  # [m, 2]
    """Depth per pixel across each splat: the regression of depth on image position, under its Gaussian."""
    axes = rotation_matrices(gaussians.quats[ids]) * gaussians.log_scales[ids].exp()[:, None]
    axes = axes.new_tensor(camera.viewmat[:3, :3]) @ axes
    with_depth = (axes * axes[:, 2:]).sum(2)  # [m, 3] the covariances of x, y and z with z
    focal, offsets = (
        splats2d.new_tensor([camera.fx, camera.fy]),
        splats2d[:, CENTRES] - splats2d.new_tensor([camera.cx, camera.cy]),
    )
    u, v = ((focal * with_depth[:, :2] - offsets * with_depth[:, 2:]) / splats2d[:, DEPTH, None]).unbind(1)
    a, b, c = splats2d[:, CONICS].unbind(1)
    return torch.stack([a * u + b * v, b * u + c * v], dim=1).float()


@kernel
def _trace(
    counter: np.ndarray,
    tasks: int,
    splats2d: np.ndarray,  # [m, SPLAT2D_WIDTH] front to back
    slopes: np.ndarray,  # [m, 2]
    ids: np.ndarray,  # [m]
    quartiles: np.ndarray,  # [3, H, W]
    owners: np.ndarray,  # [H, W]
    clear: np.ndarray,  # [H, W] the transmittance so far
) -> None:
    height, width = clear.shape
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        top, bottom = task * _BAND, min((task + 1) * _BAND, height)
        for i in range(len(splats2d)):
            first = int(min(max(splats2d[i, Y] - splats2d[i, RADIUS_Y], top), bottom))
            last = math.ceil(max(min(splats2d[i, Y] + splats2d[i, RADIUS_Y], bottom), top))
            if first >= last:
                continue
            a, b, c = (
                np.float64(splats2d[i, CONIC_A]),
                np.float64(splats2d[i, CONIC_B]),
                np.float64(splats2d[i, CONIC_C]),
            )
            reach = 2 * math.log(splats2d[i, OPACITY] / MIN_ALPHA)
            for y in range(first, last):
                # The stretch of this line on which alpha is at least MIN_ALPHA.
                dy = y + 0.5 - splats2d[i, Y]
                room = (b * dy) ** 2 - a * (c * dy * dy - reach)
                if not (room >= 0 and a > 0):
                    continue
                middle, half = splats2d[i, X] - 0.5 - b * dy / a, math.sqrt(room) / a
                left = math.ceil(min(max(middle - half, 0), width))
                for x in range(left, math.floor(max(min(middle + half, width - 1), -1)) + 1):
                    before = clear[y, x]
                    if before <= 0.25:
                        continue
                    dx = x + 0.5 - splats2d[i, X]
                    alpha = splats2d[i, OPACITY] * math.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)
                    clear[y, x] = before * (1 - min(alpha, MAX_ALPHA))
                    for k in range(_QUARTILES):
                        level = 0.75 - 0.25 * k
                        if before > level and clear[y, x] <= level:
                            quartiles[k, y, x] = max(0, splats2d[i, DEPTH] + slopes[i, 0] * dx + slopes[i, 1] * dy)
                            if k == 1:
                                owners[y, x] = ids[i]
