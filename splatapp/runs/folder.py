"""The run folder: its files, its lock, and whether it may be written. In training, only rank 0 touches it."""

import filecmp
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from splatapp.config.files import Options, merge_options, read_options, to_yaml
from splatapp.config.options import Config
from splatapp.config.resume import with_later_options
from splatapp.core.errors import InputError, SplatError
from splatapp.formats.checkpoint import DamagedCheckpointError, list_checkpoints, remove_checkpoint
from splatapp.formats.curves import read_curves, write_curves
from splatapp.formats.snapshots import list_snapshots
from splatapp.runs.checkpoint import Checkpoint, read_checkpoint
from splatapp.runs.metrics import Metrics
from splatapp.runs.ownership import begins_with, is_stored_config, is_unedited_config, own_event_files, set_aside
from splatapp.system.atomic import PARTIAL_SUFFIX, atomic_path, write_atomically
from splatapp.system.shell import quoted

_LOCK = ".lock"
# How each of a run's files begins.
_SPLATS, _SNAPSHOT = rb"ply\n.*comment SplatRenderMode", rb'.{8}{"__metadata__":{"splatapp"'
_JSON, _REPORT = rb'.*"splatapp_version"', rb".*splatapp report</title>"
_CURVES = rb'{"step": \d+, "seconds": [^,]+, "gaussians"|[^\n]*\Z'  # or with a line that a crash cut short


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.splats = path / "splats.ply"
        self.metrics = path / "metrics.json"
        self.checkpoints = path / "checkpoints"
        self.snapshots = path / "snapshots"
        self.curves = path / "curves.jsonl"
        self.report = path / "report.html"
        self.tensorboard = path / "tensorboard"
        self.inputs = path / "inputs.json"
        self.plugins = path / "plugins"
        self.subject_masks = path / "subject-masks"
        self.edits = path / "edits.json"
        self._damaged: list[Path] = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock, not the file, so it goes with a killed trainer."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: this is a file. Give --out a folder.")
        lock = FileLock(self.path / _LOCK, timeout=0)
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"{self.path}: another trainer is using this run. Choose another --out.") from None
        except NotImplementedError:
            pass  # a cluster file system without locks should not forbid training
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}. Choose another --out.") from None
        try:
            yield
        finally:
            lock.release()
            if made and self.is_empty():
                with suppress(OSError):
                    shutil.rmtree(self.path)
                    for parent in made[1:]:
                        parent.rmdir()

    def is_empty(self) -> bool:
        return all(
            entry.name in (_LOCK, ".DS_Store") or entry.suffix == PARTIAL_SUFFIX for entry in self.path.iterdir()
        )

    def has_progress(self) -> bool:
        """Whether splatapp has saved a checkpoint or results here."""
        return bool(list_checkpoints(self.checkpoints)) or self.metrics_if_intact() is not None

    def is_run(self) -> bool:
        return is_stored_config(self.config) or self.has_progress()

    def foreign_files(self) -> list[Path]:
        """The files that a new run would replace, and that we cannot tell that we wrote."""
        metrics = self.metrics_if_intact()
        count = b".*element vertex %d\n" % metrics.gaussians if metrics else b""  # which an editor would change
        ours = {
            self.config: is_stored_config(self.config),
            self.splats: self.is_run() and begins_with(self.splats, _SPLATS + count),  # or else it is an export
            self.metrics: begins_with(self.metrics, _JSON),
            self.inputs: begins_with(self.inputs, _JSON),
            self.report: begins_with(self.report, _REPORT),
            self.curves: begins_with(self.curves, _CURVES),
        }
        ours |= {path: begins_with(path, _SNAPSHOT) for path in list_snapshots(self.snapshots).values()}
        ours |= {path: path.is_dir() for path in (self.checkpoints, self.snapshots, self.tensorboard)}
        return [path for path, is_ours in ours.items() if path.exists() and not is_ours]

    def kept_inits(self) -> list[Path]:
        """The copies of models that were refined in place."""
        pattern = r"init-(run|splats|step-\d+)-[0-9a-f]{8}\.ply"
        return [path for path in self.path.glob("init-*") if re.fullmatch(pattern, path.name)]

    def splats_are_init(self, init: Path | None = None) -> bool:
        """Whether splats.ply is still the model that a refinement in place began from."""
        copies = [init] if init else self.kept_inits()
        return self.splats.is_file() and any(filecmp.cmp(self.splats, copy, shallow=False) for copy in copies)

    def keep_edited_config(self) -> Path | None:
        """Before config.yaml is replaced: a copy of it, unless it is certain that the user has not changed it."""
        if not self.config.exists() or is_unedited_config(self.config, list_checkpoints(self.checkpoints)):
            return None
        return set_aside(self.config)

    def read_config(self) -> Config:
        if not self.config.is_file():
            raise InputError(
                f"{self.path}: no config.yaml here, so this is not a run. Start one: splat train CAPTURE --out RUN"
            )
        lacking = with_later_options({}) if is_stored_config(self.config) else {}
        return merge_options(Options(str(self.config), lacking), read_options(self.config))

    def write_config(self, config: Config) -> None:
        try:
            write_atomically(self.config, to_yaml(config).encode())
        except OSError as error:
            raise SplatError(f"{self.config}: {error.strerror}. Free some space or choose another --out.") from None

    def read_metrics(self) -> Metrics | None:
        """None unless the run is finished. The metrics are written last, so with them and the splats it is."""
        try:
            stored = json.loads(self.metrics.read_bytes())
        except (OSError, ValueError):
            return None
        if not (self.splats.is_file() and isinstance(stored, dict) and "capture_fingerprint" in stored):
            return None
        try:
            return Metrics.model_validate(stored)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(
                f"{self.metrics}: {key} is missing or damaged. "
                f"Delete the file, then: splat train --resume {quoted(self.path)}"
            ) from None

    def metrics_if_intact(self) -> Metrics | None:
        """`read_metrics`, for callers that can do without them."""
        with suppress(InputError):
            return self.read_metrics()
        return None

    def capture_fingerprint(self) -> str | None:
        """Of the capture that it was trained on, if it still says."""
        with suppress(InputError):
            if metrics := self.metrics_if_intact():
                return metrics.capture_fingerprint
            if checkpoint := self.newest_checkpoint(lambda _: None):
                return checkpoint.manifest.capture_fingerprint
        return None

    def write_metrics(self, metrics: Metrics) -> None:
        write_atomically(self.metrics, json.dumps(metrics.model_dump(), indent=2).encode() + b"\n")

    def newest_checkpoint(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest checkpoint that is intact. None only if the run has no checkpoint at all."""
        problems: dict[Path, DamagedCheckpointError] = {}
        for folder in list_checkpoints(self.checkpoints):
            try:
                checkpoint = read_checkpoint(folder)
            except DamagedCheckpointError as error:
                problems[folder] = error
                continue
            for problem in problems.values():
                warn(f"{problem} That checkpoint is damaged; using {folder.name} instead.")
            self._damaged = list(problems)
            return checkpoint
        if problems:
            afresh = "another --out" if self.foreign_files() else "--overwrite"
            raise InputError(
                f"{next(iter(problems.values()))} No checkpoint of this run is intact.\n"
                f"Restore one from a copy, or start again with {afresh}."
            )
        return None

    def trim_checkpoints(self, newest: Path, keep: int) -> None:
        """Once `newest` is safe, drop those found damaged and the oldest of the rest."""
        damaged, self._damaged = [folder for folder in self._damaged if folder != newest], []
        intact = [folder for folder in list_checkpoints(self.checkpoints) if folder not in damaged]
        for folder in damaged + intact[keep:]:
            with suppress(OSError):  # on Windows, while something is reading it
                remove_checkpoint(folder)

    def forget_after(self, step: int) -> None:
        """Remove the curve points and snapshots that are later than the checkpoint that a run goes on from."""
        with suppress(OSError):  # nothing depends on them
            write_curves(self.curves, [point for point in read_curves(self.curves) if point.step <= step])
            for later, path in self._own_snapshots().items():
                if later > step:
                    path.unlink()

    def clear(self, leaving: Path | None = None) -> None:
        """Remove a run's own files, once `foreign_files` has found none. An interruption leaves an earlier state of it.

        `leaving` is a model to stand as splats.ply meanwhile.
        """
        if leaving is None:
            self.splats.unlink(missing_ok=True)
        self.metrics.unlink(missing_ok=True)
        if leaving and not self.splats_are_init(leaving):
            with atomic_path(self.splats) as partial:
                shutil.copyfile(leaving, partial)
        for file in (self.report, self.curves, *self._own_snapshots().values(), *own_event_files(self.tensorboard)):
            file.unlink(missing_ok=True)
        for folder in reversed(list_checkpoints(self.checkpoints)):
            remove_checkpoint(folder)

    def _own_snapshots(self) -> dict[int, Path]:
        return {step: path for step, path in list_snapshots(self.snapshots).items() if begins_with(path, _SNAPSHOT)}
