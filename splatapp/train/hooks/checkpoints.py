"""The hooks that save checkpoints while training goes on."""

import math
import time
from dataclasses import dataclass

from splatapp.config.options import Config
from splatapp.train.control.limits import Limit
from splatapp.train.events import Listener, Note
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.results.writer import RunWriter
from splatapp.train.state import TrainState

_SHORTEST_QUARTER_SECONDS = 30.0
_RETRY_SECONDS = 30.0


class SaveCheckpoint(Hook):
    """It is due every `save_every` steps, or else each quarter; on request; and when the last checkpoint is too old."""

    runs_while_paused = True

    def __init__(self, writer: RunWriter, config: Config, limit: Limit, listen: Listener) -> None:
        self._writer, self._every, self._limit, self._listen = writer, config.save_every, limit, listen
        # A time limit gets a checkpoint each quarter too, unless there is so little to lose that it is not worth one.
        quarter = max(_SHORTEST_QUARTER_SECONDS, (config.time_limit or math.inf) / 4)
        self._interval = min(60 * config.save_minutes, quarter)
        self._by_quarters = not (config.save_every or config.time_limit)
        self._saved_at = time.monotonic()
        self._deadline = self._saved_at + self._interval
        self._gaussians = 1  # in the checkpoint last begun

    def is_overdue(self) -> bool:
        """Clocks differ between ranks, so rank 0's verdict travels as a flag."""
        return self._writer.group.rank == 0 and time.monotonic() >= self._deadline

    def is_due(self, span: StepSpan) -> bool:
        return span.goes_on and (self._is_required(span) or (self._by_quarters and span.crosses(1 / 4)))

    def _is_required(self, span: StepSpan) -> bool:
        scheduled = bool(self._every and span.step % self._every == 0) and not span.paused
        return scheduled or span.flags.save or span.flags.checkpoint_overdue

    def run(self, state: TrainState, span: StepSpan) -> None:
        counters, began = state.counters, time.monotonic()
        is_recent = began - self._saved_at < _SHORTEST_QUARTER_SECONDS
        if not self._is_required(span) and self._writer.group.broadcast(lambda: is_recent):
            return
        # If every step was skipped there is nothing to lose, and a resumed run should take those steps again.
        if span.flags.save or counters.skipped_steps < counters.step:
            self.collect(wait=True)
            self._gaussians = counters.gaussians
            self._writer.begin_checkpoint(state, requested=span.flags.save)
        self._limit.note_stall(time.monotonic() - began)
        self._saved_at = time.monotonic()
        self._deadline = self._saved_at + self._interval

    def collect(self, *, wait: bool) -> None:
        """Report the checkpoint last begun, if its writing has ended. Only rank 0 has anything to do."""
        if (written := self._writer.collect_checkpoint(wait=wait)) is None:
            return
        self._limit.note_checkpoint(written.seconds, self._gaussians)
        if written.failure:
            self._deadline = min(self._deadline, time.monotonic() + _RETRY_SECONDS)
            text = f"{self._writer.folder.checkpoints}: {written.failure}. Training goes on, and will try again."
            self._listen(Note(text, warning=True))


@dataclass
class ReportCheckpoint(Hook):
    """Looks after every step for a checkpoint that has been written in the background, or has failed."""

    checkpoints: SaveCheckpoint
    needs_flush = False
    runs_while_paused = True

    def is_due(self, span: StepSpan) -> bool:
        return True

    def run(self, state: TrainState, span: StepSpan) -> None:
        self.checkpoints.collect(wait=False)
