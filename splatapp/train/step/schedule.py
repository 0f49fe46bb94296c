"""What changes over a run, as pure functions of the fraction of it that is done."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from splatapp.config.options import Config
from splatapp.config.resolved import ResolvedConfig
from splatapp.config.strategies import STRATEGIES
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEANS, QUATS, SH, params_width, sh_columns
from splatapp.render.conventions import MIN_TRANSMITTANCE
from splatapp.render.engine import AdamStep, Economy
from splatapp.runs.manifest import Counters
from splatapp.train.scene import Scene

_BETA2, _EPSILON = 0.999, 1e-15
_COOLDOWN_FROM = 0.4
_LEAST_TRANSMITTANCE = 0.02
_MEANS_EXPONENTIAL_SHARE = 0.37  # positions also slow down all along, as densification makes the Gaussians smaller
_SMALLEST_SIDE_TO_HALVE = 100
# Before this share of the run, a fog finds the surfaces better than they would move. Later, every other step is enough.
_GEOMETRY_FROM, _GEOMETRY_EVERY = 0.2, 2


@dataclass(frozen=True)
class StepSettings:
    sh_degree: int
    antialiased: bool
    sparse_adam: bool
    adam: AdamStep
    economy: Economy
    opaque: bool = False  # whether opaque photos get a random background too
    with_geometry: bool = False  # whether the losses on depth and normals are taken


def step_settings(counters: Counters, scene: Scene, config: ResolvedConfig) -> StepSettings:
    """The settings of the step that is next."""
    adam = adam_step(config, counters.progress, counters.step + 1, config.batch_size, means_unit(config, scene))
    sh_degree, economy = active_sh_degree(config, counters.progress), _economy(config, counters.progress)
    with_geometry = counters.progress >= _GEOMETRY_FROM and counters.step % _GEOMETRY_EVERY == 0
    flags = bool(config.opaque), with_geometry
    return StepSettings(sh_degree, config.antialiased, config.sparse_adam, adam, economy, *flags)


def _economy(config: Config, progress: float) -> Economy:
    """No built-in strategy reads absolute gradients once densification is over, but a user's may."""
    absgrad = config.strategy not in STRATEGIES or _is_growing(config, progress)
    return Economy(_LEAST_TRANSMITTANCE if config.sparse_adam else MIN_TRANSMITTANCE, absgrad)


def active_sh_degree(config: Config, progress: float) -> int:
    if progress >= config.sh_until:
        return config.sh_degree
    return int(config.sh_degree * progress / config.sh_until)


def shrink_factor(config: Config, progress: float, smallest_side: int) -> int:
    """The factor by which the photos' sides are divided."""
    return 2 if progress < config.coarse_until and smallest_side >= _SMALLEST_SIDE_TO_HALVE else 1


def means_unit(config: Config, scene: Scene) -> float:
    """The length, in training coordinates, that `lr_means` is a multiple of."""
    return scene.extent if config.lr_means_unit == "extent" else 1.0


def means_rate(config: Config, progress: float) -> float:
    return config.lr_means * _decay(config, config.lr_means_final, progress, _MEANS_EXPONENTIAL_SHARE)


def _decay(config: Config, final: float, progress: float, exponential_share: float = 0.0) -> float:
    """From 1 to `final`. A share of its logarithm is spread over the whole run, and the rest is the cool-down."""
    share = 1.0 if config.lr_schedule == "exponential" else exponential_share
    return final ** (share * progress) * cooled(final ** (1 - share), progress)


def cooled(final: float, progress: float) -> float:
    """1 until the cool-down begins, and then in a straight line to `final`."""
    return 1 + (final - 1) * max(0.0, progress - _COOLDOWN_FROM) / (1 - _COOLDOWN_FROM)


def adam_step(config: Config, progress: float, updates: int, batch_size: int, unit: float = 1.0) -> AdamStep:
    """Adam's settings for update number `updates`, counted from 1. `unit` is that of `lr_means`.

    As in Grendel, a batch of B acts like B single steps: rates grow by the root of B, and betas are raised to B.
    """
    sh_degree = active_sh_degree(config, progress)
    rates = np.zeros(params_width(sh_degree))  # in NumPy, whose small operations are much quicker than torch's
    rates[LOG_SCALES], rates[QUATS], rates[LOGIT_OPACITY] = (config.lr_scales, config.lr_quats, config.lr_opacities)
    rates[sh_columns(sh_degree)], rates[SH : SH + 3] = config.lr_sh, config.lr_colors
    rates *= _decay(config, config.lr_others_final, progress)
    rates[MEANS] = means_rate(config, progress) * unit
    beta1, beta2 = (beta**batch_size for beta in (config.momentum, _BETA2))
    unbias = math.sqrt(1 - beta2**updates) / (1 - beta1**updates)
    rates *= unbias * math.sqrt(batch_size)
    epsilon, own_axes = _EPSILON / math.sqrt(batch_size), config.lr_means_axes == "own"
    return AdamStep(torch.from_numpy(rates), beta1, beta2, epsilon, own_axes=own_axes)


def crosses(interval: float, before: float, after: float) -> bool:
    """Whether a step from `before` to `after` reaches a multiple of `interval`. The last step never does."""
    interval = max(interval, 1e-300)  # dividing by less overflows
    return math.floor(after / interval + 1e-9) > math.floor(before / interval + 1e-9) and after < 1


def _is_growing(config: Config, progress: float) -> bool:
    # One densification step more, since a step seldom ends exactly on `grow_until`.
    return progress < config.grow_until + config.grow_every - 1e-9 and config.grow_until > 0


def target_count(config: Config, progress: float, initial: int, budget: int) -> int:
    """How many Gaussians a densification step at `progress` should leave; 0 once densification is over."""
    if not _is_growing(config, progress):
        return 0
    return min(budget, round(initial + (budget - initial) * progress / config.grow_until))
