"""The edits that the viewer is working on: their undo history, and their saving."""

import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from splatapp.core.errors import InputError, SplatError
from splatapp.core.progress import Warn
from splatapp.runs.edits import Edits, EditsFile

Saving = Literal["automatic", "on request", "never"]
_UNDO_STEPS, _GESTURE_REST_SECONDS = 200, 0.3


class EditStore:
    def __init__(self, file: EditsFile | None, saving: Saving, warn: Warn) -> None:
        self.file, self.saving, self._warn = file, saving, warn
        self.edits = self._stored = Edits()
        self.revision, self.problem = 0, ""  # `problem` says why the file could not be read or written.
        self.undone: list[Edits] = []
        self.earlier: deque[Edits] = deque(maxlen=_UNDO_STEPS)
        self.done: deque[str] = deque(maxlen=_UNDO_STEPS)  # the names of the last calls
        self.reloads = 0  # how often another program's file has replaced what was on screen
        self._gesture: str | None = None
        self._due: float | None = None
        self._seen: tuple[int, int] | None = None
        self._damaged = False
        self._follow_file()
        self.earlier.clear()

    @property
    def unsaved(self) -> bool:
        return self.edits != self._stored

    def change(self, changes: Mapping[str, object], gesture: str | None = None) -> None:
        self._follow_file()
        if (edits := Edits.model_validate(dict(self.edits) | dict(changes) | {"file_digest": None})) != self.edits:
            if gesture is None or gesture != self._gesture:
                self.earlier.append(self.edits)
            self.undone.clear()
            self._take(edits, gesture)

    def undo(self) -> None:
        if self.earlier:
            self.undone.append(self.edits)
            self._take(self.earlier.pop())

    def redo(self) -> None:
        if self.undone:
            self.earlier.append(self.edits)
            self._take(self.undone.pop())

    def refresh(self, *, leaving: bool = False) -> None:
        """Takes up what another program has written, and saves a gesture that has come to rest."""
        self._follow_file()
        if self._due is not None and (leaving or time.monotonic() >= self._due):
            self._due = None
            with suppress(InputError):  # `problem` tells the user.
                self.save()

    def save(self) -> None:
        if self.file is None or self.saving == "never":
            raise InputError("This viewer may not save edits. Start it with --allow-edits, and without --no-edits.")
        self._follow_file()
        if self._damaged:  # It may hold work that the user can still rescue.
            raise InputError(self.problem)
        try:
            self.file.write(self.edits)
        except (OSError, SplatError) as error:
            self._report(f"The edits could not be saved: {error}")
            raise InputError(self.problem) from None
        self._stored, self._seen, self.problem = self.edits, self._stamp(), ""

    def _take(self, edits: Edits, gesture: str | None = None) -> None:
        self.edits, self._gesture, self.revision = edits, gesture, self.revision + 1
        if self.saving == "automatic":
            self._due = time.monotonic() + (_GESTURE_REST_SECONDS if gesture else 0)
            self.refresh()

    def _follow_file(self) -> None:
        if self.file is None or (stamp := self._stamp()) == self._seen:
            return
        was_damaged, self._seen, self._damaged = self._damaged, stamp, False
        try:
            self._stored, self.problem = self.file.read().model_copy(update={"file_digest": None}), ""
        except InputError as error:
            self._damaged = True
            self._report(str(error))
            return
        if was_damaged and stamp is None and self.unsaved:  # The user has made way for what is on screen.
            self._take(self.edits)
        elif self.unsaved:
            self.earlier.append(self.edits)
            self.reloads += 1
            self.edits, self._gesture, self._due, self.revision = self._stored, None, None, self.revision + 1

    def _stamp(self) -> tuple[int, int] | None:
        with suppress(OSError):
            if self.file:
                status = self.file.path.stat()
                return status.st_mtime_ns, status.st_size
        return None

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            self._warn(problem)
        self.problem = problem
