"""A set of 3D Gaussians."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splatapp.core.params import (
    LOG_SCALES,
    LOGIT_OPACITY,
    MAX_SH_DEGREE,
    MEANS,
    QUATS,
    params_sh_degree,
    params_width,
    sh_columns,
    sh_count,
)

SH_DC = 0.28209479177387814  # the base colour is 0.5 + SH_DC * sh[:, 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaussians:
    """Parameters as they are optimised and stored: before any activation."""

    means: Tensor  # [N, 3]
    log_scales: Tensor  # [N, 3]
    quats: Tensor  # [N, 4] wxyz, of any length
    logit_opacities: Tensor  # [N]
    sh: Tensor  # [N, K, 3] spherical harmonics, K = (degree + 1)^2

    def __post_init__(self) -> None:
        count = len(self.means)
        shapes: dict[str, list[tuple[int, ...]]] = {
            "means": [(count, 3)],
            "log_scales": [(count, 3)],
            "quats": [(count, 4)],
            "logit_opacities": [(count,)],
            "sh": [(count, sh_count(sh_degree), 3) for sh_degree in range(MAX_SH_DEGREE + 1)],
        }
        for name, allowed in shapes.items():
            if (shape := tuple(getattr(self, name).shape)) not in allowed:
                raise ValueError(f"{name} has shape {shape}; expected {' or '.join(map(str, allowed))}")

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1


def round_gaussians(
    means: np.ndarray, scales: np.ndarray, colors: np.ndarray, opacity: float, sh_degree: int
) -> Gaussians:  # [N, 3], [N], [N, 3] in 0..1
    """Each is as large on every axis, and has one colour from every side."""
    sh = torch.zeros(len(means), sh_count(sh_degree), 3)
    sh[:, 0] = torch.from_numpy((colors - 0.5) / SH_DC)
    return Gaussians(
        means=torch.from_numpy(means).float(),
        log_scales=torch.from_numpy(np.log(scales)).float()[:, None].expand(-1, 3),
        quats=torch.tensor([1.0, 0, 0, 0]).expand(len(means), 4),
        logit_opacities=torch.full((len(means),), math.log(opacity / (1 - opacity))),
        sh=sh,
    )


def to_params(gaussians: Gaussians) -> Tensor:  # [N, params_width]
    sh_degree = gaussians.sh_degree
    padding = gaussians.means.new_zeros(len(gaussians), params_width(sh_degree) - sh_columns(sh_degree).stop)
    geometry = [gaussians.means, gaussians.log_scales, gaussians.quats, gaussians.logit_opacities[:, None]]
    return torch.cat([*geometry, gaussians.sh.flatten(1), padding], dim=1)


def from_params(params: Tensor) -> Gaussians:
    """Views of the columns of `params` [N, P], not copies."""
    sh_degree = params_sh_degree(params.shape[1])
    return Gaussians(
        means=params[:, MEANS],
        log_scales=params[:, LOG_SCALES],
        quats=params[:, QUATS],
        logit_opacities=params[:, LOGIT_OPACITY],
        sh=params[:, sh_columns(sh_degree)].unflatten(1, (sh_count(sh_degree), 3)),
    )


def rotation_matrices(quats: Tensor) -> Tensor:  # [N, 4] -> [N, 3, 3]
    w, x, y, z = torch.nn.functional.normalize(quats, dim=1).unbind(1)
    entries = [
        *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    ]
    return torch.stack(entries, dim=1).unflatten(1, (3, 3))
