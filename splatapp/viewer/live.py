"""The viewer of `splat train --viewer`. It draws copies of the model, on the CPU, and never calls a collective."""

import time
from pathlib import Path
from typing import Self

from splatapp.core.control import ControlFlags
from splatapp.core.progress import Warn
from splatapp.formats.curves import read_curves
from splatapp.render.cpu.engine import CpuEngine
from splatapp.runs.folder import RunFolder
from splatapp.train.events import (
    PREVIEW_GAUSSIANS,
    Began,
    Event,
    Finished,
    Paused,
    Planned,
    Previewed,
    Recorded,
    Stepped,
    Stopped,
)
from splatapp.viewer.app import Editing, Viewer
from splatapp.viewer.sources.photos import RunPhotos
from splatapp.viewer.sources.source import Snapshot, Source, TrainingStatus

_REST = 10  # The wait between previews is this many times what the last one cost to gather and to show.
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 1.0, 20.0
_POLL_SECONDS = 1.0


class LiveSource(Source):
    """A run that is training in this process.

    `on_event` runs on the training thread, so it only stores what it is given. `refresh` does the work.
    """

    def __init__(self, run: Path, flags: ControlFlags, warn: Warn) -> None:
        super().__init__(run, RunFolder(run), CpuEngine(), warn)
        self._flags = flags
        self._step = self._gaussians = 0
        self._progress: float | None = None
        self._state = "Preparing"
        self._preview: tuple[Previewed, int, float] | None = None  # with the model's full count, and seconds to gather
        self._last_event_at = self._listed_at = self._shown_at = -_MOST_REST_SECONDS
        self._gather_seconds = self._thread_time_at_preview = 0.0
        self._asked = self._stale_curve = self._ended = False

    def on_event(self, event: Event) -> None:
        now = time.monotonic()
        match event:
            case Stepped():
                self._step, self._progress, self._gaussians = event.step, event.progress, event.gaussians
            case Previewed():
                cost = 0.0 if self._state == "Paused" else now - self._last_event_at
                self._preview = event, self._gaussians, cost
            case Recorded():
                self._stale_curve = True
            case Planned():
                self.photos = RunPhotos(event.plan.config, run=self.run)
            case Began():
                self._step, self._state, self._stale_curve = event.step, "Training", True
            case Paused():
                self._state = "Paused" if event.paused else "Training"
            case Stopped():
                self._state = "Stopped"
            case Finished():
                self._state, self._progress = "Finished", 1.0
        self._last_event_at = now

    def set_paused(self, paused: bool) -> None:
        self._flags.pause = paused

    def refresh(self) -> None:
        assert self.run is not None
        state, paused, now = self._state, self._flags.pause, time.monotonic()
        running = state in ("Training", "Paused")
        self.status = TrainingStatus(state, self._step, self._progress, running, paused)
        if state == "Preparing":  # The folder may still hold a run that is about to be overwritten.
            return
        if self._stale_curve:
            self._stale_curve, self.curve = False, read_curves(self.run.curves)
        if running:
            self._take_preview(now)
            self._ask_for_preview(now, state == "Paused")
        # The final model is loaded only if it is small. A large one might not fit on this rank, and would delay exit.
        elif not self._ended and self._gaussians <= PREVIEW_GAUSSIANS and (steps := self.stored_steps()):
            self._ended = True
            self.newest = self.load(*steps.popitem())
        if now - self._listed_at > _POLL_SECONDS or not running:
            self._listed_at = now
            self.list_earlier()

    def _take_preview(self, now: float) -> None:
        if self._asked and self._preview:
            (preview, whole, self._gather_seconds), self._preview = self._preview, None
            caveat = "part of the model, while it trains" if len(preview.model.gaussians) < whole else ""
            self.newest = Snapshot(preview.model, self.engine, preview.step, caveat)
            self._asked, self._shown_at, self._thread_time_at_preview = False, now, time.thread_time()

    def _ask_for_preview(self, now: float, paused: bool) -> None:
        if self._asked or (self.newest and self.newest.step == self._step):
            return
        cost = self._gather_seconds + time.thread_time() - self._thread_time_at_preview
        rest = min(max(_REST * cost, _LEAST_REST_SECONDS), _MOST_REST_SECONDS)
        if paused or self.newest is None or now - self._shown_at >= rest:
            self._asked = self._flags.preview = True


class LiveViewer:
    """A `Listener` that shows a run as it trains."""

    def __init__(
        self, run: Path, flags: ControlFlags, host: str, port: int, warn: Warn, *, allow_edits: bool = False
    ) -> None:
        self.source = LiveSource(run, flags, warn)
        self.viewer = Viewer(self.source, host, port, warn, Editing(allow_network=allow_edits))
        self.url = self.viewer.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.viewer.close()

    def __call__(self, event: Event) -> None:
        self.source.on_event(event)
