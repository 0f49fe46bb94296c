"""The hook that saves checkpoints while training goes on."""

import math
import time

from splatapp.config.options import Config
from splatapp.train.control.limits import Limit
from splatapp.train.events import Listener, Note
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.results.writer import RunWriter
from splatapp.train.state import TrainState

_SHORTEST_QUARTER_SECONDS = 30.0
_RETRY_SECONDS = 30.0


class SaveCheckpoint(Hook):
    """It is due every `save_every` steps, on request, and when the last checkpoint is too old."""

    runs_while_paused = True

    def __init__(self, writer: RunWriter, config: Config, limit: Limit, listen: Listener) -> None:
        self._writer, self._every, self._limit, self._listen = writer, config.save_every, limit, listen
        # A time limit gets a checkpoint each quarter too, unless there is so little to lose that it is not worth one.
        quarter = max(_SHORTEST_QUARTER_SECONDS, (config.time_limit or math.inf) / 4)
        self._interval = min(60 * config.save_minutes, quarter)
        self._deadline = time.monotonic() + self._interval

    def is_overdue(self) -> bool:
        """Clocks differ between ranks, so rank 0's verdict travels as a flag."""
        return self._writer.group.rank == 0 and time.monotonic() >= self._deadline

    def is_due(self, span: StepSpan) -> bool:
        scheduled = bool(self._every and span.step % self._every == 0) and not span.paused
        return span.goes_on and (scheduled or span.flags.save or span.flags.checkpoint_overdue)

    def run(self, state: TrainState, span: StepSpan) -> None:
        began = time.monotonic()
        failure = self._writer.save_checkpoint(state, requested=span.flags.save)
        self._limit.note_checkpoint(time.monotonic() - began, state.counters.gaussians)
        self._deadline = time.monotonic() + min(self._interval, _RETRY_SECONDS if failure else math.inf)
        if failure:
            text = f"{self._writer.folder.checkpoints}: {failure}. Training goes on, and will try again."
            self._listen(Note(text, warning=True))
