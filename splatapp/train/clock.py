"""Makes a run with a time limit follow the clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from splatapp.train.state import Training

_SMOOTHING = 0.05
_SURVEY_COST, _SCORING_COST = 0.8, 1.0  # of one view, as a share of training on it
_EXIT_SECONDS = 2.0  # the report included
_SAVE_SECONDS_PER_GAUSSIAN = 2.5e-6  # until a checkpoint has been timed
_RESULTS_COST = 1.5  # of the last checkpoint and the PLY, as a share of one checkpoint


class Clock:
    """Only rank 0's is heeded. Each step gets the share of the remaining schedule that it took of the time left."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._last = time.monotonic()
        self._step_seconds, self._steps = 0.0, 0
        self._save_seconds_per_gaussian = _SAVE_SECONDS_PER_GAUSSIAN

    def saved_in(self, seconds: float) -> None:
        self._last += seconds
        self._save_seconds_per_gaussian = seconds / self._training.counters.gaussians

    @contextmanager
    def standing_still(self) -> Iterator[None]:
        began, last = time.monotonic(), self._last
        yield
        self._training.started += time.monotonic() - began
        self._last = last + time.monotonic() - began

    def next_share(self) -> float:
        """Of what is left of the schedule, for the coming step: 1 makes it the last."""
        training, now = self._training, time.monotonic()
        limit = training.config.time_limit
        if limit is None or training.group.rank > 0:
            return 0.0
        # The share is of typical steps, not of this one, so a save or a stall does not make the schedule jump.
        taken, self._last = now - self._last, now
        self._step_seconds += max(_SMOOTHING, 1 / max(1, self._steps)) * (taken - self._step_seconds)
        self._steps += 1
        left = limit - training.seconds - self._ending_seconds()
        return 1.0 if left <= self._step_seconds else self._step_seconds / left

    def _ending_seconds(self) -> float:
        plan = self._training.plan
        views = _SURVEY_COST * len(plan.train_views) + _SCORING_COST * len(plan.test_views)
        writing = _RESULTS_COST * self._save_seconds_per_gaussian * self._training.counters.gaussians
        return views * self._step_seconds / plan.batch_size + writing + _EXIT_SECONDS
