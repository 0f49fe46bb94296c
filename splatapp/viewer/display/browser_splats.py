"""Gaussians in the form that viser draws in the browser."""

from dataclasses import dataclass

import numpy as np
import torch

from splatapp.core.gaussians import rotation_matrices
from splatapp.viewer.display.model import DisplayedModel, base_colors
from splatapp.viewer.display.space import RADIUS

MOST_SPLATS = 4_000_000  # They are 128 MB to send, and fit a 4096 x 4096 WebGL texture.
# viser sorts into 65,536 even bins of depth, so one far outlier would leave the subject unsorted.
_NEAR, _FARTHEST = 20 * RADIUS, 60 * RADIUS
# Covariances are sent as float16, whose range cannot hold both tiny and huge Gaussians. Each kind has its own unit.
_FINE_UNIT, _COARSE_UNIT, _LARGEST_SIGMA = 1e-3, 0.25, 250.0
_ROUNDING = (
    2.0**-10
)  # The diagonal grows by this share, so that rounding cannot give a thin Gaussian negative variance.


@dataclass(frozen=True)
class SplatGroup:
    """Gaussians that share a unit of length. They have viewer space's origin, but the model's axes."""

    unit: float  # its length in viewer space
    centres: np.ndarray  # [n, 3]
    covariances: np.ndarray  # [n, 3, 3]
    colors: np.ndarray  # [n, 3] uint8
    opacities: np.ndarray  # [n, 1] uint8


def browser_splats(displayed: DisplayedModel) -> list[SplatGroup]:
    """The Gaussians that pass the filters, in at most two groups, none empty. Past MOST_SPLATS, the most visible."""
    model, space = displayed.snapshot.model, displayed.space
    gaussians = model.gaussians
    ids = torch.arange(len(gaussians)) if displayed.kept is None else displayed.kept.nonzero()[:, 0]
    if len(ids) > MOST_SPLATS:
        areas = gaussians.log_scales[ids].topk(2, dim=1).values.sum(1).exp()
        weights = areas * gaussians.logit_opacities[ids].sigmoid()
        ids = ids[(weights if model.visibilities is None else model.visibilities[ids]).topk(MOST_SPLATS).indices]
    centres = ((gaussians.means[ids].double() - torch.from_numpy(space.centre)) / space.unit).float()
    # Far Gaussians are moved nearer and shrunk by the same factor, which looks the same from the subject.
    distances = centres.norm(dim=1, keepdim=True).clamp_(min=_NEAR)
    shrink = (_FARTHEST - (_FARTHEST - _NEAR) * (_NEAR / distances).sqrt()) / distances
    sigmas = gaussians.log_scales[ids].exp() * (shrink / space.unit)
    colors = (base_colors(model) if displayed.colors is None else displayed.colors)[ids]
    rgba = torch.cat([colors, gaussians.logit_opacities[ids, None].sigmoid()], dim=1).mul_(255).round_().byte()
    fine, groups = sigmas.amax(1) < _LARGEST_SIGMA * _FINE_UNIT, []
    for unit, chosen in ((_FINE_UNIT, fine), (_COARSE_UNIT, ~fine)):
        if chosen.any():
            lengths = (sigmas[chosen] / unit).clamp_(max=_LARGEST_SIGMA)
            axes = rotation_matrices(gaussians.quats[ids[chosen]]) * lengths[:, None]
            covariances = axes @ axes.mT
            covariances.diagonal(dim1=1, dim2=2).mul_(1 + _ROUNDING)
            positions, shades = (centres * shrink)[chosen] / unit, rgba[chosen].numpy()
            groups.append(SplatGroup(unit, positions.numpy(), covariances.numpy(), shades[:, :3], shades[:, 3:]))
    return groups
