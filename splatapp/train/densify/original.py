"""The density control of Kerbl et al. 2023: clone or split above a gradient threshold, and reset opacities."""

import math

from splatapp.core import densify_stats as tally
from splatapp.core.gaussians import rotation_matrices
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS
from splatapp.train.densify.population import Population
from splatapp.train.densify.strategy import Strategy
from splatapp.train.schedule import crosses

_THRESHOLD = 2e-4
_CLONE_BELOW, _PRUNE_ABOVE = 0.01, 0.1  # of the cameras' extent
_SPLIT_SHRINK = 1.6
_RESET_EVERY, _RESET_OPACITY = 0.1, 0.01


class OriginalStrategy(Strategy):
    def refine(self, population: Population) -> None:
        shard, config = population.shard, population.config
        if population.progress > config.grow_until:
            return
        wanted = population.opacities() >= self._prune_opacity
        if population.progress > _RESET_EVERY:
            wanted &= shard.params[:, LOG_SCALES].amax(1) <= math.log(_PRUNE_ABOVE * self._training.extent)
        keep = population.survivors(wanted)
        pulls = shard.tally[:, tally.GRAD2D_SUM] / shard.tally[:, tally.VIEWS].clamp(min=1)
        room = self._training.budget - population.count(keep)
        families = population.edit(keep, population.highest(pulls * (keep & (pulls >= _THRESHOLD)), room))

        large = shard.params[families.rows, LOG_SCALES].amax(1) > math.log(_CLONE_BELOW * self._training.extent)
        rows = families.rows[large]
        children = shard.params[rows].double()
        offsets = children[:, LOG_SCALES].exp() * population.noise(rows)
        children[:, MEANS] += (rotation_matrices(children[:, QUATS]) * offsets[:, None]).sum(2)
        children[:, LOG_SCALES] -= math.log(_SPLIT_SHRINK)
        shard.params[rows] = children.to(shard.params.dtype)
        shard.moments[families.rows[large | (families.places > 0)]] = 0

    def after_step(self, population: Population, before: float) -> None:
        if population.progress < population.config.grow_until and crosses(_RESET_EVERY, before, population.progress):
            population.shard.params[:, LOGIT_OPACITY].clamp_(max=math.log(_RESET_OPACITY / (1 - _RESET_OPACITY)))
            population.shard.moments[:, :, LOGIT_OPACITY] = 0
