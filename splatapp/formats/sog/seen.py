"""What a run's cameras say about which errors in the harmonics would show."""

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import locate, spread_over
from splatapp.core.harmonics import sh_basis
from splatapp.core.model import Model, selected

_CAMERAS, _SAMPLED = 24, 20_000
_OTHER_DIRECTIONS = 0.1  # how much an error counts from where no photo was taken


def usual_basis(model: Model) -> Tensor:  # [N, K - 1]
    """The harmonics' mean over the photos that show each Gaussian, or 0. The base colour can make up for that part."""
    return _moments(model)[0]


def error_metric(model: Model, weights: Tensor) -> Tensor:  # [N] -> [K - 1, K - 1]
    """A matrix that makes distances between coefficients as large as the changes of colour round the usual one."""
    rows, count = torch.arange(0, len(weights), 1 + len(weights) // _SAMPLED), model.gaussians.sh.shape[1] - 1
    means, products = _moments(selected(model, rows), weights[rows])
    spread = products - (means.T * weights[rows]) @ means
    spread = spread / spread.trace() * count if spread.trace() > 1e-3 * products.trace() else 0 * spread
    return torch.linalg.cholesky(spread + _OTHER_DIRECTIONS * torch.eye(count)).T


def _moments(model: Model, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:  # [N] -> [N, K - 1], [K - 1, K - 1]
    """Each Gaussian's mean of the basis; and with `weights`, the sum of their mean outer products."""
    means, count = model.gaussians.means, model.gaussians.sh.shape[1] - 1
    cameras = [view.camera for view in spread_over(model.views, _CAMERAS)]
    shown = [torch.from_numpy(np.flatnonzero(locate(camera, means.numpy())[2])) for camera in cameras]
    photos = torch.cat([torch.zeros(0, dtype=torch.long), *shown]).bincount(minlength=len(means)).clamp(min=1)
    sums, products = torch.zeros(len(means), count), torch.zeros(count, count)
    for camera, rows in zip(cameras, shown, strict=True):
        directions = torch.nn.functional.normalize(
            means[rows] - torch.tensor(camera.position, dtype=means.dtype), dim=1
        )
        basis = torch.stack(sh_basis(*directions.T.contiguous())[1 : count + 1], dim=1)
        sums.index_add_(0, rows, basis)
        if weights is not None:
            products += (basis.T * (weights / photos)[rows]) @ basis
    return sums / photos[:, None], products
