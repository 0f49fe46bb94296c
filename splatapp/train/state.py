"""All that a rank holds during a run."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from splatapp.config.options import Config
from splatapp.parallel.group import Group
from splatapp.render.engine import Engine
from splatapp.runs.manifest import Counters
from splatapp.train.corrections import Corrections
from splatapp.train.plan import Plan
from splatapp.train.plugins import Plugins
from splatapp.train.readback import Readback
from splatapp.train.scene import Scene
from splatapp.train.shard import Shard

_GAUSSIANS_PER_PHOTO_TRAINED = 50
_STEPS_PER_READBACK = 8


class StepRecord(NamedTuple):
    step: int
    progress: float
    views: list[int]


@dataclass
class Training:
    plan: Plan
    engine: Engine
    group: Group
    scene: Scene
    shard: Shard
    counters: Counters
    corrections: Corrections
    started: float  # on the monotonic clock
    plugins: Plugins = field(default_factory=Plugins)
    short_of_memory: bool = False  # this rank is, and only keeps step until all have saved

    @cached_property
    def readback(self) -> Readback[StepRecord]:
        if self.engine.name != "cuda":
            return Readback(0)
        # The clock and the corrections feed back into training, so they may be only one step late.
        return Readback(1 if self.config.time_limit or self.corrections.enabled else _STEPS_PER_READBACK)

    @cached_property
    def extent(self) -> float:
        """Of the training cameras, as Kerbl et al. define it."""
        positions = np.array([self.scene.cameras[view].position for view in self.plan.train_views])
        return 1.1 * float(np.linalg.norm(positions - positions.mean(0), axis=1).max()) or 1.0

    @property
    def means_unit(self) -> float:
        return self.extent if self.config.lr_means_unit == "extent" else 1.0

    @property
    def config(self) -> Config:
        return self.plan.config

    @property
    def progress(self) -> float:
        return self.counters.progress

    @property
    def budget(self) -> int:
        """What growth aims for. Against the clock, that is no more than the expected steps can train."""
        plan, counters = self.plan, self.counters
        most = min(plan.max_gaussians, counters.most_that_fit or plan.max_gaussians)
        if plan.steps or not counters.progress:
            return most
        photos = plan.batch_size * counters.step / counters.progress
        return min(most, max(counters.gaussians, round(_GAUSSIANS_PER_PHOTO_TRAINED * photos)))

    @property
    def seconds(self) -> float:
        return self.counters.seconds + time.monotonic() - self.started
