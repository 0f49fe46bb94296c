"""Hooks that pass on each step's result."""

import math
from dataclasses import dataclass

from splatapp.core.errors import SplatError
from splatapp.train.control.limits import Limit
from splatapp.train.events import Listener, Note, Stepped
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.results.curves import CurveLog
from splatapp.train.state import TrainState

_MOST_SKIPS_IN_A_ROW = 100


class _OnResults(Hook):
    needs_flush = False

    def is_due(self, span: StepSpan) -> bool:
        return bool(span.results)


@dataclass
class TrackLoss(_OnResults):
    """Adds losses to the curves, warns of the first step that is not finite, and ends a run that has diverged."""

    curves: CurveLog
    listen: Listener
    warned: bool = False
    skips_in_a_row: int = 0

    def begin(self, state: TrainState) -> None:
        self.warned = state.counters.skipped_steps > 0

    def run(self, state: TrainState, span: StepSpan) -> None:
        for result in span.results:
            if math.isfinite(result.loss):
                self.curves.add_loss(result.loss)
                self.skips_in_a_row = 0
                continue
            self.skips_in_a_row += 1
            if not self.warned:
                self.warned = True
                self.listen(Note(f"step {result.step} was not finite, and was skipped.", warning=True))
            if self.skips_in_a_row >= _MOST_SKIPS_IN_A_ROW:
                raise SplatError(
                    f"{self.skips_in_a_row} steps in a row were not finite, so training has diverged. "
                    "Lower the learning rates or loss weights that you changed."
                )


@dataclass
class ReportSteps(_OnResults):
    limit: Limit
    listen: Listener

    def run(self, state: TrainState, span: StepSpan) -> None:
        for result in span.results:
            progress = self.limit.progress(result.step, span.before, span.results)
            self.listen(Stepped(result.step, progress, result.loss, state.counters.gaussians))
