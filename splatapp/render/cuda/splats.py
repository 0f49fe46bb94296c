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
    channels: Tensor  # [1, m, C] colour, zero, the extra channels, and zeros up to `compiled_channels`
    opacities: Tensor  # [1, m]
    depths: Tensor  # [1, m]
    radii: Tensor  # [1, m, 2] int32


class SplatGradients(NamedTuple):
    absgrads: Tensor  # [1, m, 2] the centre's gradient, summed over pixels without its sign
    centres: Tensor
    conics: Tensor
    channels: Tensor
    opacities: Tensor


def compiled_channels(extra_count: int) -> int:
    """The fewest channels that gsplat is compiled for and that hold colour, a zero and the extras."""
    return next(count for count in (4, 5, 16) if count >= 4 + extra_count)


def split_columns(splats2d: Tensor, extras: Tensor) -> Splats:  # [m, SPLAT2D_WIDTH or more], [m, E]
    splats2d = splats2d[None]
    shades = [splats2d[..., c.COLORS], torch.zeros_like(splats2d[..., :1]), extras[None]]
    if spare := compiled_channels(extras.shape[1]) - 4 - extras.shape[1]:
        shades.append(splats2d.new_zeros(1, len(extras), spare))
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
    depths = torch.zeros_like(weights)
    absgrad = (absgrads[:, :1] * (camera.width / 2)).hypot(absgrads[:, 1:] * (camera.height / 2))
    return torch.cat([centres, conics, opacities[:, None], channels[:, :3], depths, weights, absgrad], 1)
