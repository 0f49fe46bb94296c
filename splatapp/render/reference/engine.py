"""The definition of the maths, in float64 torch. Slow: it is the oracle that the other engines are tested on."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians, from_params, rotation_matrices
from splatapp.core.harmonics import sh_basis
from splatapp.render import conventions as c
from splatapp.render.engine import BLACK, IN_FULL, RGBA, Channel, Color, Economy, Frame
from splatapp.render.extras import extra_columns, frame_of, grad_extra_planes
from splatapp.render.reference.autograd_engine import AutogradEngine, Geometry

_PATCH = 16  # pixels a side, which only bounds memory


class Patch(NamedTuple):
    """A square of p pixels, and the n splats that may reach it, front to back."""

    window: tuple[slice, slice]
    places: Tensor  # [n] among all splats
    splats2d: Tensor  # [n, SPLAT2D_WIDTH]
    offsets: Tensor  # [p, n, 2] from each pixel to each centre


class ReferenceEngine(AutogradEngine):
    name = "reference"
    device = torch.device("cpu")
    dtype = torch.float64

    def visible(self, params: Tensor, camera: Camera, antialiased: bool = False) -> Tensor:
        centres, _, depths, opacities, radii = self.geometry(from_params(params), camera, antialiased)
        size = self.upload([camera.width, camera.height])
        on_screen = ((centres + radii > 0) & (centres - radii < size)).all(1)
        return on_screen & (opacities >= c.MIN_ALPHA) & (depths >= c.NEAR) & (depths <= c.FAR)

    def geometry(self, gaussians: Gaussians, camera: Camera, antialiased: bool = False) -> Geometry:
        viewmat = self.upload(camera.viewmat)
        rotation, focal = viewmat[:3, :3], self.upload([camera.fx, camera.fy])
        points = gaussians.means @ rotation.T + viewmat[:3, 3]
        depths = points[:, 2]
        slopes = points[:, :2] / depths[:, None]
        limits = self.upload(c.slope_limits(camera))
        held = slopes.clamp(limits[0::2], limits[1::2])
        jacobians = (focal / depths[:, None])[:, :, None] * (rotation[:2] - held[:, :, None] * rotation[2])
        axes = jacobians @ rotation_matrices(gaussians.quats) * gaussians.log_scales.exp()[:, None]  # [m, 2, 3]
        xx, xy, _, yy = (axes @ axes.mT).flatten(1).unbind(1)
        sharp = xx * yy - xy * xy
        xx, yy = xx + c.BLUR_VARIANCE, yy + c.BLUR_VARIANCE
        determinants = xx * yy - xy * xy
        conics = torch.stack([yy, -xy, xx], dim=1) / determinants[:, None]
        opacities = gaussians.logit_opacities.sigmoid()
        if antialiased:
            opacities = opacities * (sharp / determinants).clamp(min=0).sqrt()
        sigmas = (2 * (opacities / c.MIN_ALPHA).log()).sqrt().clamp(max=c.MAX_SIGMAS)
        radii = (sigmas[:, None] * torch.stack([xx, yy], dim=1).sqrt()).ceil()
        return Geometry(slopes * focal + self.upload([camera.cx, camera.cy]), conics, depths, opacities, radii)

    def harmonics(self, directions: Tensor, sh: Tensor, sh_degree: int) -> Tensor:
        basis = torch.stack(sh_basis(*torch.nn.functional.normalize(directions).unbind(1)), dim=1)
        return (basis[:, : sh.shape[1], None] * sh).sum(1)

    def rasterise(
        self, splats2d: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, channels: Channel = RGBA
    ) -> tuple[Frame, Any]:
        image = splats2d.new_zeros(camera.height, camera.width, 4 + extra_columns(splats2d, channels).shape[1])
        for patch in patches(splats2d, ids, camera):
            pixels = image[patch.window]
            pixels.copy_(composite(patch, background, channels)[0].view_as(pixels))
        planes = image.permute(2, 0, 1)
        return frame_of(planes[:3], planes[3], planes[4:]), (splats2d, ids, camera, background, channels)

    def median_rows(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:
        medians = torch.full((camera.height, camera.width), -1)
        for patch in patches(splats2d, ids, camera):
            in_front = (_alphas(patch)[2] > 0.5).sum(1)
            rows = torch.cat([patch.places, torch.tensor([-1])])[in_front]
            medians[patch.window] = rows.view_as(medians[patch.window])
        return medians

    def rasterise_backward(self, saved: Any, grad_frame: Frame, economy: Economy = IN_FULL) -> Tensor:
        splats2d, ids, camera, background, channels = saved
        grad_alpha = torch.zeros_like(grad_frame.color[0]) if grad_frame.alpha is None else grad_frame.alpha
        extras = grad_extra_planes(grad_frame, extra_columns(splats2d, channels).shape[1])
        upstream = torch.stack([*grad_frame.color, grad_alpha, *extras], dim=2)  # [H, W, 4 + E]
        result, absgrads = torch.zeros_like(splats2d), splats2d.new_zeros(len(splats2d), 2)
        for patch in patches(splats2d, ids, camera):
            inputs = patch.splats2d.requires_grad_(), patch.offsets.requires_grad_()
            with torch.enable_grad():
                pixels, weights = composite(patch, background, channels)
            grad_splats2d, grad_offset = torch.autograd.grad(pixels, inputs, upstream[patch.window].flatten(0, 1))
            grad_splats2d[:, c.CENTRES], grad_splats2d[:, c.WEIGHT] = grad_offset.sum(0), weights.detach().sum(0)
            result.index_add_(0, patch.places, grad_splats2d)
            absgrads.index_add_(0, patch.places, grad_offset.abs().sum(0))
        result[:, c.ABSGRAD] = (absgrads * self.upload([camera.width, camera.height]) / 2).norm(dim=1)
        return result


def patches(splats2d: Tensor, ids: Tensor, camera: Camera) -> Iterator[Patch]:
    order = ids.argsort(stable=True)
    order = order[splats2d[order, c.DEPTH].argsort(stable=True)]
    centres, radii = splats2d[order, c.CENTRES], splats2d[order, c.RADII]
    (left, top), (right, bottom) = (centres - radii).T.contiguous(), (centres + radii).T.contiguous()
    for y, x in product(range(0, camera.height, _PATCH), range(0, camera.width, _PATCH)):
        index = order[(right > x) & (left < x + _PATCH) & (bottom > y) & (top < y + _PATCH)]
        ys, xs = (torch.arange(y, min(y + _PATCH, camera.height)), torch.arange(x, min(x + _PATCH, camera.width)))
        pixels = torch.cartesian_prod(ys, xs).flip(1).to(splats2d.dtype) + 0.5  # [p, 2]
        offsets = splats2d[index, c.CENTRES] - pixels[:, None]
        yield Patch((slice(y, y + _PATCH), slice(x, x + _PATCH)), index, splats2d[index], offsets)


def _alphas(patch: Patch) -> tuple[Tensor, Tensor, Tensor]:
    """Alpha before and after its limits, and the transmittance behind each splat; [p, n] each."""
    (dx, dy), (xx, xy, yy) = patch.offsets.unbind(2), patch.splats2d[:, c.CONICS].unbind(1)
    raw = patch.splats2d[:, c.OPACITY] * torch.exp(-0.5 * (xx * dx * dx + yy * dy * dy) - xy * dx * dy)
    alphas = torch.where(raw >= c.MIN_ALPHA, raw.clamp(max=c.MAX_ALPHA), 0.0)
    return raw, alphas, (1 - alphas).cumprod(1)


def composite(patch: Patch, background: Color, channels: Channel = Channel.DEPTH) -> tuple[Tensor, Tensor]:
    """Colour, alpha and the extra channels [p, 4 + E], and the blend weights [p, n]."""
    _, alphas, behind = _alphas(patch)
    weights = torch.where(behind > c.MIN_TRANSMITTANCE, alphas * behind / (1 - alphas), 0.0)
    alpha = weights.sum(1, keepdim=True)
    color = weights @ patch.splats2d[:, c.COLORS] + (1 - alpha) * alpha.new_tensor(background)
    return torch.cat([color, alpha, weights @ extra_columns(patch.splats2d, channels)], dim=1), weights


def borderline_pixels(splats2d: Tensor, ids: Tensor, camera: Camera, rounding: float) -> Tensor:  # [H, W] bool
    """Where a relative error of `rounding` in alpha, or float32's in depth, could flip a decision."""
    marks = torch.zeros(camera.height, camera.width, dtype=torch.bool)
    for patch in patches(splats2d, ids, camera):
        raw, alphas, behind = _alphas(patch)
        reached = behind / (1 - alphas) > c.MIN_TRANSMITTANCE
        near = ((raw / c.MIN_ALPHA - 1).abs() < rounding) | ((raw / c.MAX_ALPHA - 1).abs() < rounding / 100)
        # An alpha near 1 magnifies its error in 1 - alpha; a clamped one has none.
        drift = torch.where(raw < c.MAX_ALPHA, alphas / (1 - alphas), 0.0).cumsum(1) * rounding / 10
        near |= (behind / c.MIN_TRANSMITTANCE - 1).abs() < drift
        near |= (2 * behind - 1).abs() < drift  # which splat is the median
        depths = patch.splats2d[:, c.DEPTH]
        gaps = (depths[:, None] - depths).abs()
        tied = ((gaps > 0) & (gaps < 1e-6 * depths.clamp(min=1))).to(splats2d.dtype)  # [n, n]
        near |= (alphas > 0) & (alphas @ tied > 0)
        marks[patch.window] = (near & reached).any(1).view_as(marks[patch.window])
    return marks
