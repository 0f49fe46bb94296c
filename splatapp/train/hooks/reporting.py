"""Hooks that pass on each step's result."""

import math
from dataclasses import dataclass

from splatapp.config.options import Config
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
    """Adds losses to the curves, warns of the first step that is not finite, and ends a run that cannot train."""

    curves: CurveLog
    config: Config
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
                break
        gave_up = self.skips_in_a_row >= _MOST_SKIPS_IN_A_ROW
        if (gave_up or span.is_last) and state.counters.skipped_steps == span.results[-1].step:
            raise SplatError(_nothing_trained(state.counters.skipped_steps, self.config))
        if gave_up:
            raise SplatError(
                f"{self.skips_in_a_row} steps in a row were not finite, so training has diverged. "
                "Lower the learning rates or loss weights that you changed."
            )


def _nothing_trained(steps: int, config: Config) -> str:
    """No step has changed the model, so the learning rates cannot be the cause."""
    weights = [name for name in Config.model_fields if name.endswith("_weight")]
    changed = [
        name for name in (*weights, "loss", "init") if getattr(config, name) != Config.model_fields[name].default
    ]
    suspects = ", ".join(f"{name}={getattr(config, name)}" for name in changed) or "the capture's poses"
    return (
        f"nothing was trained: the loss or its gradient was not finite in every step ({steps:,} of {steps:,}), "
        f"so no model is written.\nCheck {suspects}. To train with other options, give another --out, or --overwrite."
    )


@dataclass
class ReportSteps(_OnResults):
    limit: Limit
    listen: Listener

    def run(self, state: TrainState, span: StepSpan) -> None:
        for result in span.results:
            progress = self.limit.progress(result.step, span.before, span.results)
            self.listen(Stepped(result.step, progress, result.loss, state.counters.gaussians))
