"""Writes the run's curves as it trains. Nothing depends on them, so a full disk is left for checkpoints to report."""

from contextlib import suppress
from pathlib import Path
from statistics import fmean

from splatapp.formats.curves import CurvePoint, append_point, read_curves
from splatapp.runs.manifest import Counters
from splatapp.train.control.clock import RunClock
from splatapp.train.events import Listener, Recorded


class CurveLog:
    def __init__(self, path: Path, rank: int, clock: RunClock, listen: Listener) -> None:
        self._path, self._rank, self._clock, self._listen = path, rank, clock, listen
        self._losses: list[float] = []

    @property
    def has_new_losses(self) -> bool:
        return bool(self._losses)

    def add_loss(self, loss: float) -> None:
        self._losses.append(loss)

    def record(self, counters: Counters, psnr: float | None = None, ssim: float | None = None) -> None:
        """Add a point, with the mean of the losses since the point before."""
        loss = fmean(self._losses) if self._losses else None
        self._losses.clear()
        # A run that was killed while it wrote its results has its last point already.
        if self._rank == 0 and (loss is not None or all(x.step < counters.step for x in read_curves(self._path))):
            seconds = round(self._clock.seconds, 2)
            point = CurvePoint(
                step=counters.step, seconds=seconds, gaussians=counters.gaussians, loss=loss, psnr=psnr, ssim=ssim
            )
            with suppress(OSError):
                append_point(self._path, point)
            self._listen(Recorded(point))
