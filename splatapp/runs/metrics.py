"""metrics.json: the scores and costs of a finished run. It is checked when read, since a run may come from anyone."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict

SCHEMA_VERSION = 1
_LABELS = {"as_exported": "As exported", "color_fitted": "Colour-fitted", "pose_aligned": "Pose-aligned"}


class OtherScores(BaseModel):
    """Scores beside `psnr` and `ssim`. The fitted and aligned ones look at the photo, so they flatter."""

    psnr_as_exported: float | None = None
    ssim_as_exported: float | None = None
    psnr_color_fitted: float | None = None
    ssim_color_fitted: float | None = None
    psnr_pose_aligned: float | None = None
    ssim_pose_aligned: float | None = None

    def other_scores(self) -> dict[str, tuple[float, float]]:
        """The PSNR and SSIM of those that were measured, by a label for readers."""
        pairs = {
            label: (getattr(self, f"psnr_{kind}"), getattr(self, f"ssim_{kind}")) for kind, label in _LABELS.items()
        }
        return {label: pair for label, pair in pairs.items() if None not in pair}


def mean_other_scores(views: Sequence[OtherScores]) -> dict[str, Any]:
    columns = {name: [getattr(view, name) for view in views] for name in OtherScores.model_fields}
    return {name: fmean(values) for name, values in columns.items() if values and None not in values}


class ViewScore(OtherScores):
    name: str
    width: int
    height: int
    psnr: float
    ssim: float


class Metrics(OtherScores):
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
    startup_seconds: float | None = None
    loop_seconds: float | None = None
    finish_seconds: float | None = None
    peak_memory_bytes: int
    peak_gpu_memory_bytes: int = 0
    device: str
    ranks: int
    origin: list[float] = [0.0, 0.0, 0.0]
    in_metres: bool = False
    hardware: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    masked_shares: dict[str, float] = {}
    views: list[ViewScore]

    @property
    def stage_seconds(self) -> dict[str, float]:
        """By the stage's name for readers. It is empty for a run that the first release began."""
        stages = {"start-up": self.startup_seconds, "loop": self.loop_seconds, "finish": self.finish_seconds}
        return {name: seconds for name, seconds in stages.items() if seconds is not None}


def ranked_examples(views: Sequence[ViewScore]) -> dict[str, ViewScore]:
    """The best, the median and the worst of `views` by PSNR, as far as they are different views."""
    ranked = sorted(views, key=lambda view: -view.psnr)
    if len(ranked) < 2:
        return {"Held out": ranked[0]} if ranked else {}
    return {"Best": ranked[0], **({"Median": ranked[len(ranked) // 2]} if len(ranked) > 2 else {}), "Worst": ranked[-1]}
