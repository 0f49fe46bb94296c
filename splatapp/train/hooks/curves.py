"""Hooks that add points to the run's curves."""

from dataclasses import dataclass
from statistics import fmean

from splatapp.config.resolved import ResolvedConfig
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.results.curves import CurveLog
from splatapp.train.results.evaluate import score_views
from splatapp.train.scene import Scene
from splatapp.train.state import Runtime, TrainState

_LOSS_POINTS, _MOST_SCORES = 200, 10
_PHOTOS_TRAINED_PER_PHOTO_SCORED = 40  # which keeps scoring to about 2% of the time


@dataclass
class Evaluate(Hook):
    """Scores the held-out photos every `score_every` of the run, or by default as often as is cheap."""

    runtime: Runtime
    scene: Scene
    config: ResolvedConfig
    curves: CurveLog
    last_step: int = 0  # at which it ran, or at which this process began

    def begin(self, state: TrainState) -> None:
        self.last_step = state.counters.step

    def is_due(self, span: StepSpan) -> bool:
        every, held_out = self.config.score_every, len(self.scene.test_views)
        if not (held_out and span.crosses(every or 1 / _MOST_SCORES)):
            return False
        trained = (span.step - self.last_step) * self.config.batch_size
        return every is not None or trained >= _PHOTOS_TRAINED_PER_PHOTO_SCORED * held_out

    def run(self, state: TrainState, span: StepSpan) -> None:
        self.last_step, scores = span.step, score_views(state, self.runtime, self.scene, self.config)
        self.curves.record(state.counters, fmean(view.psnr for view in scores), fmean(view.ssim for view in scores))


@dataclass
class RecordLoss(Hook):
    curves: CurveLog
    needs_flush = False

    def is_due(self, span: StepSpan) -> bool:
        return self.curves.has_new_losses and span.crosses(1 / _LOSS_POINTS)

    def run(self, state: TrainState, span: StepSpan) -> None:
        self.curves.record(state.counters)
