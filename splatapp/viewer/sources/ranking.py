"""Scores every photo against the newest model, one at a time, between the viewer's other work."""

import time
from collections import deque
from contextlib import suppress

from splatapp.core.errors import InputError
from splatapp.core.model import Viewpoint
from splatapp.viewer.sources.source import Moment, Source

_SHOW_EVERY_SECONDS = 5.0  # a list that is reordered at each score cannot be clicked


class Ranking:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._moment: Moment | None = None
        self._waiting: deque[Viewpoint] = deque()
        self._found: dict[str, float] = {}
        self._shown_at, self._replacements = 0.0, source.replacements
        self.scores: dict[str, float] = {}  # PSNR by name; replaced, never changed
        self.note = ""

    def advance(self) -> bool:
        """Returns whether there is more to do."""
        source, newest = self._source, self._source.newest
        if self._replacements != source.replacements:
            self._replacements, self._moment, self.scores, self.note = source.replacements, None, {}, ""
            self._waiting.clear()
        if newest is None or not newest.model.views:
            return False
        if not source.album.open():
            if self._moment is not newest:
                self._moment, self.scores = newest, source.album.recorded_scores()
                self.note = f"No photos. {source.album.problem}"
            return False
        # While this process trains, the model changes all the time, and its cores have better things to do.
        training = source.standing is not None and source.standing.pausable and not source.standing.paused
        if not self._waiting and self._moment is not newest and not (training and self._moment):
            self._moment, self._found, self._shown_at = newest, {}, time.monotonic()
            self._waiting.extend(sorted(newest.model.views, key=lambda view: not view.held_out))
        if not (self._waiting and self._moment):
            return False
        view = self._waiting.popleft()
        with suppress(InputError):  # a damaged photo is reported when it is chosen
            if (psnr := source.album.compare(self._moment.renderer, view).psnr) is not None:
                self._found[view.name] = psnr
        if not self._waiting or time.monotonic() - self._shown_at > _SHOW_EVERY_SECONDS:
            self.scores, self._shown_at = self.scores | self._found, time.monotonic()
        total, when = len(self._moment.model.views), f", at step {self._moment.step:,}" if self._moment.step else ""
        self.note = f"Scoring {total - len(self._waiting)} of {total}…" if self._waiting else f"Worst first{when}"
        return True
