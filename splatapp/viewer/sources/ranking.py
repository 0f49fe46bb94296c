"""Scores every photo against the newest model, one at a time, between the viewer's other work."""

import time
from collections import deque
from contextlib import suppress

from splatapp.core.errors import InputError
from splatapp.core.model import Viewpoint
from splatapp.viewer.sources.source import Snapshot, Source

_SHOW_EVERY_SECONDS = 5.0  # A list that was reordered after every score could not be clicked.


class PhotoRanking:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._snapshot: Snapshot | None = None
        self._waiting: deque[Viewpoint] = deque()
        self._found: dict[str, float] = {}
        self._shown_at, self._generation = 0.0, source.generation
        self.scores: dict[str, float] = {}  # PSNR by name
        self.note = ""  # a line for the panel on how the scoring is going

    def advance(self) -> bool:
        """Scores the next photo, if one is waiting. Returns whether it did."""
        source, newest = self._source, self._source.newest
        if self._generation != source.generation:
            self._generation, self._snapshot, self.scores, self.note = source.generation, None, {}, ""
            self._waiting.clear()
        if newest is None or not newest.model.views:
            return False
        if not source.photos.open():
            if self._snapshot is not newest:
                self._snapshot, self.scores = newest, source.photos.recorded_scores()
                self.note = f"No photos. {source.photos.problem}"
            return False
        # While this process trains, the photos are scored only once, so that training keeps the cores.
        training = source.status is not None and source.status.pausable and not source.status.paused
        if not self._waiting and self._snapshot is not newest and not (training and self._snapshot):
            self._snapshot, self._found, self._shown_at = newest, {}, time.monotonic()
            self._waiting.extend(sorted(newest.model.views, key=lambda view: not view.held_out))
        if not (self._waiting and self._snapshot):
            return False
        view = self._waiting.popleft()
        with suppress(InputError):  # A damaged photo is reported when the user chooses it.
            if pair := source.photos.pair(self._snapshot.renderer, view):
                self._found[view.name], _ = pair.scores(self._snapshot.engine)
        if not self._waiting or time.monotonic() - self._shown_at > _SHOW_EVERY_SECONDS:
            self.scores, self._shown_at = self.scores | self._found, time.monotonic()
        total, step = len(self._snapshot.model.views), self._snapshot.step
        when = f", at step {step:,}" if step else ""
        self.note = f"Scoring {total - len(self._waiting)} of {total}…" if self._waiting else f"Worst first{when}"
        return True
