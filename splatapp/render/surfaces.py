"""What a frame says about the surface in each pixel. Training, meshes, videos and the public renders all use these."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render.conventions import DEPTH, FARTHEST_OFF, PLANE
from splatapp.render.engine import Channel, Engine, Frame
from splatapp.render.scatter import RowIndex
from splatapp.render.surface_loss import pixel_slopes

_LEAST = 1e-10


def mean_depth(frame: Frame) -> Tensor:  # [H, W]
    """Of the splats' centres. Like each depth here, it is camera z, and 0 where the pixel shows nothing."""
    assert frame.depth is not None and frame.alpha is not None
    return frame.depth / frame.alpha.clamp(min=_LEAST)


def normals(frame: Frame) -> Tensor:  # [3, H, W]
    """Unit vectors in the camera's axes, facing it; zero where the pixel shows nothing."""
    assert frame.surface is not None
    return frame.surface[:3] * frame.surface[:3].square().sum(0).clamp(min=_LEAST**2).rsqrt()


def plane_depth(frame: Frame, camera: Camera) -> Tensor:  # [H, W]
    """The mean depth at which the pixel's ray meets the splats' planes. One that faces it counts most."""
    assert frame.surface is not None
    return _met(frame.surface, mean_depth(frame), camera)


def median_depth(frame: Frame, camera: Camera) -> Tensor:  # [H, W]
    """Where the ray meets the plane of the splat that makes the pixel half opaque; 0 if none does.

    A mean hangs between a surface and what shows through it, and the median lies on one of them.
    """
    assert frame.median is not None
    return _met(frame.median, frame.median[4], camera)


def depth_spread(frame: Frame) -> Tensor:  # [H, W]
    """The standard deviation of log depth under the blend weights; exact if that is normal. Fog has a large one."""
    assert frame.depth is not None and frame.alpha is not None and frame.surface is not None
    return (frame.depth * frame.surface[4] / frame.alpha.square().clamp(min=_LEAST)).clamp(min=1).log().sqrt()


def _met(planes: Tensor, centres: Tensor, camera: Camera) -> Tensor:  # [4 or more, H, W], [H, W] -> [H, W]
    across, down = pixel_slopes(camera, planes)
    facing = -(planes[0] * across + planes[1] * down + planes[2])
    return (planes[3] / facing.clamp(min=_LEAST)).clamp(centres / FARTHEST_OFF, centres * FARTHEST_OFF)


class Medians(NamedTuple):
    """`Frame.median` is a gather from the splats, which any engine can do once it has found their rows."""

    rows: Tensor  # [H, W] in splats2d, or -1

    @staticmethod
    def wanted(engine: Engine, splats2d: Tensor, ids: Tensor, camera: Camera, channels: Channel) -> "Medians | None":
        return Medians(engine.median_rows(splats2d, ids, camera)) if Channel.MEDIAN in channels else None

    def added_to(self, frame: Frame, splats2d: Tensor) -> Frame:
        values = torch.nn.functional.pad(torch.cat([splats2d[:, PLANE], splats2d[:, DEPTH, None]], 1), (0, 0, 1, 0))
        return replace(frame, median=values.index_select(0, self.rows.flatten() + 1).T.unflatten(1, self.rows.shape))

    def add_gradient(self, grad_splats2d: Tensor, grad_frame: Frame) -> None:
        """Which splat is the median has no gradient. A GPU is waited for."""
        if grad_frame.median is not None:
            index = RowIndex.of(self.rows.flatten() + 1, len(grad_splats2d) + 1)
            sums = index.scatter(grad_frame.median.flatten(1).T.contiguous())[1:]
            grad_splats2d[:, PLANE] += sums[:, :4]
            grad_splats2d[:, DEPTH] += sums[:, 4]


def centre_depth(engine: Engine, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:  # [H, W]
    """The depth of the median splat's centre, or 0. It needs no planes."""
    return torch.nn.functional.pad(splats2d[:, DEPTH], (1, 0))[engine.median_rows(splats2d, ids, camera) + 1]
