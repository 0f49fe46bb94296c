"""Runs steps: guards each against running out of memory, and brings its result to the host."""

import math

from splatapp.core.errors import is_out_of_memory
from splatapp.train.control.flags import NO_FLAGS, StepFlags
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.batch import Batch
from splatapp.train.step.collectives import StepCollectives
from splatapp.train.step.objective import Objective
from splatapp.train.step.readback import Readback
from splatapp.train.step.sampler import ViewSampler
from splatapp.train.step.schedule import StepSettings
from splatapp.train.step.status import StepResult, StepStatus, unpack
from splatapp.train.step.step import train_step

_STEPS_PER_READBACK = 8


class StepRunner:
    def __init__(self, runtime: Runtime, objective: Objective, sampler: ViewSampler, *, feedback: bool) -> None:
        """`feedback` says that results steer later steps, as with a time limit, so may be only one step late."""
        self._runtime, self._objective, self._sampler = runtime, objective, sampler
        steps_late = 1 if feedback else _STEPS_PER_READBACK
        self._readback = Readback[Batch](steps_late if runtime.engine.asynchronous else 0)
        self._out_of_memory = False

    def run(
        self,
        state: TrainState,
        batch: Batch,
        settings: StepSettings,
        flags: StepFlags = NO_FLAGS,
        clock_share: float = 0.0,
    ) -> list[StepResult]:
        """Returns the results that have arrived: this step's on a CPU, and now and then earlier steps' on a GPU."""
        status = self._guarded_step(state, batch, settings, StepCollectives(self._runtime.group, flags, clock_share))
        state.counters.step += 1
        if state.counters.step % self._sampler.epoch_steps == 0:
            state.shard.end_epoch(gate=status.had_memory)
        return [self._receive(state, *arrival) for arrival in self._readback.exchange(batch, status.packed)]

    def flush(self, state: TrainState) -> list[StepResult]:
        """Waits for the results that have not arrived. After it, `state` is as far on as the device is."""
        return [self._receive(state, *arrival) for arrival in self._readback.flush()]

    def _guarded_step(
        self, state: TrainState, batch: Batch, settings: StepSettings, collectives: StepCollectives
    ) -> StepStatus:
        """A rank that is out of memory only keeps up with the collectives, until all ranks have heard and can save."""
        if not self._out_of_memory:
            try:
                return train_step(self._runtime, self._objective, state, batch, settings, collectives)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or collectives.interrupted:
                    raise
                self._out_of_memory = True
        return collectives.abandon(state, len(batch))  # out here, where the failed step's tensors are freed

    def _receive(self, state: TrainState, batch: Batch, values: list[float]) -> StepResult:
        """Does the part of a step that happens on the host."""
        result, corrections = unpack(batch.step + 1, len(batch), values), state.corrections
        if result.out_of_memory:  # the step will be taken again, after a resume
            return result
        if math.isnan(result.loss):
            state.counters.skipped_steps += 1
        elif corrections.learnt:
            for visit, gradient in zip(batch.visits, result.grad_corrections, strict=True):
                corrections.update(visit.view, gradient, batch.progress)
        if result.step % self._sampler.epoch_steps == 0:
            corrections.recentre()
        return result
