"""What all tabs look at: a model, its earlier states, and how its training stands."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.formats import snapshots
from splatapp.formats.checkpoint import checkpoint_step, list_checkpoints
from splatapp.formats.curves import CurvePoint
from splatapp.render.engine import Engine
from splatapp.render.renderer import Renderer
from splatapp.runs.checkpoint import read_checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import checkpoint_model, open_model
from splatapp.runs.manifest import Manifest
from splatapp.viewer.sources.album import Album


@dataclass(frozen=True, eq=False)
class Moment:
    """A model as it was at one step."""

    model: Model
    engine: Engine
    step: int | None = None
    caveat: str = ""  # how it falls short of the real model at that step
    manifest: Manifest | None = None  # of its checkpoint

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.model, self.engine)


@dataclass(frozen=True)
class Standing:
    state: str  # a word or two
    step: int
    progress: float | None = None
    pausable: bool = False
    paused: bool = False  # as asked for, which may be a step ahead of `state`


class Source:
    """Used on the viewer's thread alone, but for `set_paused`."""

    def __init__(self, title: str, run: RunFolder | None, engine: Engine, warn: Warn) -> None:
        self.title, self.run, self.engine, self.warn = title, run, engine, warn
        self.newest: Moment | None = None
        self.earlier: dict[int, Path] = {}  # by step, oldest first
        self.curve: list[CurvePoint] = []
        self.standing: Standing | None = None
        self.album = Album()
        self.replacements = 0  # how often another run has taken the folder. What is kept of the one before is stale

    def refresh(self) -> None:
        """Catch up with the run. Called often, and only while someone is watching."""

    def set_paused(self, paused: bool) -> None:
        pass

    def stored_steps(self) -> dict[int, Path]:
        """Snapshots and checkpoints, oldest first. A step that has both gives its checkpoint."""
        if self.run is None:
            return {}
        checkpoints = {checkpoint_step(folder): folder for folder in list_checkpoints(self.run.checkpoints)}
        return dict(sorted((snapshots.list_snapshots(self.run.snapshots) | checkpoints).items()))

    def list_earlier(self) -> None:
        last = (self.newest and self.newest.step) or 0
        self.earlier = {step: path for step, path in self.stored_steps().items() if step < last}

    def load(self, step: int | None, path: Path) -> Moment:
        if (path / "manifest.json").exists():
            checkpoint = read_checkpoint(path)
            manifest = checkpoint.manifest
            return Moment(checkpoint_model(checkpoint), self.engine, manifest.counters.step, manifest=manifest)
        caveat = "light snapshot" if path.suffix == snapshots.SUFFIX else ""
        return Moment(open_model(path, self.warn), self.engine, step, caveat)
