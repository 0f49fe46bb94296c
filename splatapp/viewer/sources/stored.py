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
from splatapp.runs.edits import EditsFile
from splatapp.runs.load import run_of, with_views
from splatapp.runs.manifest import Manifest
from splatapp.viewer.sources.photos import RunPhotos
from splatapp.viewer.sources.source import Snapshot, Source, TrainingStatus

_POLL_SECONDS = 1.0

_Version = tuple[Path, int]  # a path and its modification time


def _version(path: Path) -> _Version | None:
    with suppress(OSError):  # Training deletes old checkpoints and snapshots.
        return path, path.stat().st_mtime_ns
    return None


def _photos_key(manifest: Manifest) -> tuple[object, ...]:
    """What decides which photos a run has, and how they are loaded."""
    return manifest.options, manifest.capture_fingerprint


class StoredSource(Source):
    def __init__(self, path: Path, capture: Path | None, engine: Engine, warn: Warn) -> None:
        run, resolved = run_of(path), path.resolve()
        super().__init__(path, run, engine, warn)
        self.edits_file = EditsFile.of(path)
        self._capture, self._following = capture, run is not None and run.path == resolved
        self._manifest: Manifest | None = None  # from the last checkpoint that was read
        self._shown: _Version | None = None
        self._damaged: set[_Version] = set()
        self._config_version = run and _version(run.config)
        self._polled_at = 0.0
        if not self._following:
            steps = {stored: step for step, stored in self.stored_steps().items()}
            self._show(self.load(steps.get(resolved), path))
        else:
            self._open_run(path)
        if capture:
            self._check_capture(path)

    def refresh(self) -> None:
        if self.run is None or time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        if self._following:
            self._notice_overwrite()
            for problem in self._load_newest():
                self.warn(problem)
        self.list_earlier()
        self.curve = read_curves(self.run.curves)
        step = max((self.newest and self.newest.step) or 0, self.curve[-1].step if self.curve else 0)
        self.status = None if self.run.metrics_if_intact() else TrainingStatus("Unfinished", step)

    def _open_run(self, path: Path) -> None:
        problems = self._load_newest()
        if self.newest is None and problems:
            raise InputError(f"{problems[0]}\nNothing else in this run can be shown. Restore it from a copy.")
        for problem in problems:
            self.warn(f"{problem} Showing what else the run holds.")
        if self.newest is None:
            self.warn(f"{path}: this run has saved nothing yet. The viewer shows it as soon as it does.")

    def _notice_overwrite(self) -> None:
        """Forgets the run if its config.yaml was rewritten, since its cameras, photos and scores may all differ."""
        assert self.run is not None
        if (version := _version(self.run.config)) not in (None, self._config_version):
            self._config_version, self._manifest, self._shown, self.newest = version, None, None, None
            self.photos, self.generation = RunPhotos(), self.generation + 1

    def _candidates(self) -> list[tuple[int | None, Path]]:
        """The steps and paths to try, newest first. The last checkpoint precedes splats.ply: it has view degrees."""
        assert self.run is not None
        found: list[tuple[int | None, Path]] = list(reversed(self.stored_steps().items()))
        metrics = self.run.metrics_if_intact()
        last = metrics.steps if metrics else None
        has_checkpoint = bool(found) and found[0][1].is_dir() and last in (None, found[0][0])
        found.insert(int(has_checkpoint), (last, self.run.splats))
        return found

    def _load_newest(self) -> list[str]:
        """Shows the newest model that loads, and returns the errors of newer ones. A damaged file is tried once."""
        problems = []
        for step, path in self._candidates():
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

    def _show(self, snapshot: Snapshot) -> None:
        """Makes `snapshot` the newest. If it has no cameras, it gets those of its run's checkpoint."""
        if manifest := snapshot.manifest or self._manifest or self._newest_manifest():
            if self._manifest is None or _photos_key(manifest) != _photos_key(self._manifest):
                self.photos = self._photos_of(manifest)
            self._manifest = manifest
            if not snapshot.model.views:
                snapshot = replace(snapshot, model=with_views(snapshot.model, manifest.refined_views()))
        self.newest = snapshot

    def _newest_manifest(self) -> Manifest | None:
        with suppress(InputError):
            if checkpoint := self.run and self.run.newest_checkpoint(lambda _: None):
                return checkpoint.manifest
        return None

    def _photos_of(self, manifest: Manifest) -> RunPhotos:
        try:
            config = Config.model_validate(manifest.options)  # This imports none of the plugins that it names.
        except ValidationError:
            return RunPhotos(problem="This version cannot read the run's options, so there are no photos.")
        config = config.model_copy(update={"capture": self._capture or config.capture})
        return RunPhotos(config, manifest.capture_fingerprint, self.run)

    def _check_capture(self, path: Path) -> None:
        if self._manifest is None and self.run is None:
            raise InputError(f"{path}: a splat file has no cameras to go with --capture. Give its run instead.")
        if self._manifest and not self.photos.open():
            raise InputError(self.photos.problem)
