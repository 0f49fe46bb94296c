"""What a lone rank keeps from one bounded step to the next."""

from collections.abc import Callable

import torch

from splatapp.core.progress import Warn
from splatapp.render.bounded import BoundedEngine, Capacity
from splatapp.train.state import TrainState
from splatapp.train.step.bounded.capacity import CapacityPlanner
from splatapp.train.step.bounded.replay import Replayer
from splatapp.train.step.buffers import BoundedBuffers, Buffers
from splatapp.train.step.inputs import StepInputs
from splatapp.train.step.status import StepStatus


class BoundedStepper:
    def __init__(self, engine: BoundedEngine, epoch_steps: int, replay: bool, warn: Warn) -> None:
        self.planner = CapacityPlanner(epoch_steps)
        self._engine, self._overflowed = engine, torch.zeros((), dtype=torch.bool, device=engine.device)
        self._replayer = Replayer(engine, self._overflowed, warn) if replay else None

    def buffers(self, state: TrainState, inputs: StepInputs) -> Buffers:
        return BoundedBuffers(self._engine, self._capacity(state, inputs), self._overflowed)

    def replay(
        self, state: TrainState, inputs: StepInputs, take: Callable[[StepInputs, Buffers], StepStatus]
    ) -> StepStatus | None:
        """None if the step has not been taken."""
        if not self._replayer:
            return None
        capacity = self._capacity(state, inputs)
        return self._replayer.replay(state, inputs, capacity, lambda own: take(own, self.buffers(state, own)))

    def clear_overflow(self) -> None:
        self._overflowed.zero_()

    def make_room(self) -> None:
        if self._replayer:
            self._replayer.make_room()

    def _capacity(self, state: TrainState, inputs: StepInputs) -> Capacity:
        return self.planner.for_step(len(state.shard), inputs.batch.shrink)
