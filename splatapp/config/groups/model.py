"""The options that say how much is trained, what the model holds, and what it starts from."""

from pathlib import Path
from typing import Literal

from splatapp.config.groups.base import OnResume, OptionGroup, option
from splatapp.config.value_types import Duration, Number, Whole


class BudgetOptions(OptionGroup):
    """These set how long a run trains and how large its model grows."""

    heading = "Length and budget"

    preset: Literal["fast", "balanced", "quality"] = option(
        "balanced",
        "Scales `steps`, `max_gaussians` and `downscale` where they are unset. Compared with `balanced`, `fast` has "
        "0.2 of the steps, 0.3 of the Gaussians and up to half the pixels. `quality` has 1.5 times the steps, on at "
        "least 5,000 photos in all, twice the Gaussians and up to 3 times the pixels.",
    )
    time_limit: Duration | None = option(
        None,
        "The time after which the run ends with a finished model, in seconds or as `90s`, `5m` or `1h30m`. It "
        "takes the place of `steps`, and every schedule then follows the clock.",
        gt=0,
    )
    steps: Whole | None = option(
        None,
        "The number of optimiser steps, each on `batch_size` photos. If unset, it is enough for 20 epochs on a CPU "
        "or 60 on a GPU. Steps times `batch_size` is kept from 800 to 10,000 on a CPU and from 7,000 to 60,000 on a "
        "GPU, and then scaled by `preset`.",
        ge=1,
    )
    max_gaussians: Whole | None = option(
        None,
        "The budget: a hard limit on the number of Gaussians over all ranks, initial ones included. If unset, it "
        "follows the pixels in the training photos, from 20,000 to 1.25 million on a CPU or 100,000 to 3 million on "
        "a GPU, scaled by `preset` and cut to what a GPU's memory holds.",
        ge=1,
        lt=2**63,
        on_resume=OnResume.LOWER,
    )
    seed: Whole = option(0, "The seed of every random choice in training.", ge=0, lt=2**63)
    batch_size: Whole | None = option(
        None, "The number of photos in each step, over all ranks. If unset, it is the number of ranks.", ge=1, le=4096
    )


class ModelOptions(OptionGroup):
    """These say what is learned, and how it is rendered."""

    heading = "The model"

    sh_degree: Whole = option(
        3,
        "The highest degree of the spherical harmonics (SH) that hold each Gaussian's colour, from 0 (the same from "
        "every direction) to 3.",
        ge=0,
        le=3,
    )
    antialiased: bool = option(
        False,
        "Train and render with Mip-Splatting's opacity compensation, which keeps small Gaussians from looking too "
        "strong when the scene is seen from farther off or at a lower resolution.",
    )
    refine_poses: bool = option(False, "Learn a small rotation and translation of each training photo's camera.")


class InitOptions(OptionGroup):
    """Training starts from seeds: a round Gaussian at each point from the capture or from stereo between its photos."""

    heading = "Initial Gaussians"

    init: Path | None = option(
        None,
        "What to start from, in the capture's coordinates. A point cloud replaces the capture's own points, and "
        "the Gaussians of a splat file, a run or a checkpoint are taken as they are.",
    )
    stereo_seeds: Number = option(
        0.15,
        "The fraction of `max_gaussians` that may be seeded from stereo between the photos; 0 skips stereo.",
        ge=0,
        le=1,
    )
    seed_opacity: Number = option(0.3, "The opacity of each initial Gaussian, between 0 and 1.", gt=0, lt=1)
    seed_scale: Number = option(
        0.7,
        "The scale of each initial Gaussian, as a multiple of its root-mean-square distance to the nearest three.",
        gt=0,
    )
    largest_seed: Number = option(
        0.1,
        "The upper limit on the scale of an initial Gaussian, as a multiple of its distance to the nearest camera.",
        gt=0,
        alias="max_seed_scale",
    )
