"""Converts splats2d to the separate arrays that gsplat's rasteriser takes, and its gradients back."""

from typing import NamedTuple

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render import conventions as c


class Splats(NamedTuple):
    """Contiguous. The fourth channel is zero: given an upstream gradient of 1, its gradient is the blend weight."""

    centres: Tensor  # [1, m, 2]
    conics: Tensor  # [1, m, 3]
    channels: Tensor  # [1, m, 4 or 5] colour, zero, then depth. gsplat is compiled for both, and pads neither
    opacities: Tensor  # [1, m]
    depths: Tensor  # [1, m]
    radii: Tensor  # [1, m, 2] int32


class SplatGradients(NamedTuple):
    absgrads: Tensor  # [1, m, 2] the centre's gradient, summed over pixels without its sign
    centres: Tensor
    conics: Tensor
    channels: Tensor
    opacities: Tensor


def split_columns(splats2d: Tensor, channels: int) -> Splats:
    splats2d = splats2d[None]
    shades = [splats2d[..., c.COLORS], torch.zeros_like(splats2d[..., :1]), splats2d[..., c.DEPTH, None]][
        : channels - 2
    ]
    floats = (
        splats2d[..., c.CENTRES],
        splats2d[..., c.CONICS],
        torch.cat(shades, 2),
        splats2d[..., c.OPACITY],
        splats2d[..., c.DEPTH],
    )
    radii = splats2d[..., c.RADII].clamp(max=c.LARGEST_RADIUS).to(torch.int32)
    # Not `contiguous`, which would leave a single row's slices unaligned.
    return Splats._make(part.clone(memory_format=torch.contiguous_format) for part in (*floats, radii))


def join_gradients(gradients: SplatGradients, camera: Camera) -> Tensor:  # [m, SPLAT2D_WIDTH]
    absgrads, centres, conics, channels, opacities = (part[0] for part in gradients)
    weights = channels[:, 3:4]
    depths = channels[:, 4:] if channels.shape[1] == 5 else torch.zeros_like(weights)
    absgrad = (absgrads[:, :1] * (camera.width / 2)).hypot(absgrads[:, 1:] * (camera.height / 2))
    return torch.cat([centres, conics, opacities[:, None], channels[:, :3], depths, weights, absgrad], 1)
