"""The CUDA engine: gsplat sorts and rasterises, and each stage around that is a Triton kernel or its torch twin.

The projection's twin uses gsplat's dense ops on rows that are already culled. The packed projection would save int64
ids, sum duplicates with atomics, and take one image size for a whole batch.
"""

import importlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import gsplat
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians, from_params
from splatapp.core.jagged import uploaded
from splatapp.core.photo import Photo
from splatapp.render import conventions as c
from splatapp.render.cuda import rasteriser
from splatapp.render.engine import BLACK, AdamStep, Color, Frame, LossWeights, Projection
from splatapp.render.reference import ops as torch_ops
from splatapp.render.reference.autograd_engine import Geometry, TorchEngine
from splatapp.render.scatter import Summer, sum_segments_in_torch
from splatapp.train.images.device import DevicePhotos

# The modules of `kernels`, each of which can be left out.
KERNELS = ("project", "splats", "loss", "scatter", "tally", "adam")


class CudaEngine(TorchEngine):
    name = "cuda"

    def __init__(self, device: torch.device, kernels: Iterable[str] = ()) -> None:
        self.device = device
        self.kernels: dict[str, Any] = {
            name: importlib.import_module(f"splatapp.render.cuda.kernels.{name}") for name in kernels
        }
        self._photos = DevicePhotos(device) if device.type == "cuda" else None  # tests run this engine on a CPU

    @property
    def summer(self) -> Summer:
        return self.kernels["scatter"].sum_segments if "scatter" in self.kernels else sum_segments_in_torch

    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        if "project" in self.kernels and len(params):
            projection = self.kernels["project"].project(params, cameras, sh_degree, antialiased)
        else:
            projection = super().project(params, cameras, sh_degree, antialiased=antialiased)
        return replace(projection, index=replace(projection.index, summer=self.summer))

    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        if "project" in self.kernels and projection.index.size:
            return self.kernels["project"].project_backward(projection, grad_splats2d, scale)
        return super().project_backward(projection, grad_splats2d, scale)

    def blend(
        self, rows: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, depth: bool = False
    ) -> tuple[Frame, Any]:
        return rasteriser.blend(rows, ids, camera, background, depth, self.kernels.get("splats"))

    def blend_backward(self, saved: Any, gradient: Frame) -> Tensor:
        return rasteriser.blend_backward(saved, gradient, self.kernels.get("splats"))

    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        if color.shape != photo.shape:
            raise ValueError(f"an image of {tuple(color.shape)} against a photo of {tuple(photo.shape)}")
        if "loss" in self.kernels:
            return self.kernels["loss"].loss_and_gradient(color, uploaded(photo, self.device), weights)
        return super().loss(color, photo, weights)

    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        self.kernels.get("adam", torch_ops).adam_rows(params, moments, index, gradients, step)

    def tally(
        self,
        sums: Tensor,
        index: Tensor,
        grad_splats2d: Tensor,
        camera: Camera,
        pixel_area: int,
        repeated: bool,
        gate: Tensor | None = None,
    ) -> None:
        self.kernels.get("tally", torch_ops).accumulate_stats(
            sums, index, grad_splats2d, camera, pixel_area, repeated, gate
        )

    def photo(self, key: Hashable, load: Callable[[], Photo]) -> Photo:
        return self._photos.get(key, load) if self._photos else load()

    def prefetch(self, key: Hashable, load: Callable[[], Photo]) -> None:
        if self._photos:
            self._photos.prefetch(key, load)

    def keep_photos(self, limit_bytes: int) -> None:
        if self._photos:
            self._photos.limit(limit_bytes)

    def free_memory(self) -> int | None:
        if self.device.type != "cuda":
            return None
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def visible(self, params: Tensor, camera: Camera, antialiased: bool = False) -> Tensor:
        # A culled row has zero radii, and its other outputs are uninitialised.
        centres, conics, _, opacities, radii = self.geometry(from_params(params), camera, antialiased)
        return (radii > 0).all(1) & (centres.sum(1) + conics.sum(1) + opacities).isfinite()

    def geometry(self, gaussians: Gaussians, camera: Camera, antialiased: bool = False) -> Geometry:
        rasteriser.check_limit(4 * len(gaussians), "quaternion components")
        opacities = gaussians.logit_opacities.sigmoid()
        radii, centres, depths, conics, compensation = gsplat.fully_fused_projection(
            gaussians.means,
            None,
            gaussians.quats,
            gaussians.log_scales.exp(),
            self.upload(camera.viewmat[None]),
            self.upload(camera.intrinsics[None]),
            camera.width,
            camera.height,
            eps2d=c.BLUR_VARIANCE,
            near_plane=c.NEAR,
            far_plane=c.FAR,
            packed=False,
            calc_compensations=antialiased,
            opacities=opacities.detach(),
        )
        return Geometry(
            centres[0], conics[0], depths[0], opacities * compensation[0] if antialiased else opacities, radii[0]
        )

    def harmonics(self, directions: Tensor, sh: Tensor, sh_degree: int) -> Tensor:
        rasteriser.check_limit(sh.numel(), "colour coefficients in one view")
        return gsplat.spherical_harmonics(sh_degree, directions, sh)
