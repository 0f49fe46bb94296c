"""The default GPU engine: every stage is a Triton kernel of ours, or one of torch's sorts and scans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.tensors.devices import uploaded
from splatapp.render import conventions as c
from splatapp.render.bounded import BoundedEngine, Recorder
from splatapp.render.cuda.engine import CudaEngine
from splatapp.render.cuda.graphs import GraphRecorder
from splatapp.render.cuda.kernels import adam, densify_stats, loss, project, scatter
from splatapp.render.cuda.kernels.ellipse import pack_camera
from splatapp.render.cuda.kernels.raster import binning, blend, weights
from splatapp.render.cuda.kernels.raster.blend_backward import blend_backward
from splatapp.render.cuda.kernels.raster.tiles import Tiling
from splatapp.render.engine import (
    BLACK,
    IN_FULL,
    RGBA,
    AdamStep,
    Channel,
    Color,
    Economy,
    Frame,
    LossWeights,
    Projection,
    StatsStep,
    check_same_size,
)


class TritonEngine(CudaEngine, BoundedEngine):
    name = "triton"
    tiling = Tiling()

    def pack_cameras(self, cameras: Sequence[Camera], antialiased: bool) -> np.ndarray:
        return np.stack([pack_camera(camera, antialiased) for camera in cameras])

    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        return self._project(params, self.upload(self.pack_cameras(cameras, antialiased)), sh_degree, None)

    def project_within(self, params: Tensor, cameras: Tensor, sh_degree: int, capacity: int) -> Projection:
        return self._project(params, cameras, sh_degree, capacity)

    def _project(self, params: Tensor, cameras: Tensor, sh_degree: int, capacity: int | None) -> Projection:
        projection = project.project(params, cameras, sh_degree, capacity)
        return replace(projection, index=replace(projection.index, summer=scatter.sum_segments))

    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        return project.project_backward(projection, grad_splats2d, scale)

    def rasterise(
        self, splats2d: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, channels: Channel = RGBA
    ) -> tuple[Frame, Any]:
        size = int(camera.width), int(camera.height)
        return self.rasterise_within(splats2d, ids, size, self.upload(background), channels, None)[:2]

    def rasterise_within(
        self,
        splats2d: Tensor,
        ids: Tensor,
        size: tuple[int, int],
        background: Tensor,
        channels: Channel,
        capacity: int | None,
    ) -> tuple[Frame, Any, Tensor]:
        rows, ids = _at_least_one(splats2d, ids)
        bins = binning.bin_splats(rows, ids, size, self.tiling, capacity)
        has_depth = Channel.DEPTH in channels
        blended = blend.blend(rows, rows[:, c.DEPTH : c.DEPTH + has_depth], background, bins, size, self.tiling)
        frame = Frame(blended.image[:3], blended.alpha, blended.image[3] if has_depth else None)
        return frame, (blended, len(splats2d)), bins.needed

    def rasterise_backward(self, saved: Any, grad_frame: Frame, economy: Economy = IN_FULL) -> Tensor:
        blended, count = saved
        extras, grad_depth = blended.image[3:], grad_frame.depth
        upstream = grad_depth[None] if len(extras) and grad_depth is not None else extras.new_zeros(extras.shape)
        grad_splats2d, grad_extras = blend_backward(blended, grad_frame.color, grad_frame.alpha, upstream)
        if len(extras):
            grad_splats2d[:, c.DEPTH] = grad_extras[:, 0]
        return grad_splats2d[:count]

    def blend_weights(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:
        (rows, ids), size = _at_least_one(splats2d, ids), (int(camera.width), int(camera.height))
        bins = binning.bin_splats(rows, ids, size, self.tiling, None)
        return weights.blend_weights(rows, bins, size, self.tiling)[: len(splats2d)]

    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        check_same_size(color, photo)
        return loss.loss_and_gradient(color, uploaded(photo, self.device), weights)

    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        adam.adam_rows(params, moments, index, gradients, step)

    def accumulate_stats(self, stats: Tensor, index: Tensor, grad_splats2d: Tensor, step: StatsStep) -> None:
        densify_stats.accumulate_stats(stats, index, grad_splats2d, step)

    def recorder(self) -> Recorder | None:
        return GraphRecorder(self.device) if self.device.type == "cuda" else None  # tests run the kernels on the CPU


def _at_least_one(splats2d: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """An empty view is one row of padding."""
    if len(splats2d) == 0:
        return splats2d.new_zeros(1, c.SPLAT2D_WIDTH), ids.new_zeros(1)
    return splats2d.detach().contiguous(), ids.contiguous()
