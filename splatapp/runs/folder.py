"""The run folder: its files, its lock, and whether it may be written. In training, only rank 0 touches it."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from splatapp.config.files import merge_options, read_options, to_yaml
from splatapp.config.options import Config
from splatapp.core.errors import InputError, SplatError
from splatapp.formats.checkpoint import DamagedCheckpointError, list_checkpoints, remove_checkpoint
from splatapp.formats.curves import read_curves, write_curves
from splatapp.formats.snapshots import list_snapshots
from splatapp.runs.checkpoint import Checkpoint, read_checkpoint
from splatapp.runs.metrics import Metrics
from splatapp.system.atomic import PARTIAL_SUFFIX, write_atomically
from splatapp.system.shell import quoted

_LOCK = ".lock"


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

    def read_config(self) -> Config:
        if not self.config.is_file():
            raise InputError(
                f"{self.path}: no config.yaml here, so this is not a run. Start one: splat train CAPTURE --out RUN"
            )
        return merge_options(read_options(self.config))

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
            raise InputError(
                f"{next(iter(problems.values()))} No checkpoint of this run is intact.\n"
                "Restore one from a copy, or start again with --overwrite."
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
            for later, path in list_snapshots(self.snapshots).items():
                if later > step:
                    path.unlink()

    def clear(self) -> None:
        """Remove a run's own files, and nothing else. An interruption leaves an earlier state of that run."""
        pictures = [*list_snapshots(self.snapshots).values(), *self.tensorboard.glob("events.out.tfevents.*")]
        for file in (self.splats, self.metrics, self.report, self.curves, *pictures):
            file.unlink(missing_ok=True)
        for folder in list_checkpoints(self.checkpoints):
            remove_checkpoint(folder)
