"""metrics.json: the scores and costs of a finished run. It is checked when read, since a run may come from anyone."""

from typing import Any

from pydantic import BaseModel, ConfigDict

SCHEMA_VERSION = 1


class ViewScore(BaseModel):
    name: str
    width: int
    height: int
    psnr: float
    ssim: float


class Metrics(BaseModel):
    """docs/run-folder.md says what each field means. A diverged model's scores may be NaN."""

    model_config = ConfigDict(extra="allow")

    schema_version: int = SCHEMA_VERSION
    splatapp_version: str
    capture_fingerprint: str
    psnr: float | None
    ssim: float | None
    train_views: int
    test_views: int
    gaussians: int
    steps: int
    skipped_steps: int = 0
    seconds: float
    peak_memory_bytes: int
    peak_gpu_memory_bytes: int = 0
    device: str
    ranks: int
    origin: list[float] = [0.0, 0.0, 0.0]
    hardware: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    views: list[ViewScore]
