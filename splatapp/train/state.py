"""All that a rank holds during a run."""

import time
from dataclasses import dataclass, field
from typing import Any

from splatapp.core.config import Config
from splatapp.parallel.group import Group
from splatapp.render.engine import Engine
from splatapp.train.corrections import Corrections
from splatapp.train.plan import Plan
from splatapp.train.scene import Scene
from splatapp.train.shard import Shard

_GAUSSIANS_PER_PHOTO_TRAINED = 50


@dataclass
class Counters:
    """The same on every rank, and saved in checkpoints."""

    seeds: int
    gaussians: int
    next_id: int
    step: int = 0
    progress: float = 0.0  # the fraction of the schedule that is done
    skipped_steps: int = 0
    seconds: float = 0.0  # spent on this run by earlier processes
    peak_memory_bytes: int = 0
    # From the final survey, by photo: the share of its picture made of Gaussians that other photos confirm.
    ties: dict[str, Any] = field(default_factory=dict)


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
        if plan.steps or not counters.progress:
            return plan.max_gaussians
        photos = plan.batch_size * counters.step / counters.progress
        return min(plan.max_gaussians, max(counters.gaussians, round(_GAUSSIANS_PER_PHOTO_TRAINED * photos)))

    @property
    def seconds(self) -> float:
        return self.counters.seconds + time.monotonic() - self.started
