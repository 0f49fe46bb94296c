"""Chooses the capacity of a step's buffers from what earlier steps needed. No result depends on the choice."""

import math

import numpy as np

from splatapp.render.bounded import Capacity

_MARGIN = 1.25
# Unused room is sorted with the rest, but each change records the step again. So it changes only past these shares.
_NEARLY_FULL, _WASTEFUL = 0.92, 0.65
_FIRST_PAIRS_PER_GAUSSIAN = 4
_FEWEST_STEPS_TO_JUDGE = 32


class CapacityPlanner:
    def __init__(self, epoch_steps: int) -> None:
        self._window = max(epoch_steps, _FEWEST_STEPS_TO_JUDGE)  # a shorter one could miss the view that needs most
        self._room = np.array([1.0, _FIRST_PAIRS_PER_GAUSSIAN])  # [2] splats and pairs, for so many `_gaussians`
        self._gaussians, self._shrink = 1, 0
        self._peak, self._steps = np.zeros(2), 0  # since the model changed; the peak goes back one window at most
        self._recent_peak = np.zeros(2)  # of the steps of this window

    def for_step(self, gaussians: int, shrink: int) -> Capacity:
        """For a model of this size, on photos whose sides are divided by `shrink`."""
        shrink = min(shrink, self._shrink or shrink)  # a step on smaller photos that is taken again keeps the room
        if (gaussians, shrink) != (self._gaussians, self._shrink):
            if self._steps >= _FEWEST_STEPS_TO_JUDGE:
                self._room = _MARGIN * self._peak
            self._room = self._room * gaussians / max(1, self._gaussians)
            self._room[1] *= ((self._shrink or shrink) / shrink) ** 2
            self._gaussians, self._shrink = gaussians, shrink
            self._peak, self._recent_peak, self._steps = np.zeros(2), np.zeros(2), 0
        splats, pairs = (max(1, math.ceil(room)) for room in self._room)
        return Capacity(min(splats, gaussians), pairs)

    def note(self, needed: Capacity) -> None:
        """After a step that overflowed, the capacity is more than it `needed`."""
        self._peak, self._recent_peak = np.maximum(self._peak, needed), np.maximum(self._recent_peak, needed)
        self._steps += 1
        if (self._peak > _NEARLY_FULL * self._room).any():
            self._room = np.maximum(self._room, _MARGIN * self._peak)
        if self._steps % self._window == 0:
            self._peak, self._recent_peak = self._recent_peak, np.zeros(2)
            if (self._peak < _WASTEFUL * self._room).any():
                self._room = _MARGIN * self._peak
