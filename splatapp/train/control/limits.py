"""What ends a run: a number of steps, or a time. Either turns steps into progress, from 0 to 1."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from splatapp.train.control.clock import RunClock
from splatapp.train.plan import Plan
from splatapp.train.step.status import StepResult

_SMOOTHING = 0.05
_SURVEY_COST, _SCORING_COST = 0.8, 1.0  # of one view, as a share of training on it
_EXIT_SECONDS = 2.0  # the report included
_SAVE_SECONDS_PER_GAUSSIAN = 2.5e-6  # until a checkpoint has been timed
_RESULTS_COST = 1.5  # of the last checkpoint and the PLY, as a share of one checkpoint


class Limit(ABC):
    @abstractmethod
    def progress(self, step: int, before: float, results: Sequence[StepResult]) -> float:
        """The progress after `step` steps, if it was `before` until these `results` arrived."""

    def next_share(self, gaussians: int) -> float:
        """This rank's part of the coming step's `clock_share`, which the ranks sum."""
        return 0.0

    def note_stall(self, seconds: float) -> None:  # noqa: B027
        """Training has just been held up for this long by something that is not part of a step."""

    def note_checkpoint(self, seconds: float, gaussians: int) -> None:  # noqa: B027
        """A checkpoint of so many Gaussians has taken this long to write."""


class StepLimit(Limit):
    def __init__(self, steps: int) -> None:
        self._steps = steps

    def progress(self, step: int, before: float, results: Sequence[StepResult]) -> float:
        return step / self._steps


class TimeLimit(Limit):
    """A step that takes a tenth of the time left advances a tenth of the schedule left. Only rank 0's clock counts."""

    def __init__(self, seconds: float, plan: Plan, clock: RunClock, rank: int) -> None:
        self._seconds, self._plan, self._clock, self._rank = seconds, plan, clock, rank
        self._last = clock.seconds
        self._step_seconds, self._steps = 0.0, 0
        self._save_seconds_per_gaussian = _SAVE_SECONDS_PER_GAUSSIAN

    def progress(self, step: int, before: float, results: Sequence[StepResult]) -> float:
        return 1 - (1 - before) * math.prod(1 - result.clock_share for result in results)

    def next_share(self, gaussians: int) -> float:
        if self._rank > 0:
            return 0.0
        # The share is that of a typical step, not of the last one, so a stall does not make the schedule jump.
        now = self._clock.seconds
        taken, self._last = now - self._last, now
        self._step_seconds += max(_SMOOTHING, 1 / max(1, self._steps)) * (taken - self._step_seconds)
        self._steps += 1
        left = self._seconds - now - self._ending_seconds(gaussians)
        return 1.0 if left <= self._step_seconds else self._step_seconds / left

    def note_stall(self, seconds: float) -> None:
        if not self._clock.is_paused:
            self._last += seconds

    def note_checkpoint(self, seconds: float, gaussians: int) -> None:
        self._save_seconds_per_gaussian = seconds / gaussians

    def _ending_seconds(self, gaussians: int) -> float:
        """An estimate for the final survey, the scores and the files."""
        plan = self._plan
        views = _SURVEY_COST * len(plan.train_views) + _SCORING_COST * len(plan.test_views)
        writing = _RESULTS_COST * self._save_seconds_per_gaussian * gaussians
        return views * self._step_seconds / plan.batch_size + writing + _EXIT_SECONDS


def make_limit(plan: Plan, clock: RunClock, rank: int) -> Limit:
    if plan.config.time_limit:
        return TimeLimit(plan.config.time_limit, plan, clock, rank)
    assert plan.steps is not None
    return StepLimit(plan.steps)
