"""A finished run's options and results, read together."""

from dataclasses import dataclass
from pathlib import Path

from splatapp.config.options import Config
from splatapp.runs.folder import RunFolder
from splatapp.runs.metrics import Metrics


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    config: Config
    metrics: Metrics


def open_finished(path: Path) -> FinishedRun | None:
    """None for a run that has not finished."""
    folder = RunFolder(path)
    config, metrics = folder.read_config(), folder.read_metrics()
    return FinishedRun(folder, config, metrics) if metrics else None
