"""The default GPU engine: gsplat sorts and rasterises, and every other stage is one of our Triton kernels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.tensors.devices import uploaded
from splatapp.render.cuda import rasteriser
from splatapp.render.cuda.engine import CudaEngine
from splatapp.render.cuda.kernels import adam, densify_stats, loss, project, scatter, splats
from splatapp.render.engine import (
    BLACK,
    RGBA,
    AdamStep,
    Channel,
    Color,
    Frame,
    LossWeights,
    Projection,
    check_same_size,
)
from splatapp.render.scatter import RowIndex


class TritonEngine(CudaEngine):
    name = "triton"

    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        projection = project.project(params, cameras, sh_degree, antialiased)
        return replace(projection, index=self.with_own_scatter(projection.index))

    def with_own_scatter(self, index: RowIndex) -> RowIndex:
        return replace(index, summer=scatter.sum_segments)

    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        return project.project_backward(projection, grad_splats2d, scale)

    def rasterise(
        self, splats2d: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, channels: Channel = RGBA
    ) -> tuple[Frame, Any]:
        return rasteriser.rasterise(splats2d, ids, camera, background, Channel.DEPTH in channels, kernels=splats)

    def rasterise_backward(self, saved: Any, grad_frame: Frame) -> Tensor:
        return rasteriser.rasterise_backward(saved, grad_frame, kernels=splats)

    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        check_same_size(color, photo)
        return loss.loss_and_gradient(color, uploaded(photo, self.device), weights)

    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        adam.adam_rows(params, moments, index, gradients, step)

    def accumulate_stats(
        self,
        stats: Tensor,
        index: Tensor,
        grad_splats2d: Tensor,
        camera: Camera,
        pixel_area: int,
        repeated: bool,
        gate: Tensor | None = None,
    ) -> None:
        densify_stats.accumulate_stats(stats, index, grad_splats2d, camera, pixel_area, repeated, gate)
