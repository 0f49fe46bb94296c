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
from splatapp.render.cuda.kernels import adam, densify_stats, loss, planes, project, scatter
from splatapp.render.cuda.kernels.ellipse import pack_camera
from splatapp.render.cuda.kernels.raster import binning, blend, medians, weights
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
from splatapp.render.extras import extra_columns, frame_of, grad_extra_planes, with_grad_extras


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
        grad_rows = project.project_backward(projection, grad_splats2d[:, : c.SPLAT2D_WIDTH], scale)
        if grad_splats2d.shape[1] == c.PLANAR_WIDTH:
            planes.add_plane_backward(projection, grad_splats2d[:, c.PLANE] * scale, grad_rows)
        return grad_rows

    def with_planes(self, projection: Projection) -> Projection:
        return planes.with_planes(projection)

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
        splats2d = splats2d.detach()
        rows, bins = self._binned(splats2d, ids, size, capacity)
        extras = extra_columns(_at_least_one(splats2d), channels)
        blended = blend.blend(rows, extras, background, bins, size, self.tiling)
        return frame_of(blended.image[:3], blended.alpha, blended.image[3:]), (blended, splats2d), bins.needed

    def rasterise_backward(self, saved: Any, grad_frame: Frame, economy: Economy = IN_FULL) -> Tensor:
        blended, splats2d = saved
        upstream = grad_frame.color, grad_frame.alpha, grad_extra_planes(grad_frame, blended.extras.shape[1])
        grad_splats2d, grad_extras = (part[: len(splats2d)] for part in blend_backward(blended, *upstream))
        return with_grad_extras(grad_splats2d, grad_extras, splats2d)

    def blend_weights(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:
        size = int(camera.width), int(camera.height)
        return weights.blend_weights(*self._binned(splats2d, ids, size), size, self.tiling)[: len(splats2d)]

    def median_rows(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:
        size = int(camera.width), int(camera.height)
        return medians.median_rows(*self._binned(splats2d, ids, size), size, self.tiling)

    def _binned(
        self, splats2d: Tensor, ids: Tensor, size: tuple[int, int], capacity: int | None = None
    ) -> tuple[Tensor, binning.Bins]:
        rows = _at_least_one(splats2d.detach())[:, : c.SPLAT2D_WIDTH].contiguous()
        return rows, binning.bin_splats(rows, _at_least_one(ids).contiguous(), size, self.tiling, capacity)

    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        check_same_size(color, photo)
        return loss.loss_and_gradient(color, uploaded(photo, self.device), weights)

    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        adam.adam_rows(params, moments, index, gradients, step)

    def accumulate_stats(self, stats: Tensor, index: Tensor, grad_splats2d: Tensor, step: StatsStep) -> None:
        densify_stats.accumulate_stats(stats, index, grad_splats2d[:, : c.SPLAT2D_WIDTH], step)

    def recorder(self) -> Recorder | None:
        return GraphRecorder(self.device) if self.device.type == "cuda" else None  # tests run the kernels on the CPU


def _at_least_one(rows: Tensor) -> Tensor:
    """An empty view is one row of padding."""
    return rows if len(rows) else rows.new_zeros(1, *rows.shape[1:])
