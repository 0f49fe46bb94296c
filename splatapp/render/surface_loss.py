"""The losses that make surfaces thin and smooth, in torch: the definition that the CPU's kernels follow."""

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render.conventions import FARTHEST_OFF, SOLID_ALPHA, THIN_SPREAD


def surface_loss(
    alpha: Tensor,  # [H, W]
    depth: Tensor,  # [H, W]
    surface: Tensor,  # [5, H, W]
    camera: Camera,
    weights: tuple[float, float],  # of the two terms
    farthest: float,  # a pixel whose mean depth is beyond this does not count
) -> Tensor:  # []
    """The sum of two means over the pixels.

    One is ln(1 + variance of log depth / THIN_SPREAD^2), which hardly grows once a pixel straddles an edge. The other
    is 1 - the cosine between each splat's normal and that of the plane depth, under the blend weights.
    """
    counted = (alpha > SOLID_ALPHA) & (depth < farthest * alpha)
    alpha = alpha.clamp(min=SOLID_ALPHA)
    variance = (depth * surface[4] / alpha.square() - 1).clamp(min=0)
    spread = ((variance / THIN_SPREAD**2).log1p() * counted).sum()

    x, y = pixel_slopes(camera, alpha)
    facing, scaled = -(surface[0] * x + surface[1] * y + surface[2]), surface[3] * alpha
    planar = counted & (facing * depth * FARTHEST_OFF > scaled) & (facing * depth < scaled * FARTHEST_OFF)
    inverse = facing.where(planar, 1.0) / surface[3].where(planar, 1.0)
    # Across a plane, inverse depth is linear in the ray's slopes, and its coefficients are the plane's normal.
    along_x = (inverse[1:-1, 2:] - inverse[1:-1, :-2]) * (camera.fx / 2)
    along_y = (inverse[2:, 1:-1] - inverse[:-2, 1:-1]) * (camera.fy / 2)
    away = torch.stack([along_x, along_y, inverse[1:-1, 1:-1] - x[:, 1:-1] * along_x - y[1:-1] * along_y])
    cosines = -(surface[:3, 1:-1, 1:-1] * away).sum(0) * away.square().sum(0).rsqrt() / alpha[1:-1, 1:-1]
    whole = planar[1:-1, 1:-1] & planar[1:-1, 2:] & planar[1:-1, :-2] & planar[2:, 1:-1] & planar[:-2, 1:-1]
    return (weights[0] * spread + weights[1] * ((1 - cosines) * whole).sum()) / alpha.numel()


def pixel_slopes(camera: Camera, like: Tensor) -> tuple[Tensor, Tensor]:  # [1, W], [H, 1]
    """x/z and y/z of each pixel's ray."""
    across, down = (torch.arange(n, dtype=like.dtype, device=like.device) + 0.5 for n in (camera.width, camera.height))
    return ((across - camera.cx) / camera.fx)[None], ((down - camera.cy) / camera.fy)[:, None]
