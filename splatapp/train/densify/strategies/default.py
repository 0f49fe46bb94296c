"""Our strategy: fade floaters, prune what does nothing, and split where absgrad is highest, up to a rising count."""

import math

import torch
from torch import Tensor

from splatapp.core.gaussians import Gaussians, rotation_matrices
from splatapp.core.tensors.devices import upload_like
from splatapp.train.densify.population import Population
from splatapp.train.densify.strategy import Strategy, opacities_of

# Of the distance to the nearest camera. A larger Gaussian next to a camera is smeared over its whole picture.
_LARGEST_SCALE = 0.2
_FLOATER_AREA = 0.01  # the share of a photo above which a Gaussian is faded
# After the densification step at 60%, the rates are too low for a real surface to recover from fading.
_TIDY_UNTIL = 0.62
_PAIRS_AT_ONCE = 1 << 22
_FADE_PER_VIEW, _MOST_FADE = 0.97, 0.7
_SHRINK_ALONG, _SHRINK_ACROSS, _OPACITY_SHARE = 0.6, 0.9, 0.7
_SECOND_MOMENT_KEPT = 0.15  # from none, a half's first steps would be 20 times its usual ones


class DefaultStrategy(Strategy):
    def refine(self, population: Population) -> None:
        if not population.target and population.progress > _TIDY_UNTIL:
            return
        self._cap_scales(population.gaussians)
        self._fade_floaters(population)
        if not population.target:
            return
        keep = population.survivors(population.seen & (opacities_of(population) >= self.context.config.prune_opacity))
        chosen = population.highest(population.absolute_gradients * keep, population.target - population.count(keep))
        rows, places = population.edit(keep, copies=chosen, reset_adam=False)
        population.reset_adam(rows, keep=_SECOND_MOMENT_KEPT)
        split(population.gaussians, rows, sides=1 - 2 * places)

    def _cap_scales(self, gaussians: Gaussians) -> None:
        means, scene = gaussians.means, self.context.scene
        if means.is_cpu:
            distances = torch.from_numpy(scene.camera_distances(means.numpy()))
        else:
            distances = nearest_distances(means, upload_like(means, scene.train_positions))
        gaussians.log_scales.clamp_(max=(_LARGEST_SCALE * distances.clamp(min=1e-6)).log().to(means)[:, None])

    def _fade_floaters(self, population: Population) -> None:
        """Floaters cover much of a picture. Fade all that do: a real surface is soon trained opaque again."""
        opacities, logits = opacities_of(population), population.gaussians.logit_opacities
        wide = (population.peak_weights > _FLOATER_AREA * self.context.scene.mean_pixels * opacities).nonzero()[:, 0]
        fade = (_FADE_PER_VIEW ** population.view_counts[wide].double()).clamp(min=_MOST_FADE)
        logits[wide] = (opacities[wide] * fade).logit().to(logits.dtype)


def nearest_distances(points: Tensor, others: Tensor) -> Tensor:  # [n, 3], [V, 3] -> [n]
    """From each point to the nearest of `others`, by brute force, which spares a GPU the trip to a tree on the host."""
    slices = points.nan_to_num(0.0, 0.0, 0.0).split(max(1, _PAIRS_AT_ONCE // len(others)))
    return torch.cat([(part[:, None] - others).square_().sum(2).amin(1) for part in slices]).sqrt()


def split(gaussians: Gaussians, rows: Tensor, sides: Tensor) -> None:  # [k], [k] of +-1
    """Turn each row into one half of itself, along its longest axis.

    The two halves of a Gaussian keep its mean, and its variance on that axis.
    """
    dtype, log_scales = gaussians.means.dtype, gaussians.log_scales[rows].double()
    longest = torch.nn.functional.one_hot(log_scales.argmax(1), 3).double()
    reach = longest * log_scales.exp() * math.sqrt(1 - _SHRINK_ALONG**2) * sides[:, None]
    shift = (rotation_matrices(gaussians.quats[rows].double()) * reach[:, None]).sum(2)
    shrink = longest * math.log(_SHRINK_ALONG) + (1 - longest) * math.log(_SHRINK_ACROSS)
    opacities = gaussians.logit_opacities[rows].double().sigmoid().clamp(max=0.999)
    gaussians.means[rows] = (gaussians.means[rows] + shift).to(dtype)
    gaussians.log_scales[rows] = (log_scales + shrink).to(dtype)
    gaussians.logit_opacities[rows] = (1 - (1 - opacities) ** _OPACITY_SHARE).logit().to(dtype)
