"""A finished run's options and results, checked, since the folder may come from anyone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from splatapp.core.config import Config
from splatapp.core.errors import InputError
from splatapp.train.run_folder import RunFolder


class ViewScore(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    width: int
    height: int
    psnr: float
    ssim: float
    lpips: float | None = None


class Metrics(BaseModel):
    """What is used of metrics.json."""

    model_config = ConfigDict(allow_inf_nan=False)

    splatapp_version: str
    capture_fingerprint: str
    psnr: float | None
    ssim: float | None
    train_views: int
    gaussians: int
    steps: int
    skipped_steps: int = 0
    seconds: float
    peak_memory_bytes: int
    peak_gpu_memory_bytes: int = 0
    device: str
    ranks: int
    views: list[ViewScore]
    hardware: dict[str, Any] = {}
    versions: dict[str, Any] = {}


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    config: Config
    metrics: Metrics


def open_finished(path: Path) -> FinishedRun | None:
    """None for a run that has not finished."""
    folder = RunFolder(path)
    config, stored = folder.read_config(), folder.finished_metrics()
    try:
        return None if stored is None else FinishedRun(folder, config, Metrics.model_validate(stored))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            f"{folder.metrics}: {key} is missing or damaged. Delete the file, then: splat train --resume {path}"
        ) from None
