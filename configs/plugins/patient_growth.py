"""An example strategy: split the Gaussians whose gradient stays high over several densification steps."""

import math

import splatapp


class PatientGrowth:
    def __init__(self, memory: float = 0.5, min_opacity: float = 0.02) -> None:
        self.memory, self.min_logit = memory, math.log(min_opacity / (1 - min_opacity))

    def refine(self, population: splatapp.Population) -> None:
        if not population.target:
            return
        absgrad = population.state("pull")  # [n] a decaying sum
        absgrad.mul_(self.memory).add_(population.absolute_gradients)
        keep = population.gaussians.logit_opacities > self.min_logit
        chosen = population.highest(absgrad * keep, population.target - population.count(keep))
        rows, _ = population.edit(keep, chosen)

        # The edit has moved the rows, so everything is asked for again. Arithmetic in float64 rounds alike
        # wherever a row lies, which keeps the result the same on any number of ranks.
        gaussians = population.gaussians
        sizes = gaussians.log_scales[rows].double().mean(1, keepdim=True).exp()  # [k, 1]
        gaussians.means[rows] += (population.noise()[rows] * sizes).float()
        gaussians.log_scales[rows] -= math.log(1.4)
        population.state("pull")[rows] /= 2
