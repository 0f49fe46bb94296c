"""What all tabs share: the newest model, its earlier steps, and the status of its training."""

import hashlib
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.formats import snapshots
from splatapp.formats.checkpoint import MANIFEST, checkpoint_step, list_checkpoints
from splatapp.formats.curves import CurvePoint
from splatapp.render.engine import Engine
from splatapp.render.renderer import Renderer
from splatapp.runs.checkpoint import read_checkpoint
from splatapp.runs.edits import EditsFile
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import checkpoint_model, open_model
from splatapp.runs.manifest import Manifest
from splatapp.viewer.sources.photos import RunPhotos


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model as it was at one step. It may come from a checkpoint, a snapshot file, a splat file or a preview."""

    model: Model
    engine: Engine
    step: int | None = None
    caveat: str = ""  # what it lacks, if it is not the full model
    manifest: Manifest | None = None  # None unless it comes from a checkpoint

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.model, self.engine)


@dataclass(frozen=True)
class TrainingStatus:
    state: str  # Preparing, Training, Paused, Stopped, Finished or Unfinished
    step: int
    progress: float | None = None
    pausable: bool = False
    paused: bool = False  # whether a pause has been requested; `state` follows when the step ends


class Source:
    """The base of stored and live sources. Only `set_paused` may be called from outside the viewer's thread."""

    def __init__(self, path: Path, run: RunFolder | None, engine: Engine, warn: Warn) -> None:
        self.path, self.run, self.engine, self.warn = path, run, engine, warn
        self.title = (run.path if run else path).resolve().name
        self.identity = hashlib.sha256(bytes((run.path if run else path).resolve())).hexdigest()[:16]  # tells no path
        self.token = secrets.token_hex(4)  # A tab outlives a viewer, and must tell the next one's models from these.
        self.newest: Snapshot | None = None
        self.earlier: dict[int, Path] = {}  # by step, oldest first
        self.curve: list[CurvePoint] = []
        self.status: TrainingStatus | None = None
        self.photos = RunPhotos()
        self.edits_file = EditsFile(run.edits) if run else None
        self.generation = 0  # It goes up when another run overwrites the folder, so that tabs drop what they hold.

    def refresh(self) -> None:
        """Catches up with the run. It is called often, but only while a tab is open."""

    def set_paused(self, paused: bool) -> None:
        """Asks training to pause or to resume. Only a live source can do that."""

    def stored_steps(self) -> dict[int, Path]:
        """Snapshots and checkpoints, oldest first. A step that has both gives its checkpoint."""
        if self.run is None:
            return {}
        checkpoints = {checkpoint_step(folder): folder for folder in list_checkpoints(self.run.checkpoints)}
        return dict(sorted((snapshots.list_snapshots(self.run.snapshots) | checkpoints).items()))

    def list_earlier(self) -> None:
        last = (self.newest and self.newest.step) or 0
        self.earlier = {step: path for step, path in self.stored_steps().items() if step < last}

    def load(self, step: int | None, path: Path) -> Snapshot:
        if (path / MANIFEST).exists():
            checkpoint = read_checkpoint(path)
            manifest = checkpoint.manifest
            return Snapshot(checkpoint_model(checkpoint), self.engine, manifest.counters.step, manifest=manifest)
        caveat = "a rough copy for the timeline" if path.suffix == snapshots.SUFFIX else ""
        return Snapshot(open_model(path, self.warn), self.engine, step, caveat)
