"""Hooks that copy the model for the viewer. They change nothing in training."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from splatapp.config.options import Config
from splatapp.formats.snapshots import write_snapshot
from splatapp.parallel.group import Group
from splatapp.train.events import PREVIEW_GAUSSIANS, Listener, Previewed
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.results.background import BackgroundWriter
from splatapp.train.results.gather import gather_model
from splatapp.train.scene import Scene
from splatapp.train.state import TrainState
from splatapp.train.step.schedule import crosses

SNAPSHOT_GAUSSIANS = 250_000


@dataclass
class SaveSnapshot(Hook):
    """Writes the viewer's timeline."""

    folder: Path
    background: BackgroundWriter
    group: Group
    scene: Scene
    config: Config

    def begin(self, state: TrainState) -> None:
        if state.counters.step == 0 and self.config.snapshots:
            self._save(state)

    def is_due(self, span: StepSpan) -> bool:
        """Snapshots are evenly spaced in the square root of progress, since a model changes most at the start."""
        count = self.config.snapshots
        return count > 0 and crosses(1 / count, math.sqrt(span.before), math.sqrt(span.after))

    def run(self, state: TrainState, span: StepSpan) -> None:
        self._save(state)

    def _save(self, state: TrainState) -> None:
        if model := gather_model(state, self.group, self.scene, self.config, SNAPSHOT_GAUSSIANS, sh_degree=0):
            self.background.add_snapshot(partial(write_snapshot, self.folder, state.counters.step, model))


@dataclass
class SendPreview(Hook):
    group: Group
    scene: Scene
    config: Config
    listen: Listener
    runs_while_paused = True

    def is_due(self, span: StepSpan) -> bool:
        return span.flags.preview and span.goes_on

    def run(self, state: TrainState, span: StepSpan) -> None:
        if model := gather_model(state, self.group, self.scene, self.config, PREVIEW_GAUSSIANS, self.config.sh_degree):
            self.listen(Previewed(span.step, model))
