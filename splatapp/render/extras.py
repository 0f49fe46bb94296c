"""The channels besides colour and alpha, as columns that a general rasteriser blends over zero."""

import torch
from torch import Tensor

from splatapp.render.conventions import DEPTH, PLANE, SPLAT2D_WIDTH
from splatapp.render.engine import Channel, Frame

_NEAREST = 1e-15  # a row of padding has a depth of zero


def extra_columns(splats2d: Tensor, channels: Channel) -> Tensor:  # [m, 0, 1 or 6]
    """Depth, and then what `Frame.surface` has."""
    depths = splats2d[:, DEPTH : DEPTH + 1]
    if Channel.SURFACE in channels:
        return torch.cat([depths, splats2d[:, PLANE], 1 / depths.clamp(min=_NEAREST)], dim=1)
    return depths if Channel.DEPTH in channels else depths[:, :0]


def frame_of(color: Tensor, alpha: Tensor, extras: Tensor) -> Frame:  # [3, H, W], [H, W], [E, H, W]
    return Frame(color, alpha, extras[0] if len(extras) else None, extras[1:] if len(extras) > 1 else None)


def grad_extra_planes(grad_frame: Frame, count: int) -> Tensor:  # [count, H, W]
    planes = grad_frame.color.new_zeros(count, *grad_frame.color.shape[1:])
    if count and grad_frame.depth is not None:
        planes[0] = grad_frame.depth
    if count > 1 and grad_frame.surface is not None:
        planes[1:] = grad_frame.surface
    return planes


def with_grad_extras(grad_splats2d: Tensor, grad_extras: Tensor, splats2d: Tensor) -> Tensor:
    """From [m, SPLAT2D_WIDTH], which is changed, and that of the `extra_columns`: the gradient of all of `splats2d`."""
    if grad_extras.shape[1] > 1:
        grad_splats2d[:, DEPTH] = grad_extras[:, 0] - grad_extras[:, 5] / splats2d[:, DEPTH].clamp(min=_NEAREST) ** 2
        return torch.cat([grad_splats2d, grad_extras[:, 1:5]], dim=1)
    if grad_extras.shape[1]:
        grad_splats2d[:, DEPTH] = grad_extras[:, 0]
    spare = splats2d.shape[1] - SPLAT2D_WIDTH
    return torch.nn.functional.pad(grad_splats2d, (0, spare)) if spare else grad_splats2d
