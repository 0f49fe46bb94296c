"""What a run keeps of its past: curves, and snapshots for the viewer's timeline."""

import math
from contextlib import suppress
from statistics import fmean

from splatapp.formats.curves import CurvePoint, append_point, read_curves, write_curves
from splatapp.formats.snapshots import list_snapshots, write_snapshot
from splatapp.runs.folder import RunFolder
from splatapp.train.evaluate import score_views
from splatapp.train.events import Began, Listener, Recorded
from splatapp.train.preview import gather_model
from splatapp.train.schedule import crosses
from splatapp.train.state import Training

SNAPSHOT_GAUSSIANS = 250_000
_CURVE_POINTS, _MOST_SCORES = 200, 10
_PHOTOS_TRAINED_PER_PHOTO_SCORED = 40  # which keeps scoring to about 2% of the time


class History:
    """Its methods are collectives. It is a convenience, so a full disk is left for checkpoints to report."""

    def __init__(self, training: Training, folder: RunFolder, listen: Listener) -> None:
        self._training, self._folder, self._listen = training, folder, listen
        self._losses: list[float] = []
        self._scored_at = training.counters.step

    def begin(self) -> None:
        """Forget what happened after the checkpoint that the run goes on from."""
        step, folder = self._training.counters.step, self._folder
        if self._training.group.rank == 0:
            with suppress(OSError):
                write_curves(folder.curves, [point for point in read_curves(folder.curves) if point.step <= step])
                for later, path in list_snapshots(folder.snapshots).items():
                    if later > step:
                        path.unlink()
        self._listen(Began(step))
        if step == 0 and self._training.config.snapshots:
            self._snapshot()

    def add_loss(self, loss: float) -> None:
        if math.isfinite(loss):
            self._losses.append(loss)

    def needs_the_model(self, before: float, after: float) -> bool:
        return self._score_is_due(before, after) or self._snapshot_is_due(before, after)

    def after_step(self, before: float) -> None:
        """The step began at progress `before`."""
        training, after = self._training, self._training.progress
        if self._score_is_due(before, after):
            self._scored_at, scores = training.counters.step, score_views(training)
            self.record(fmean(view["psnr"] for view in scores), fmean(view["ssim"] for view in scores))
        elif self._losses and crosses(1 / _CURVE_POINTS, before, after):
            self.record()
        if self._snapshot_is_due(before, after):
            self._snapshot()

    def record(self, psnr: float | None = None, ssim: float | None = None) -> None:
        counters, loss = self._training.counters, fmean(self._losses) if self._losses else None
        self._losses.clear()
        if self._training.group.rank == 0:
            seconds = round(self._training.seconds, 2)
            point = CurvePoint(
                step=counters.step, seconds=seconds, gaussians=counters.gaussians, loss=loss, psnr=psnr, ssim=ssim
            )
            with suppress(OSError):
                append_point(self._folder.curves, point)
            self._listen(Recorded(point))

    def _snapshot_is_due(self, before: float, after: float) -> bool:
        """They are evenly spaced in the root of progress, since a model changes most at the start."""
        count = self._training.config.snapshots
        return count > 0 and crosses(1 / count, math.sqrt(before), math.sqrt(after))

    def _score_is_due(self, before: float, after: float) -> bool:
        training, plan, every = self._training, self._training.plan, self._training.config.score_every
        if not (plan.test_views and crosses(every or 1 / _MOST_SCORES, before, after)):
            return False
        trained = (training.counters.step - self._scored_at) * plan.batch_size
        return every is not None or trained >= _PHOTOS_TRAINED_PER_PHOTO_SCORED * len(plan.test_views)

    def _snapshot(self) -> None:
        if model := gather_model(self._training, SNAPSHOT_GAUSSIANS, 0):
            with suppress(OSError):
                write_snapshot(self._folder.snapshots, self._training.counters.step, model)
