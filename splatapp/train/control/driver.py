"""Everything that the loop needs around a step: control flags, progress, late results and pausing."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from splatapp.core.control import ControlFlags
from splatapp.parallel.group import Group
from splatapp.train.control.clock import RunClock
from splatapp.train.control.faults import StepOutOfMemoryError
from splatapp.train.control.flags import any_flags, take_flags
from splatapp.train.control.limits import Limit
from splatapp.train.events import Listener, Paused
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.state import TrainState
from splatapp.train.step.batch import Batch
from splatapp.train.step.runner import StepRunner
from splatapp.train.step.schedule import StepSettings
from splatapp.train.step.status import StepResult

_PAUSED_POLL_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Driver:
    runner: StepRunner
    limit: Limit
    hooks: Sequence[Hook]
    control: ControlFlags
    checkpoint_is_overdue: Callable[[], bool]
    group: Group
    clock: RunClock
    listen: Listener

    def step(self, state: TrainState, batch: Batch, settings: StepSettings) -> StepSpan:
        """Take one step and advance the progress. It waits for a GPU only if something is about to need the model."""
        counters, flags = state.counters, take_flags(self.control, self.checkpoint_is_overdue())
        results = self.runner.run(state, batch, settings, flags, self.limit.next_share(counters.gaussians))
        span = self._span(batch, results)
        if self._needs_the_model(span):
            span = self._span(batch, results + self.runner.flush(state))
            if span.is_last or any(hook.needs_flush and hook.needs_room and hook.is_due(span) for hook in self.hooks):
                self.runner.make_room()
        if failed := [result.step for result in span.results if result.out_of_memory]:
            counters.step = failed[0] - 1  # no step since then has changed anything
            counters.progress = self.limit.progress(counters.step, batch.progress, [])
            raise StepOutOfMemoryError
        counters.progress = span.after
        return span

    def should_stop(self, state: TrainState, span: StepSpan) -> bool:
        """Whether the run was asked to stop before its end. If it was asked to pause, this first waits that out."""
        if span.goes_on and span.flags.pause:
            span = self._wait_out_pause(state, span)
        return span.flags.stop and not span.is_last

    def _span(self, batch: Batch, results: list[StepResult]) -> StepSpan:
        after = self.limit.progress(batch.step + 1, batch.progress, results)
        return StepSpan(batch.step + 1, batch.progress, after, results, any_flags(result.flags for result in results))

    def _needs_the_model(self, span: StepSpan) -> bool:
        """Work on the model waits for the device anyway, and must not begin while any rank is out of memory."""
        if span.is_last or any(span.flags) or any(result.out_of_memory for result in span.results):
            return True
        return any(hook.needs_flush and hook.is_due(span) for hook in self.hooks)

    def _wait_out_pause(self, state: TrainState, span: StepSpan) -> StepSpan:
        """The ranks go on exchanging flags, so that none times out, and so that a save or a preview is still served."""
        self.listen(Paused(span.step, True))
        with self.clock.paused():
            while span.flags.pause and not span.flags.stop:
                time.sleep(_PAUSED_POLL_SECONDS)
                flags = any_flags(self.group.all_gather_counts(take_flags(self.control)).tolist())
                span = StepSpan(span.step, span.after, span.after, [], flags, paused=True)
                for hook in self.hooks:
                    if hook.runs_while_paused and hook.is_due(span):
                        hook.run(state, span)
        self.listen(Paused(span.step, False))
        return span
