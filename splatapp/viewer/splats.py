"""Gaussians in the form that viser draws in the browser."""

from dataclasses import dataclass

import numpy as np
import torch

from splatapp.core.gaussians import rotation_matrices
from splatapp.viewer.looks import Sight, base_colors
from splatapp.viewer.stage import RADIUS

MOST_SPLATS = 4_000_000  # 128 MB to send, and within the 4096 x 4096 texture that any WebGL 2 card holds
# viser sorts into 65,536 even bins of depth, so one far outlier would leave the subject unsorted.
_NEAR, _FARTHEST = 20 * RADIUS, 60 * RADIUS
# Covariances travel in half precision, whose range cannot hold both a hair and the sky. Each gets units of its own.
_FINE_UNIT, _COARSE_UNIT, _LARGEST_SIGMA = 1e-3, 0.25, 250.0
_ROUNDING = 2.0**-10  # added to the diagonal, lest rounding leave a needle with a negative variance


@dataclass(frozen=True)
class Splats:
    """About the stage's centre, on the model's axes."""

    unit: float  # on the stage
    centres: np.ndarray  # [n, 3]
    covariances: np.ndarray  # [n, 3, 3]
    colors: np.ndarray  # [n, 3] uint8
    opacities: np.ndarray  # [n, 1] uint8


def browser_splats(sight: Sight) -> list[Splats]:
    """One or two groups, none of them empty."""
    model, stage = sight.moment.model, sight.stage
    gaussians = model.gaussians
    rows = torch.arange(len(gaussians)) if sight.kept is None else sight.kept.nonzero()[:, 0]
    if len(rows) > MOST_SPLATS:
        areas = gaussians.log_scales[rows].topk(2, dim=1).values.sum(1).exp()
        weights = areas * gaussians.logit_opacities[rows].sigmoid()
        rows = rows[(weights if model.visibilities is None else model.visibilities[rows]).topk(MOST_SPLATS).indices]
    centres = ((gaussians.means[rows].double() - torch.from_numpy(stage.centre)) / stage.unit).float()
    # What is far is drawn nearer and smaller in step, which looks the same from the subject.
    distances = centres.norm(dim=1, keepdim=True).clamp_(min=_NEAR)
    shrink = (_FARTHEST - (_FARTHEST - _NEAR) * (_NEAR / distances).sqrt()) / distances
    sigmas = gaussians.log_scales[rows].exp() * (shrink / stage.unit)
    colors = (base_colors(model) if sight.colors is None else sight.colors)[rows]
    rgba = torch.cat([colors, gaussians.logit_opacities[rows, None].sigmoid()], dim=1).mul_(255).round_().byte()
    fine, groups = sigmas.amax(1) < _LARGEST_SIGMA * _FINE_UNIT, []
    for unit, chosen in ((_FINE_UNIT, fine), (_COARSE_UNIT, ~fine)):
        if chosen.any():
            lengths = (sigmas[chosen] / unit).clamp_(max=_LARGEST_SIGMA)
            axes = rotation_matrices(gaussians.quats[rows[chosen]]) * lengths[:, None]
            covariances = axes @ axes.mT
            covariances.diagonal(dim1=1, dim2=2).mul_(1 + _ROUNDING)
            places, shades = (centres * shrink)[chosen] / unit, rgba[chosen].numpy()
            groups.append(Splats(unit, places.numpy(), covariances.numpy(), shades[:, :3], shades[:, 3:]))
    return groups
