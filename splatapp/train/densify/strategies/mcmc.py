"""3DGS as Markov chain Monte Carlo (Kheradmand et al. 2024): dead Gaussians are relocated, and faint ones wander.

The paper's penalties on opacity and scale are a loss term: `losses/mcmc_regulariser.py`.
"""

import math

import torch
from torch import Tensor

from splatapp.core.gaussians import rotation_matrices
from splatapp.train.densify.population import MOST_COPIES, Population
from splatapp.train.densify.strategy import Strategy, opacities_of
from splatapp.train.step.schedule import means_rate, means_unit

_NOISE = 5e5
_STILL_ABOVE = -1.5  # an opacity logit beyond which the noise is under 1e-7 of its full size


class McmcStrategy(Strategy):
    def refine(self, population: Population) -> None:
        if not population.target:
            return
        opacities, prune_opacity = opacities_of(population), self.context.config.prune_opacity
        keep = population.survivors(opacities > prune_opacity)
        copies = population.sample(opacities.where(keep, 0.0), population.target - population.count(keep))
        rows, places = population.edit(keep, copies)

        gaussians = population.gaussians
        opacities, shrink = relocation(gaussians.logit_opacities[rows].double().sigmoid(), family_sizes(places))
        gaussians.logit_opacities[rows] = opacities.clamp(max(prune_opacity, 1e-6), 1 - 1e-6).logit().float()
        gaussians.log_scales[rows] = (gaussians.log_scales[rows] + shrink.log()[:, None]).float()

    def after_step(self, population: Population) -> None:
        config, gaussians = self.context.config, population.gaussians
        moving = gaussians.logit_opacities < _STILL_ABOVE
        # Picking them out would wait for a GPU, where it is cheaper to move the others by nothing.
        on_gpu = self.context.engine.asynchronous
        rows = torch.arange(len(moving), device=moving.device) if on_gpu else moving.nonzero()[:, 0]
        geometry = gaussians.means, gaussians.log_scales, gaussians.quats, gaussians.logit_opacities
        means, log_scales, quats, logits = (values.index_select(0, rows).double() for values in geometry)
        axes, noise = rotation_matrices(quats), population.noise(rows, dtype=torch.float64)
        along_axes = (axes * noise[:, :, None]).sum(1) * (2 * log_scales).exp()
        rate = _NOISE * means_rate(config, population.previous_progress) * means_unit(config, self.context.scene)
        strength = (100 * (0.005 - logits.sigmoid())).sigmoid() * moving[rows] * rate
        gaussians.means[rows] = (means + (axes * along_axes[:, None]).sum(2) * strength[:, None]).float()


def family_sizes(places: Tensor) -> Tensor:  # [k] -> [k]
    """From the places that `Population.edit` returns: the size of each one's family, the original included."""
    families = (places == 0).cumsum(0) - 1
    return families.bincount()[families]


def relocation(opacities: Tensor, copies: Tensor) -> tuple[Tensor, Tensor]:  # [k], [k] -> [k], [k]
    """The opacity and the scale factor with which that many `copies` keep a Gaussian's peak and its integral."""
    opacities = opacities.clamp(1e-9, 1 - 1e-6)
    each = 1 - (1 - opacities) ** (1 / copies.double())
    integral, binomial = torch.zeros_like(each), torch.ones_like(each)
    for power in range(1, MOST_COPIES + 2):  # of 1 - (1 - each * gaussian)^copies, term by term
        binomial = binomial * (copies - power + 1) / power * -each
        integral -= binomial / math.sqrt(power)
    return each, opacities / integral
