"""The second GPU engine, which needs no Triton: gsplat projects and rasterises, and the other stages are plain torch.

It calls gsplat's dense ops on Gaussians that are already culled. The packed projection would save int64 ids, sum
duplicates with atomics, and take one image size for a whole batch.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gsplat
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians, from_params
from splatapp.render import conventions as c
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.cuda import rasteriser
from splatapp.render.cuda.engine import CudaEngine
from splatapp.render.engine import BLACK, IN_FULL, RGBA, Channel, Color, Economy, Frame, Projection
from splatapp.render.reference.autograd_engine import AutogradEngine, Geometry
from splatapp.render.scatter import sum_segments_in_torch


class GsplatEngine(CudaEngine, AutogradEngine):
    name = "gsplat"

    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        projection = super().project(params, cameras, sh_degree, antialiased=antialiased)
        return replace(projection, index=replace(projection.index, summer=sum_segments_in_torch))

    def rasterise(
        self, splats2d: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, channels: Channel = RGBA
    ) -> tuple[Frame, Any]:
        return rasteriser.rasterise(splats2d, ids, camera, background, channels)

    def median_rows(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:
        """On the host, since gsplat's rasteriser keeps only sums."""
        return CpuEngine().median_rows(splats2d.cpu(), ids.cpu(), camera).to(self.device)

    def rasterise_backward(self, saved: Any, grad_frame: Frame, economy: Economy = IN_FULL) -> Tensor:
        return rasteriser.rasterise_backward(saved, grad_frame)

    def visible(self, params: Tensor, camera: Camera, antialiased: bool = False) -> Tensor:
        # A culled row has zero radii, and its other outputs are uninitialised.
        centres, conics, _, opacities, radii = self.geometry(from_params(params), camera, antialiased)
        return (radii > 0).all(1) & (centres.sum(1) + conics.sum(1) + opacities).isfinite()

    def geometry(self, gaussians: Gaussians, camera: Camera, antialiased: bool = False) -> Geometry:
        rasteriser.check_limit(4 * len(gaussians), "quaternion components")
        opacities = gaussians.logit_opacities.double().sigmoid().float()  # whose gradient cancels in float32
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
