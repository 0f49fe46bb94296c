"""The CPU engine: hands tensors to the kernels as NumPy arrays, without copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render.cpu.adam import adam
from splatapp.render.cpu.blend import blend, median_rows
from splatapp.render.cpu.blend_backward import blend_backward
from splatapp.render.cpu.densify_stats import accumulate_stats
from splatapp.render.cpu.look import look_backward, with_look
from splatapp.render.cpu.loss import loss
from splatapp.render.cpu.planes import with_planes
from splatapp.render.cpu.project import project
from splatapp.render.cpu.project_backward import descend, project_backward
from splatapp.render.cpu.surface_loss import surface_loss
from splatapp.render.engine import (
    BLACK,
    IN_FULL,
    RGBA,
    AdamStep,
    Channel,
    Color,
    Economy,
    Frame,
    FusingEngine,
    LossWeights,
    Projection,
    StatsStep,
    check_same_size,
)
from splatapp.simd.buffers import release_idle


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class CpuEngine(FusingEngine):
    name = "cpu"
    device = torch.device("cpu")

    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        return project(params, cameras, sh_degree, antialiased)

    def with_planes(self, projection: Projection) -> Projection:
        return with_planes(projection)

    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        return project_backward(projection, grad_splats2d, scale)

    def rasterise(
        self, splats2d: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, channels: Channel = RGBA
    ) -> tuple[Frame, Any]:
        backdrop = np.array(background, np.float32)
        size = camera.width, camera.height
        saved = blend(_array(splats2d), _array(ids), *size, backdrop, channels & ~Channel.MEDIAN)
        image = torch.from_numpy(saved.image)
        depth, surface = (None if x is None else torch.from_numpy(x) for x in (saved.depth, saved.surface))
        return Frame(image[:3], image[3], depth, surface), saved

    def median_rows(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:
        return torch.from_numpy(median_rows(_array(splats2d), _array(ids), camera.width, camera.height))

    def rasterise_backward(self, saved: Any, grad_frame: Frame, economy: Economy = IN_FULL) -> Tensor:
        planes = grad_frame.alpha, grad_frame.depth, grad_frame.surface
        grad_alpha, grad_depth, grad_surface = (None if x is None else _array(x) for x in planes)
        grad_color = _array(grad_frame.color)
        return torch.from_numpy(blend_backward(saved, grad_color, grad_alpha, grad_depth, grad_surface, economy))

    def look(self, color: Tensor, look: Tensor, photo: Tensor) -> tuple[Tensor, Any]:
        check_same_size(color, photo)
        saved = _array(color), _array(look), _array(photo)
        return torch.from_numpy(with_look(*saved)), saved

    def look_backward(self, saved: Any, grad_shown: Tensor) -> tuple[Tensor, Tensor]:
        color, look, photo = saved
        grad_color, grad_look = look_backward(color, look, photo, _array(grad_shown))
        return torch.from_numpy(grad_color), torch.from_numpy(grad_look)

    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        check_same_size(color, photo)
        value, gradient = loss(_array(color), _array(photo), weights)
        return torch.tensor(value), torch.from_numpy(gradient)

    def surface_loss(
        self, frame: Frame, camera: Camera, weights: tuple[float, float], farthest: float
    ) -> tuple[Tensor, Frame]:
        assert frame.alpha is not None and frame.depth is not None and frame.surface is not None
        assert frame.alpha.shape == (camera.height, camera.width)
        planes = _array(frame.alpha), _array(frame.depth), _array(frame.surface)
        value, gradients = surface_loss(*planes, camera, weights, farthest)
        grads = torch.from_numpy(gradients)
        return torch.tensor(value), Frame(
            frame.color.new_zeros(()).expand_as(frame.color), grads[0], grads[1], grads[2:]
        )

    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        if step.gate is None or step.gate:
            adam(params.numpy(), moments.numpy(), _array(index), _array(gradients), step)

    def descend(self, projection: Projection, grad_splats2d: Tensor, moments: Tensor, step: AdamStep) -> None:
        if step.gate is None or step.gate:
            descend(projection, grad_splats2d, moments, step)

    def accumulate_stats(self, stats: Tensor, index: Tensor, grad_splats2d: Tensor, step: StatsStep) -> None:
        if step.gate is None or step.gate:
            accumulate_stats(stats.numpy(), _array(index), _array(grad_splats2d), step)

    def release_buffers(self) -> None:
        release_idle()
