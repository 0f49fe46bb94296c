"""3DGS as Markov chain Monte Carlo (Kheradmand et al. 2024): faint Gaussians wander, and dead ones are reborn."""

import math

import torch
from torch import Tensor

from splatapp.core.gaussians import rotation_matrices
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS
from splatapp.train.densify.population import MOST_COPIES, Population
from splatapp.train.densify.strategy import Strategy
from splatapp.train.schedule import means_rate, target_count

_PENALTY = 0.01  # on the mean opacity, and on the mean scale
_NOISE = 5e5
_STILL_ABOVE = -1.5  # an opacity logit beyond which the noise is under 1e-7 of its full size


class McmcStrategy(Strategy):
    def regularise(self, rows: Tensor, gradients: Tensor) -> None:
        geometry = self._training.shard.params[:, : LOGIT_OPACITY + 1].index_select(0, rows).double()
        opacities, each = geometry[:, LOGIT_OPACITY].sigmoid(), _PENALTY / self._training.counters.gaussians
        gradients[:, LOGIT_OPACITY] += (each * opacities * (1 - opacities)).to(gradients.dtype)
        gradients[:, LOG_SCALES] += (each / 3 * geometry[:, LOG_SCALES].exp()).to(gradients.dtype)

    def refine(self, population: Population) -> None:
        shard, config, training = population.shard, population.config, self._training
        target = target_count(config, population.progress, training.counters.initial_gaussians, training.budget)
        if not target:
            return
        opacities = population.opacities()
        keep = population.survivors(opacities > self._prune_opacity)
        families = population.edit(keep, population.sample(opacities.where(keep, 0.0), target - population.count(keep)))
        members = shard.params[families.rows].double()
        opacities, shrink = shared_ways(members[:, LOGIT_OPACITY].sigmoid(), families.sizes)
        members[:, LOGIT_OPACITY] = opacities.clamp(max(self._prune_opacity, 1e-6), 1 - 1e-6).logit()
        members[:, LOG_SCALES] += shrink.log()[:, None]
        shard.params[families.rows] = members.to(shard.params.dtype)
        shard.moments[families.rows] = 0

    def after_step(self, population: Population, before: float) -> None:
        params = population.shard.params
        moving = params[:, LOGIT_OPACITY] < _STILL_ABOVE
        # Picking them out would wait for a GPU, where it is cheaper to move the others by nothing.
        rows = torch.arange(len(params), device=params.device) if population.on_gpu else moving.nonzero()[:, 0]
        faint = params[:, : LOGIT_OPACITY + 1].index_select(0, rows).double()
        gate = (100 * (0.005 - faint[:, LOGIT_OPACITY].sigmoid())).sigmoid()
        axes = rotation_matrices(faint[:, QUATS])
        along_axes = (axes * population.noise(rows)[:, :, None]).sum(1) * (2 * faint[:, LOG_SCALES]).exp()
        strength = gate * moving[rows] * (_NOISE * means_rate(population.config, before) * self._training.means_unit)
        moved = faint[:, MEANS] + (axes * along_axes[:, None]).sum(2) * strength[:, None]
        params[rows, MEANS] = moved.to(params.dtype)


def shared_ways(opacities: Tensor, ways: Tensor) -> tuple[Tensor, Tensor]:  # [k], [k] -> [k], [k]
    """The opacity and the scale factor with which `ways` copies keep a Gaussian's peak and its integral."""
    opacities = opacities.clamp(1e-9, 1 - 1e-6)
    each = 1 - (1 - opacities) ** (1 / ways.double())
    integral, binomial = torch.zeros_like(each), torch.ones_like(each)
    for power in range(1, MOST_COPIES + 2):  # of 1 - (1 - each * gaussian)^ways, term by term
        binomial = binomial * (ways - power + 1) / power * -each
        integral -= binomial / math.sqrt(power)
    return each, opacities / integral
