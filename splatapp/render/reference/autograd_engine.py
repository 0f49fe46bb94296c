"""What the reference and gsplat engines share: stages whose backward comes from autograd."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians
from splatapp.core.params import params_width, sh_columns, sh_count
from splatapp.core.tensors.devices import uploaded
from splatapp.core.tensors.jagged import Jagged, Offsets, joined
from splatapp.render.conventions import SPLAT2D_WIDTH
from splatapp.render.engine import AdamStep, Engine, LossWeights, Projection, StatsStep, check_same_size
from splatapp.render.planes import splat_planes
from splatapp.render.reference.ops import accumulate_stats, adam_rows, photometric_loss
from splatapp.render.scatter import RowIndex


class Geometry(NamedTuple):
    centres: Tensor  # [m, 2]
    conics: Tensor  # [m, 3]
    depths: Tensor  # [m]
    opacities: Tensor  # [m]
    radii: Tensor  # [m, 2]


class AutogradEngine(Engine):
    """Culls without gradients, then gathers the visible rows and projects those alone.

    Autograd then sees one row per (camera, Gaussian) and never a repeated index.
    """

    @abstractmethod
    def visible(self, params: Tensor, camera: Camera, antialiased: bool = False) -> Tensor:
        """[N, P] -> [N] bool, for N > 0."""

    @abstractmethod
    def geometry(self, gaussians: Gaussians, camera: Camera, antialiased: bool = False) -> Geometry:
        """For at least one Gaussian."""

    @abstractmethod
    def harmonics(self, directions: Tensor, sh: Tensor, sh_degree: int) -> Tensor:
        """[m, 3] of any length, [m, K, 3] -> [m, 3]."""

    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        params = params.detach()
        visible = torch.zeros(len(cameras), len(params), dtype=torch.bool, device=self.device)
        if len(params):
            for mask, camera in zip(visible, cameras, strict=True):
                mask.copy_(self.visible(params, camera, antialiased))
        # The batch's one read from the device.
        *counts, distinct_count = torch.cat([visible.sum(1), visible.any(0).sum()[None]]).tolist()
        offsets = Offsets.from_counts(counts, self.device)
        index = RowIndex.of_visible(visible, offsets, distinct_count)
        gathered = index.gather(params[:, : params_width(sh_degree)])
        with torch.enable_grad():
            gathered.requires_grad_()
            segments = zip(Jagged(gathered, offsets), cameras, strict=True)
            splats2d = joined([self._splats2d(segment, camera, sh_degree, antialiased) for segment, camera in segments])
        return Projection(Jagged(splats2d.detach(), offsets), index, (gathered, splats2d, cameras))

    def with_planes(self, projection: Projection) -> Projection:
        (gathered, splats2d, cameras), offsets = projection.saved, projection.splats2d.offsets
        with torch.enable_grad():
            planes = joined([splat_planes(*each) for each in zip(Jagged(gathered, offsets), cameras, strict=True)])
            planar = torch.cat([splats2d, planes], dim=1)
        return replace(projection, splats2d=Jagged(planar.detach(), offsets), saved=(gathered, planar, cameras))

    def _splats2d(
        self, params: Tensor, camera: Camera, sh_degree: int, antialiased: bool
    ) -> Tensor:  # [m, SPLAT2D_WIDTH]
        if len(params) == 0:
            return params.new_zeros(0, SPLAT2D_WIDTH)
        padding = params.shape[1] - sh_columns(sh_degree).stop
        # One split, whose backward is one concatenation. Each slice's backward would fill a tensor with zeros.
        means, log_scales, quats, logits, sh, _ = params.split([3, 3, 4, 1, 3 * sh_count(sh_degree), padding], dim=1)
        gaussians = Gaussians(
            means=means, log_scales=log_scales, quats=quats, logit_opacities=logits[:, 0], sh=sh.unflatten(1, (-1, 3))
        )
        centres, conics, depths, opacities, radii = self.geometry(gaussians, camera, antialiased)
        directions = gaussians.means - self.upload(camera.position)
        shades = self.harmonics(directions, gaussians.sh, sh_degree)
        columns = [centres, conics, opacities[:, None], (shades + 0.5).clamp(min=0), depths[:, None]]
        return torch.cat([*columns, radii.detach().to(self.dtype)], dim=1)

    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        gathered, splats2d, _ = projection.saved
        if len(splats2d) == 0:
            return torch.zeros_like(gathered)
        return torch.autograd.grad(splats2d, gathered, grad_splats2d * scale, retain_graph=True)[0]

    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        check_same_size(color, photo)
        target = uploaded(photo, self.device).to(self.dtype) / 255
        with torch.enable_grad():
            color = color.detach().requires_grad_()
            loss = photometric_loss(color, target, weights)
        return loss.detach(), torch.autograd.grad(loss, color)[0]

    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        adam_rows(params, moments, index, gradients, step)

    def accumulate_stats(self, stats: Tensor, index: Tensor, grad_splats2d: Tensor, step: StatsStep) -> None:
        accumulate_stats(stats, index, grad_splats2d, step)
