"""The densification of Kerbl et al. 2023: clone or split above a gradient threshold, and reset opacities."""

import math

import torch

from splatapp.core.gaussians import rotation_matrices
from splatapp.train.densify.population import Population
from splatapp.train.densify.strategy import Strategy, opacities_of
from splatapp.train.step.schedule import crosses

_THRESHOLD = 2e-4
_CLONE_BELOW, _PRUNE_ABOVE = 0.01, 0.1  # scales, as shares of the cameras' extent
_SPLIT_SHRINK = 1.6
_RESET_EVERY, _RESET_OPACITY = 0.1, 0.01


class OriginalStrategy(Strategy):
    def refine(self, population: Population) -> None:
        config, extent = self.context.config, self.context.scene.extent
        if population.progress > config.grow_until:
            return
        wanted = opacities_of(population) >= config.prune_opacity
        if population.progress > _RESET_EVERY:
            wanted &= population.gaussians.log_scales.amax(1) <= math.log(_PRUNE_ABOVE * extent)
        keep, grad2d = population.survivors(wanted), population.gradients
        chosen = population.highest(
            grad2d * (keep & (grad2d >= _THRESHOLD)), population.budget - population.count(keep)
        )
        rows, places = population.edit(keep, copies=chosen, reset_adam=False)

        gaussians = population.gaussians
        large = gaussians.log_scales[rows].amax(1) > math.log(_CLONE_BELOW * extent)
        population.reset_adam(rows[large | (places > 0)])  # the original of a clone keeps its moments
        rows = rows[large]  # these are split, and the small ones stay exact clones
        log_scales = gaussians.log_scales[rows].double()
        offsets = log_scales.exp() * population.noise(rows, dtype=torch.float64)
        shift = (rotation_matrices(gaussians.quats[rows].double()) * offsets[:, None]).sum(2)
        gaussians.means[rows] = (gaussians.means[rows] + shift).float()
        gaussians.log_scales[rows] = (log_scales - math.log(_SPLIT_SHRINK)).float()

    def after_step(self, population: Population) -> None:
        before, after = population.previous_progress, population.progress
        if after < self.context.config.grow_until and crosses(_RESET_EVERY, before, after):
            population.gaussians.logit_opacities.clamp_(max=math.log(_RESET_OPACITY / (1 - _RESET_OPACITY)))
            population.reset_adam(parameter="logit_opacities")
