"""Our strategy: prune what does nothing, then split where the picture is worst, up to a rising count."""

import math
import os

import torch
from torch import Tensor

from splatapp.core import tally
from splatapp.core.gaussians import rotation_matrices
from splatapp.core.table import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS
from splatapp.train.density.population import Population
from splatapp.train.density.strategy import Strategy
from splatapp.train.schedule import target_count

X = lambda k, d: float(os.environ.get(k, d))


class DefaultStrategy(Strategy):
    def refine(self, population: Population) -> None:
        shard, sums = population.shard, population.shard.tally
        target = target_count(population.config, population.progress, self._training.counters.seeds, self._training.budget)
        if not target:
            return
        seen = (shard.degrees > X("DEG", 0)) | (sums[:, tally.PASS_DEGREE] > X("DEG", 0))
        faint = (sums[:, tally.VIEWS] > 3) & (sums[:, tally.WEIGHT_PEAK] < X("PEAK", 0))
        keep = population.survivors(seen & ~faint & (population.opacities() >= population.config.prune_opacity))
        scores = sums[:, tally.GROWTH_SUM].double() / sums[:, tally.VIEWS].double().clamp(min=1) ** X("VP", 1)
        halves = population.edit(keep, population.highest(scores * keep, target - population.count(keep)))
        shard.table[halves.rows] = split(shard.table[halves.rows], 1 - 2 * halves.places)
        shard.moments[halves.rows, 0] = 0
        shard.moments[halves.rows, 1] *= X("M2", 0.25)
        if X("DECAY", 0):
            shard.table[:, LOGIT_OPACITY] = (population.opacities() * (1 - X("DECAY", 0))).logit()


def split(parents: Tensor, sides: Tensor) -> Tensor:  # [k, P], [k] of +-1 -> [k, P]
    """One half of each, along its longest axis. Two halves keep the parent's mean and its variance on that axis."""
    half = parents.double()
    log_scales, shrink = half[:, LOG_SCALES], X("SHRINK", 0.6)
    longest = torch.nn.functional.one_hot(log_scales.argmax(1), 3).double()
    reach = longest * log_scales.exp() * math.sqrt(1 - shrink**2) * sides[:, None]
    half[:, MEANS] += (rotation_matrices(half[:, QUATS]) * reach[:, None]).sum(2)
    log_scales += longest * math.log(shrink) + (1 - longest) * math.log(X("SIDE", 0.9))
    opacities = half[:, LOGIT_OPACITY].sigmoid().clamp(max=0.999)
    half[:, LOGIT_OPACITY] = (1 - (1 - opacities) ** X("OP", 0.7)).logit()
    return half.to(parents.dtype)
