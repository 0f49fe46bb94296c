"""Our strategy: fade veils, prune what does nothing, and split where the picture is worst, up to a rising count."""

import math

import numpy as np
import torch
from torch import Tensor

from splatapp.core import densify_stats as tally
from splatapp.core.devices import upload_like
from splatapp.core.gaussians import rotation_matrices
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS
from splatapp.train.densify.population import Population
from splatapp.train.densify.strategy import Strategy
from splatapp.train.schedule import target_count

# Of the distance to the nearest camera. A larger Gaussian beside a camera is smeared over its whole picture.
_LARGEST_SCALE = 0.2
_VEIL_AREA = 0.01  # of a photo
_PAIRS_AT_ONCE = 1 << 22
_FADE_PER_VIEW, _MOST_FADE = 0.97, 0.7
_SHRINK_ALONG, _SHRINK_ACROSS, _OPACITY_SHARE = 0.6, 0.9, 0.7


class DefaultStrategy(Strategy):
    def refine(self, population: Population) -> None:
        shard, config, training = population.shard, population.config, self._training
        self._hold_back_veils(population)
        target = target_count(config, population.progress, training.counters.initial_gaussians, training.budget)
        if not target:
            return
        seen = (shard.degrees > 0) | (shard.tally[:, tally.EPOCH_VIEW_DEGREE] > 0)
        keep = population.survivors(seen & (population.opacities() >= self._prune_opacity))
        scores = shard.tally[:, tally.ABSGRAD_SUM] / shard.tally[:, tally.VIEWS].clamp(min=1)
        halves = population.edit(keep, population.highest(scores * keep, target - population.count(keep)))
        shard.params[halves.rows] = split(shard.params[halves.rows], 1 - 2 * halves.places)
        shard.moments[halves.rows] = 0

    def _hold_back_veils(self, population: Population) -> None:
        """Floaters cover much of a picture. Fade all that do: a real surface is soon trained opaque again."""
        params, sums, scene = population.shard.params, population.shard.tally, self._training.scene
        if params.is_cpu:
            distances = torch.from_numpy(scene.camera_distances(params[:, MEANS].numpy()))
        else:
            positions = np.array([scene.cameras[view].position for view in self._training.plan.train_views])
            distances = nearest_distances(params[:, MEANS], upload_like(params, positions))
        params[:, LOG_SCALES].clamp_(max=(_LARGEST_SCALE * distances.clamp(min=1e-6)).log().to(params)[:, None])
        opacities = population.opacities()
        wide = (sums[:, tally.WEIGHT_PEAK] > _VEIL_AREA * scene.mean_pixels * opacities).nonzero()[:, 0]
        fade = (_FADE_PER_VIEW ** sums[wide, tally.VIEWS].double()).clamp(min=_MOST_FADE)
        params[wide, LOGIT_OPACITY] = (opacities[wide] * fade).logit().to(params.dtype)


def nearest_distances(points: Tensor, others: Tensor) -> Tensor:  # [n, 3], [V, 3] -> [n]
    """By brute force, a slice at a time, which spares a GPU the trip to a tree on the host."""
    slices = points.nan_to_num(0.0, 0.0, 0.0).split(max(1, _PAIRS_AT_ONCE // len(others)))
    return torch.cat([(part[:, None] - others).square_().sum(2).amin(1) for part in slices]).sqrt()


def split(parents: Tensor, sides: Tensor) -> Tensor:  # [k, P], [k] of +-1 -> [k, P]
    """One half of each, along its longest axis. Two halves keep the parent's mean and its variance on that axis."""
    half = parents.double()
    log_scales = half[:, LOG_SCALES]
    longest = torch.nn.functional.one_hot(log_scales.argmax(1), 3).double()
    reach = longest * log_scales.exp() * math.sqrt(1 - _SHRINK_ALONG**2) * sides[:, None]
    half[:, MEANS] += (rotation_matrices(half[:, QUATS]) * reach[:, None]).sum(2)
    log_scales += longest * math.log(_SHRINK_ALONG) + (1 - longest) * math.log(_SHRINK_ACROSS)
    opacities = half[:, LOGIT_OPACITY].sigmoid().clamp(max=0.999)
    half[:, LOGIT_OPACITY] = (1 - (1 - opacities) ** _OPACITY_SHARE).logit()
    return half.to(parents.dtype)
