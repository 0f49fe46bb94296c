"""A run, a checkpoint or a splat file on disk as a source. A run is followed as it trains."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from splatapp.core.config import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.formats.curves import read_curves
from splatapp.render.engine import Engine
from splatapp.train.stored import placed, run_of
from splatapp.viewer.album import Album
from splatapp.viewer.source import Moment, Source, Standing

_LOOK_EVERY_SECONDS = 1.0


class StoredSource(Source):
    def __init__(self, path: Path, capture: Path | None, engine: Engine, warn: Warn) -> None:
        run, whole = run_of(path), path.resolve()
        title = whole.name if run is None else run.path.name
        super().__init__(title, run, engine, warn)
        self._capture, self._following = capture, run is not None and run.path == whole
        self._state: dict[str, Any] | None = None  # of a checkpoint
        self._intact: dict[tuple[Path, int], bool] = {}  # by path and time of change
        self._looked_at = 0.0
        if not self._following:
            steps = {stored: step for step, stored in self.stored_steps().items()}
            self._show(self.load(steps.get(whole), path))
        else:
            self._open_run(path)
        if capture:
            self._check_capture(path)

    def refresh(self) -> None:
        if self.run is None or time.monotonic() - self._looked_at < _LOOK_EVERY_SECONDS:
            return
        self._looked_at = time.monotonic()
        if self._following:
            for problem in self._load_newest():
                self.warn(problem)
        self.list_earlier()
        self.curve = read_curves(self.run.curves)
        step = max((self.newest and self.newest.step) or 0, self.curve[-1].step if self.curve else 0)
        self.standing = None if self.run.finished_metrics() else Standing("Unfinished", step)

    def _open_run(self, path: Path) -> None:
        assert self.run is not None
        problems, metrics = self._load_newest(), self.run.finished_metrics()
        steps = metrics and metrics.get("steps")
        if self.run.splats.is_file() and (self.newest is None or self.newest.caveat or self.newest.step != steps):
            self._show(self.load(steps if isinstance(steps, int) else None, self.run.splats))
        if self.newest is None and problems:
            raise InputError(f"{problems[0]}\nNothing else in this run can be shown. Restore it from a copy.")
        for problem in problems:
            self.warn(f"{problem} Showing what else the run holds.")
        if self.newest is None:
            self.warn(f"{path}: this run has saved nothing yet. The viewer shows it as soon as it does.")

    def _load_newest(self) -> list[str]:
        """Returns what is wrong with those that are newer still. Each file is tried once."""
        problems = []
        for step, path in reversed(self.stored_steps().items()):
            with suppress(OSError):  # training removes old ones
                version = path, path.stat().st_mtime_ns
                if version not in self._intact:
                    self._intact[version] = False
                    try:
                        self._show(self.load(step, path))
                        self._intact[version] = True
                    except InputError as error:
                        problems += [str(error)] if path.exists() else []
                if self._intact[version]:
                    break
        return problems

    def _show(self, moment: Moment) -> None:
        """A snapshot or a splat file borrows the cameras of its run."""
        if state := moment.state or self._state or self._newest_state():
            if self._state is None or any(state[key] != self._state[key] for key in ("config", "capture_fingerprint")):
                self.album = self._album_of(state)
            self._state = state
            if not moment.model.views:
                moment = replace(moment, model=placed(moment.model, state["views"]))
        self.newest = moment

    def _newest_state(self) -> dict[str, Any] | None:
        with suppress(InputError):
            if checkpoint := self.run and self.run.newest_checkpoint(lambda _: None):
                return checkpoint.state
        return None

    def _album_of(self, state: dict[str, Any]) -> Album:
        try:
            config = Config.model_validate(state["config"])  # which names plugins, and loads none
        except ValidationError:
            return Album(absence="This version cannot read the run's options, so there are no photos.")
        config = config.model_copy(update={"capture": self._capture or config.capture})
        return Album(config, state["capture_fingerprint"], self.run)

    def _check_capture(self, path: Path) -> None:
        if self._state is None and self.run is None:
            raise InputError(f"{path}: a splat file has no cameras to go with --capture. Give its run instead.")
        if self._state and not self.album.open():
            raise InputError(self.album.problem)
