"""A run, a checkpoint or a splat file on disk as a source. A run is followed as it trains."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.formats.curves import read_curves
from splatapp.render.engine import Engine
from splatapp.runs.load import run_of, with_views
from splatapp.runs.manifest import Manifest
from splatapp.viewer.sources.album import Album
from splatapp.viewer.sources.source import Moment, Source, Standing

_LOOK_EVERY_SECONDS = 1.0

_Version = tuple[Path, int]  # a path, and its time of change


def _version(path: Path) -> _Version | None:
    with suppress(OSError):  # training removes old ones
        return path, path.stat().st_mtime_ns
    return None


def _identity(manifest: Manifest) -> tuple[object, ...]:
    return manifest.options, manifest.capture_fingerprint


class StoredSource(Source):
    def __init__(self, path: Path, capture: Path | None, engine: Engine, warn: Warn) -> None:
        run, whole = run_of(path), path.resolve()
        title = whole.name if run is None else run.path.name
        super().__init__(title, run, engine, warn)
        self._capture, self._following = capture, run is not None and run.path == whole
        self._manifest: Manifest | None = None  # of a checkpoint
        self._shown: _Version | None = None
        self._damaged: set[_Version] = set()
        self._begun = run and _version(run.config)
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
            self._notice_replacement()
            for problem in self._load_newest():
                self.warn(problem)
        self.list_earlier()
        self.curve = read_curves(self.run.curves)
        step = max((self.newest and self.newest.step) or 0, self.curve[-1].step if self.curve else 0)
        self.standing = None if self.run.metrics_if_intact() else Standing("Unfinished", step)

    def _open_run(self, path: Path) -> None:
        problems = self._load_newest()
        if self.newest is None and problems:
            raise InputError(f"{problems[0]}\nNothing else in this run can be shown. Restore it from a copy.")
        for problem in problems:
            self.warn(f"{problem} Showing what else the run holds.")
        if self.newest is None:
            self.warn(f"{path}: this run has saved nothing yet. The viewer shows it as soon as it does.")

    def _notice_replacement(self) -> None:
        """Training over a run writes its config anew. Its cameras, photos and scores may then all be others."""
        assert self.run is not None
        if (begun := _version(self.run.config)) not in (None, self._begun):
            self._begun, self._manifest, self._shown, self.newest = begun, None, None, None
            self.album, self.replacements = Album(), self.replacements + 1

    def _best_first(self) -> list[tuple[int | None, Path]]:
        """By step. The run's splats yield only to its last checkpoint, which also has the degrees."""
        assert self.run is not None
        found: list[tuple[int | None, Path]] = list(reversed(self.stored_steps().items()))
        metrics = self.run.metrics_if_intact()
        last = metrics.steps if metrics else None
        has_checkpoint = bool(found) and found[0][1].is_dir() and last in (None, found[0][0])
        found.insert(int(has_checkpoint), (last, self.run.splats))
        return found

    def _load_newest(self) -> list[str]:
        """Returns what is wrong with those that are newer still. A damaged file is tried once."""
        problems = []
        for step, path in self._best_first():
            if (version := _version(path)) is None or version in self._damaged:
                continue
            try:
                if version != self._shown:
                    self._show(self.load(step, path))
                    self._shown = version
                break
            except InputError as error:
                self._damaged.add(version)
                problems += [str(error)] if path.exists() else []
        return problems

    def _show(self, moment: Moment) -> None:
        """A snapshot or a splat file borrows the cameras of its run."""
        if manifest := moment.manifest or self._manifest or self._newest_manifest():
            if self._manifest is None or _identity(manifest) != _identity(self._manifest):
                self.album = self._album_of(manifest)
            self._manifest = manifest
            if not moment.model.views:
                moment = replace(moment, model=with_views(moment.model, manifest.views))
        self.newest = moment

    def _newest_manifest(self) -> Manifest | None:
        with suppress(InputError):
            if checkpoint := self.run and self.run.newest_checkpoint(lambda _: None):
                return checkpoint.manifest
        return None

    def _album_of(self, manifest: Manifest) -> Album:
        try:
            config = Config.model_validate(manifest.options)  # which names plugins, and loads none
        except ValidationError:
            return Album(absence="This version cannot read the run's options, so there are no photos.")
        config = config.model_copy(update={"capture": self._capture or config.capture})
        return Album(config, manifest.capture_fingerprint, self.run)

    def _check_capture(self, path: Path) -> None:
        if self._manifest is None and self.run is None:
            raise InputError(f"{path}: a splat file has no cameras to go with --capture. Give its run instead.")
        if self._manifest and not self.album.open():
            raise InputError(self.album.problem)
