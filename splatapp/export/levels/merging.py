"""Makes a coarser model by merging near and like pairs of Gaussians, the least seen first."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatapp.core.gaussians import SH_DC, Gaussians, rotation_matrices
from splatapp.core.model import Model, concatenated, selected

_NEIGHBOURS, _PROPOSALS = 6, 4
_MOST_AT_ONCE, _CHEAPEST = 0.3, 0.8  # shares of the Gaussians: the pairs in one round, and those that may join one
_COLOR_COST, _MOST_OPACITY = 10.0, 0.99


def merged_to(model: Model, count: int) -> Model:
    while (excess := len(model.gaussians) - max(count, 1)) > 0:
        first, second = _pairs(model, min(excess, math.ceil(_MOST_AT_ONCE * len(model.gaussians))))
        alone = torch.ones(len(model.gaussians), dtype=torch.bool).index_fill_(0, torch.cat([first, second]), False)
        model = concatenated([selected(model, alone), _merged(model, first, second)])
    return model


def _areas(log_scales: Tensor) -> Tensor:  # [N, 3] -> [N]
    scales = log_scales.double().clamp(-30, 30).exp()
    return (scales * scales.roll(1, 1)).sum(1)


def _weights(model: Model) -> tuple[Tensor, Tensor]:  # [N] each
    """Opacity times area, and how much of the photos each paints. A file has only the first to go by."""
    masses = model.gaussians.logit_opacities.double().sigmoid().clamp(min=1e-6) * _areas(model.gaussians.log_scales)
    if model.visibilities is None or not model.visibilities.any():
        return masses, masses
    return masses, model.visibilities.double() + 1e-3 * model.visibilities.mean()


def _pairs(model: Model, most: int) -> tuple[Tensor, Tensor]:  # [k] each, with k from 1 to `most`
    """Two that are each other's cheapest free neighbour are paired."""
    g, rows = model.gaussians, torch.arange(len(model.gaussians))
    # A k-d tree cannot split equal points, so they are nudged apart.
    points = g.means.double().numpy() + 1e-9 * np.random.default_rng(0).random((len(g), 3))
    ranks = list(range(2, min(_NEIGHBOURS + 1, len(g)) + 1))
    distances, near = map(torch.from_numpy, KDTree(points).query(points, ranks, workers=torch.get_num_threads()))
    weights, colors = _weights(model)[1], SH_DC * g.sh[:, 0]
    variances = (2 * g.log_scales.double().clamp(-30, 30)).exp().mean(1)
    apart = (
        distances.square() / (variances[:, None] + variances[near])
        + (variances[:, None] / variances[near]).log().square() / 8
    )
    unlike = apart + _COLOR_COST * (colors[:, None] - colors[near]).square().sum(2)
    costs = unlike * weights[:, None] * weights[near] / (weights[:, None] + weights[near])
    costs[costs > costs.amin(1).kthvalue(math.ceil(_CHEAPEST * len(g))).values] = math.inf
    firsts, seconds = rows.repeat_interleave(len(ranks)), near.flatten()
    order = costs.flatten().argsort(stable=True)[: int(costs.isfinite().sum())]
    firsts, seconds, places = firsts[order], seconds[order], torch.arange(len(order))
    ends, taken, free = torch.stack([firsts, seconds]), [], torch.ones(len(g), dtype=torch.bool)
    places = places[firsts != seconds]
    for _ in range(_PROPOSALS):
        best = torch.full((len(g),), len(order)).scatter_reduce_(0, ends[:, places].flatten(), places.repeat(2), "amin")
        taken.append(places[(best[ends[:, places]] == places).all(0)])
        free[ends[:, taken[-1]]] = False
        places = places[free[ends[:, places]].all(0)]
    chosen = torch.cat(taken).sort().values[:most]
    return firsts[chosen], seconds[chosen]


def _merged(model: Model, first: Tensor, second: Tensor) -> Model:  # [k] each
    """Each pair's mean and covariance, weighted by how much each of the two is seen."""
    g, rows = model.gaussians, torch.stack([first, second])
    masses, weights = (x[rows] for x in _weights(model))
    shares = weights / weights.sum(0)
    means = (shares[..., None] * g.means[rows]).sum(0)
    axes = (rotation_matrices(g.quats[rows.flatten()]) * g.log_scales[rows.flatten()].exp()[:, None]).double()
    offsets = g.means[rows] - means
    spreads = (axes @ axes.mT).unflatten(0, (2, -1)) + offsets[..., None] * offsets[..., None, :]
    variances, directions = torch.linalg.eigh((shares[..., None, None] * spreads).sum(0))
    directions[..., 0] *= torch.linalg.det(directions).sign()[:, None]
    log_scales = variances.clamp(min=1e-26).log() / 2
    exposures = weights / masses  # One that is hidden adds little to what is seen.
    opacities = (masses * exposures / exposures.amax(0)).sum(0) / _areas(log_scales)
    least = (shares * g.logit_opacities[rows].sigmoid()).amax(0) / 2
    gaussians = Gaussians(
        means=means.float(),
        log_scales=log_scales.float(),
        quats=torch.from_numpy(Rotation.from_matrix(directions.numpy()).as_quat()).roll(1, 1).float(),
        logit_opacities=opacities.maximum(least).clamp(1e-4, _MOST_OPACITY).logit().float(),
        sh=(shares.float()[..., None, None] * g.sh[rows]).sum(0),
    )
    seen = None if model.visibilities is None else model.visibilities[rows].sum(0)
    return replace(selected(model, first), gaussians=gaussians, visibilities=seen)
