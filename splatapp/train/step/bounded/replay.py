"""Takes a step by replaying a recording of an earlier one, which costs the host one launch."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from splatapp.core.progress import Warn
from splatapp.render.bounded import BoundedEngine, Capacity, Recorder, Replay
from splatapp.render.cuda.build import first_cause
from splatapp.train.state import TrainState
from splatapp.train.step.inputs import StepInputs
from splatapp.train.step.status import StepStatus

TakeStep = Callable[[StepInputs], StepStatus]
_MOST_KINDS = 16  # with more, as when every photo has its own size, a recording is replayed too seldom to pay


class _Recording(NamedTuple):
    inputs: StepInputs  # the tensors that it reads
    replay: Replay


class Replayer:
    """The first step of each kind is left to the caller, and compiles what it needs. The second is recorded."""

    def __init__(self, engine: BoundedEngine, overflowed: Tensor, warn: Warn) -> None:
        self._engine, self._overflowed, self._warn = engine, overflowed, warn
        self._is_on, self._is_verified = engine.recorder() is not None, False
        self._model: Hashable = None
        self._firsts: dict[Hashable, StepInputs] = {}
        self._recordings: dict[Hashable, _Recording] = {}
        self._recorder: Recorder | None = None

    def replay(self, state: TrainState, inputs: StepInputs, capacity: Capacity, take: TakeStep) -> StepStatus | None:
        """None if the caller has to take this step itself, and then nothing has changed."""
        if not self._is_on:
            return None
        changed = state.shard.params, state.shard.moments, state.shard.stats
        buffers = tuple((x.data_ptr(), x.shape, x.dtype) for x in (*changed, state.shard.ids))
        if (model := (buffers, state.counters.gaussians, capacity, inputs.fixed_settings)) != self._model:
            self._forget()
            self._model = model
        kind = inputs.layout
        if kind not in self._firsts:
            self._firsts[kind] = inputs
            if len(self._firsts) > _MOST_KINDS:
                self._turn_off()
            self._make_room_for_a_step()
            return None
        if not self._is_verified and self._overflowed:  # a wait, but the comparison would be slow and show nothing
            return None
        if kind not in self._recordings and not self._record(kind, take):
            return None
        if not self._is_verified:
            return self._verify(kind, inputs, [*changed, self._overflowed], take)
        return self._run(kind, inputs)

    def make_room(self) -> None:
        """For the work between steps. Without memory to spare, recordings give theirs back."""
        if self._recorder and self._recorder.is_memory_short():
            self._forget()

    def _make_room_for_a_step(self) -> None:
        if self._recorder and self._recorder.is_memory_short():
            self._recordings, self._recorder = {}, None

    def _forget(self) -> None:
        self._firsts, self._recordings, self._recorder = {}, {}, None

    def _turn_off(self, cause: str | None = None) -> None:
        self._forget()
        self._is_on = False
        if cause:
            self._warn(f"{cause}\nCarrying on without CUDA graphs, which is slower and gives the same result.")

    def _record(self, kind: Hashable, take: TakeStep) -> bool:
        """It records an earlier step, so that a value that was read on the host makes the first replay differ."""
        self._recorder = self._recorder or self._engine.recorder()
        assert self._recorder is not None
        try:
            own = self._firsts[kind].cloned()
            self._recordings[kind] = _Recording(own, self._recorder.capture(lambda: take(own).packed))
        except Exception as error:  # whatever it was, the same step has just run without a recording
            self._turn_off(f"the step could not be captured as a CUDA graph: {first_cause(error)}")
        return self._is_on

    def _run(self, kind: Hashable, inputs: StepInputs) -> StepStatus:
        recording = self._recordings[kind]
        recording.inputs.fill_from(inputs)
        return StepStatus(recording.replay().clone())

    def _verify(self, kind: Hashable, inputs: StepInputs, changed: list[Tensor], take: TakeStep) -> StepStatus | None:
        """Takes the step both ways from one state, and keeps the result of the way that was not recorded."""
        assert self._recorder is not None
        place = torch.device("cpu") if self._recorder.is_memory_short() else self._engine.device
        before = [tensor.to(place, copy=True) for tensor in changed]
        try:
            replayed = _digest(self._run(kind, inputs), changed)
        except RuntimeError as error:
            self._turn_off(f"the step's CUDA graph did not run: {first_cause(error)}")
            return None
        finally:
            for tensor, saved in zip(changed, before, strict=True):
                tensor.copy_(saved)
        del before, saved
        self._make_room_for_a_step()
        status = take(inputs)
        if not torch.equal(replayed, _digest(status, changed)):
            self._turn_off("the step's CUDA graph gave another result than the step itself.")
        self._is_verified = bool(status.is_usable)  # a step that changed nothing shows little
        return status


def _digest(status: StepStatus, changed: list[Tensor]) -> Tensor:
    """The bits of the status, and the sum of those of each column. Every column is of pairs of floats."""
    sums = [tensor.flatten(1).view(torch.int64).sum(0) for tensor in changed if tensor.is_floating_point()]
    return torch.cat([status.packed.nan_to_num().view(torch.int32).long(), *sums])
