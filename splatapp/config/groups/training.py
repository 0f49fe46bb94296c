"""The options of the training algorithm: the loss, the optimiser and densification."""

from typing import Literal

from splatapp.config.groups.base import OnResume, OptionGroup, option
from splatapp.config.strategies import STRATEGIES
from splatapp.config.value_types import Number, Plugin, PluginOptions, StrategyName


class LossOptions(OptionGroup):
    """The built-in loss is a weighted sum of terms that compare a render with its photo."""

    heading = "The loss"

    loss: Plugin | None = option(
        None,
        "A loss of your own, named as `file.py:Name`, to use in place of the built-in loss.",
        on_resume=OnResume.MOVED,
    )
    loss_options: PluginOptions = option({}, "Keyword arguments for the class that `loss` names.")
    l1_weight: Number = option(0.7, "The weight in the loss of the mean absolute error of the pixels.", ge=0)
    l2_weight: Number = option(6.0, "The weight in the loss of the mean squared error of the pixels.", ge=0)
    ssim_weight: Number = option(0.3, "The weight in the loss of 1 - SSIM, the structural dissimilarity.", ge=0)


class OptimiserOptions(OptionGroup):
    """Adam's learning rates fall over the run, and are multiplied by the square root of `batch_size`."""

    heading = "The optimiser and its schedules"

    lr_means: Number = option(7e-4, "The initial learning rate of positions, in units of `lr_means_unit`.", ge=0)
    lr_means_unit: Literal["distance", "extent"] = option(
        "distance",
        "The unit of `lr_means`: `distance`, the median distance from a camera to what it sees, or `extent`, 1.1 "
        "times the radius of the camera positions, as in Kerbl et al. 2023.",
    )
    lr_means_axes: Literal["own", "world"] = option(
        "own",
        "The axes along which positions are optimised: each Gaussian's `own`, with a rate on each that grows with its "
        "scale there, or the `world`'s, with one rate for all.",
    )
    lr_means_final: Number = option(
        0.002, "The learning rate of positions at the end of the run, as a fraction of `lr_means`.", gt=0, le=1
    )
    lr_scales: Number = option(0.04, "The initial learning rate of the logarithms of the scales.", ge=0)
    lr_quats: Number = option(0.01, "The initial learning rate of the rotation quaternions.", ge=0)
    lr_opacities: Number = option(0.05, "The initial learning rate of the logits of the opacities.", ge=0)
    lr_colors: Number = option(0.012, "The initial learning rate of base colour (SH degree 0).", ge=0)
    lr_sh: Number = option(3e-3, "The initial learning rate of view-dependent colour (SH degrees 1 to 3).", ge=0)
    lr_others_final: Number = option(
        0.02,
        "The learning rates of scales, rotations, opacities and colours at the end of the run, as a fraction of "
        "their initial rates.",
        gt=0,
        le=1,
    )
    lr_schedule: Literal["cooldown", "exponential"] = option(
        "cooldown",
        "How the learning rates reach their final values: `cooldown` keeps them high for 40% of the run and then "
        "lowers them in a straight line, and `exponential` lowers them by the same factor at every step.",
    )
    momentum: Number = option(0.7, "Adam's first beta: the share of its mean gradient that a step keeps.", ge=0, lt=1)
    sparse_adam: bool = option(
        True,
        "Update only the Gaussians that a step's photos show, and the widest more slowly. If false, Adam is dense: "
        "it updates all alike at every step, from a backward pass that leaves nothing out.",
    )
    sh_until: Number = option(
        0.1,
        "The fraction of the run over which the SH degree in training rises from 0 to `sh_degree`.",
        ge=0,
        le=1,
    )
    coarse_until: Number = option(
        0.1,
        "The fraction of the run, from its start, that trains on photos of half the width and height. Photos under "
        "100 pixels on their shorter side are not halved.",
        ge=0,
        le=1,
    )


class DensifyOptions(OptionGroup):
    """Densification adds Gaussians where the model needs detail, and prunes those that contribute nothing."""

    heading = "Densification"

    strategy: StrategyName = option(
        "default",
        "The densification strategy: "
        + "".join(f"`{name}` {summary}; " for name, summary in STRATEGIES.items())
        + "`file.py:Name` names a strategy of your own.",
        on_resume=OnResume.MOVED,
    )
    strategy_options: PluginOptions = option(
        {}, "Keyword arguments for the class that `strategy` names. The built-in strategies take none."
    )
    grow_from: Number = option(
        0.0, "The fraction of the run before which there is no densification step.", ge=0, le=1, alias="densify_from"
    )
    grow_every: Number = option(
        0.05, "The fraction of the run between densification steps.", gt=0, le=1, alias="densify_every"
    )
    grow_until: Number = option(
        0.4,
        "The fraction of the run after which no Gaussians are added; 0 adds none. The `default` and `mcmc` "
        "strategies raise the count in a straight line that reaches `max_gaussians` at this point.",
        ge=0,
        le=1,
        alias="densify_until",
    )
    prune_opacity: Number | None = option(
        None,
        "The opacity below which a built-in strategy prunes a Gaussian. If unset, it is 0.005 for the `original` and "
        "`mcmc` strategies, and otherwise 0.05.",
        ge=0,
        lt=1,
    )
    prune_unseen: bool = option(True, "At the end of the run, prune the Gaussians that no training photo sees.")
