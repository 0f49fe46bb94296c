"""A finished run's options and results, read together."""

import math
from dataclasses import dataclass
from pathlib import Path

from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.runs.folder import RunFolder
from splatapp.runs.metrics import Metrics


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    config: Config
    metrics: Metrics


def open_finished(path: Path) -> FinishedRun | None:
    """None for a run that has not finished. Its figures are finite, so they can be averaged and plotted."""
    folder = RunFolder(path)
    config, metrics = folder.read_config(), folder.read_metrics()
    if metrics is None:
        return None
    scores = [metrics.psnr, metrics.ssim, *(score for view in metrics.views for score in (view.psnr, view.ssim))]
    if not all(math.isfinite(figure or 0) for figure in (metrics.seconds, *scores)):
        raise InputError(f"{folder.metrics}: a score is not finite, so the run has diverged or the file is damaged.")
    return FinishedRun(folder, config, metrics)
