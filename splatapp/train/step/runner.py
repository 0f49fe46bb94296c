"""Runs steps: guards each against running out of memory, brings its result to the host, and retakes it if need be."""

import math
from collections import deque

from splatapp.core.errors import is_out_of_memory
from splatapp.core.progress import Warn
from splatapp.render.bounded import BoundedEngine
from splatapp.train.control.flags import NO_FLAGS, StepFlags
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.batch import Batch
from splatapp.train.step.bounded.stepper import BoundedStepper
from splatapp.train.step.buffers import Buffers, ExactBuffers
from splatapp.train.step.collectives import StepCollectives
from splatapp.train.step.inputs import StepInputs, StepRequest, prepare_inputs
from splatapp.train.step.objective import Objective
from splatapp.train.step.readback import Readback
from splatapp.train.step.sampler import ViewSampler
from splatapp.train.step.schedule import StepSettings
from splatapp.train.step.status import StepResult, StepStatus, unpack
from splatapp.train.step.step import train_step

Arrived = list[tuple[StepRequest, list[float]]]
_MOST_STEPS_LATE = 8


class StepRunner:
    def __init__(
        self, runtime: Runtime, objective: Objective, sampler: ViewSampler, warn: Warn, *, feedback: bool, replay: bool
    ) -> None:
        """`feedback` says that results steer later steps, as with a time limit, so may be only one step late.

        `replay` allows CUDA graphs.
        """
        self._runtime, self._objective, self._sampler = runtime, objective, sampler
        engine, self._bounded = runtime.engine, None
        if isinstance(engine, BoundedEngine) and runtime.group.size == 1:  # ranks need the counts for their exchange
            self._bounded = BoundedStepper(engine, sampler.epoch_steps, replay and objective.is_replayable, warn)
        if not engine.asynchronous or feedback:
            self._readback = Readback[StepRequest](int(engine.asynchronous))
        elif self._bounded:  # nothing else waits, so some steps have to be queued behind each copy that is read
            self._readback = Readback[StepRequest](_MOST_STEPS_LATE // 2, lag=_MOST_STEPS_LATE // 2)
        else:
            self._readback = Readback[StepRequest](_MOST_STEPS_LATE)
        self._out_of_memory = False
        self._pending = deque[set[int]](maxlen=_MOST_STEPS_LATE)  # the views that each recent step corrects

    @property
    def may_retake(self) -> bool:
        """Whether a step whose result has not arrived may turn out to have changed nothing, and be taken again."""
        return self._bounded is not None

    def run(
        self,
        state: TrainState,
        batch: Batch,
        settings: StepSettings,
        flags: StepFlags = NO_FLAGS,
        clock_share: float = 0.0,
    ) -> list[StepResult]:
        """Returns the results that have arrived: this step's on a CPU, and now and then earlier steps' on a GPU."""
        arrived = self._queue(state, StepRequest(batch, settings, flags, clock_share))
        state.counters.step += 1
        results = self._receive_all(state, arrived)
        # A photo's corrections must be up to date when it is next used, or the result would depend on the delay.
        self._pending.append({x for visit in batch.visits for x in state.corrections.shared_with(visit.view)})
        reuses_photos = self._ends_epoch(batch) or any(
            visit.repeated or any(visit.view in views for views in self._pending) for visit in batch.upcoming[0]
        )
        return results + self.flush(state) if state.corrections.learnt and reuses_photos else results

    def flush(self, state: TrainState) -> list[StepResult]:
        """Waits for the results that have not arrived. After it, `state` is as far on as the device is."""
        results = []
        self._pending.clear()
        while arrived := self._readback.flush():
            results += self._receive_all(state, arrived)
        return results

    def make_room(self) -> None:
        """Before other work on the device. If memory is short, recorded steps give theirs back."""
        if self._bounded:
            self._bounded.make_room()

    def _ends_epoch(self, batch: Batch) -> bool:
        return (batch.step + 1) % self._sampler.epoch_steps == 0

    def _queue(self, state: TrainState, request: StepRequest) -> Arrived:
        status = self._guarded_step(state, request)
        if self._ends_epoch(request.batch):
            state.shard.end_epoch(gate=status.had_room)
        return self._readback.exchange(request, status.packed)

    def _guarded_step(self, state: TrainState, request: StepRequest) -> StepStatus:
        """A rank that is out of memory only keeps up with the collectives, until all ranks have heard and can save."""
        runtime, collectives = self._runtime, StepCollectives(self._runtime.group)

        def take(inputs: StepInputs, buffers: Buffers) -> StepStatus:
            nonlocal collectives
            collectives = StepCollectives(runtime.group)  # a lone rank may record its step and then take it
            return train_step(runtime, self._objective, state, inputs, buffers, collectives)

        if not self._out_of_memory:
            try:
                inputs = prepare_inputs(runtime, state.corrections, request)
                if not self._bounded:
                    return take(inputs, ExactBuffers(runtime.engine))
                return self._bounded.replay(state, inputs, take) or take(inputs, self._bounded.buffers(state, inputs))
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or collectives.interrupted:
                    raise
                self._out_of_memory = True
        # Out here, the failed step's tensors are freed.
        return collectives.abandon(state, request, self._objective.channels(request.settings))

    def _receive_all(self, state: TrainState, arrived: Arrived) -> list[StepResult]:
        results = []
        while arrived:
            (request, values), *arrived = arrived
            result = self._note(request, values)
            if not result.overflowed:
                results.append(self._apply(state, request.batch, result))
                continue
            # No step since this one has changed anything.
            assert self._bounded is not None
            later = arrived + self._readback.flush()
            for arrival in later:
                self._note(*arrival)
            self._bounded.clear_overflow()
            arrived = [arrival for again, _ in [(request, values), *later] for arrival in self._queue(state, again)]
        return results

    def _note(self, request: StepRequest, values: list[float]) -> StepResult:
        result = unpack(request.batch.step + 1, len(request.batch), values)
        if self._bounded and not result.out_of_memory:
            self._bounded.planner.note(result.needed)
        return result

    def _apply(self, state: TrainState, batch: Batch, result: StepResult) -> StepResult:
        """Does the part of a step that happens on the host."""
        corrections = state.corrections
        if result.out_of_memory:  # the step will be taken again, after a resume
            return result
        if math.isnan(result.loss):
            state.counters.skipped_steps += 1
        elif corrections.learnt:
            for visit, gradient in zip(batch.visits, result.grad_corrections, strict=True):
                corrections.update(visit.view, gradient, batch.progress)
        if self._ends_epoch(batch):
            corrections.recentre()
        return result
