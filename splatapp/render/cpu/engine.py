"""The CPU engine: hands tensors to the kernels as NumPy arrays, without copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render.cpu.adam import adam
from splatapp.render.cpu.blend import blend
from splatapp.render.cpu.blend_backward import blend_backward
from splatapp.render.cpu.densify_stats import accumulate_stats
from splatapp.render.cpu.look import look_backward, with_look
from splatapp.render.cpu.loss import loss
from splatapp.render.cpu.project import project
from splatapp.render.cpu.project_backward import descend, project_backward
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

    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        return project_backward(projection, grad_splats2d, scale)

    def rasterise(
        self, splats2d: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, channels: Channel = RGBA
    ) -> tuple[Frame, Any]:
        backdrop = np.array(background, np.float32)
        saved = blend(_array(splats2d), _array(ids), camera.width, camera.height, backdrop, Channel.DEPTH in channels)
        image = torch.from_numpy(saved.image)
        return Frame(image[:3], image[3], None if saved.depth is None else torch.from_numpy(saved.depth)), saved

    def rasterise_backward(self, saved: Any, grad_frame: Frame, economy: Economy = IN_FULL) -> Tensor:
        grad_alpha, grad_depth = (None if x is None else _array(x) for x in (grad_frame.alpha, grad_frame.depth))
        return torch.from_numpy(blend_backward(saved, _array(grad_frame.color), grad_alpha, grad_depth, economy))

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
