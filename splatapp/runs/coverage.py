"""How well the photos cover a run's scene, from the view degrees in its newest checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from splatapp.core.densify_stats import SEEN_WEIGHT, WELL_SEEN_VIEWS
from splatapp.core.errors import InputError
from splatapp.core.model import Viewpoint
from splatapp.core.progress import Warn
from splatapp.core.sides import missing_side
from splatapp.runs.folder import RunFolder
from splatapp.runs.load import viewpoints
from splatapp.runs.manifest import Phase
from splatapp.runs.verdict import judge

WEAK_OVERLAP = 0.9  # a photo whose view overlap is below this needs more photos near it


@dataclass(frozen=True, eq=False, kw_only=True)
class CoverageSurvey:
    """What the final survey found, on the host, in the coordinates of splats.ply and the order of its Gaussians."""

    means: Tensor  # [N, 3]
    view_degrees: Tensor  # [N]
    visibilities: Tensor  # [N]
    views: tuple[Viewpoint, ...]
    view_overlap: Mapping[str, float]  # by photo name


def describe_run(path: Path, warn: Warn) -> dict[str, Any]:
    """What `splat inspect RUN --json` prints."""
    folder = RunFolder(path)
    config = folder.read_config()
    checkpoint = folder.newest_checkpoint(warn)
    if checkpoint is None:
        raise InputError(f"{folder.checkpoints}: this run has no checkpoint yet.")
    columns = [(part["view_degrees"], part["visibilities"].double()) for part in checkpoint.read_parts()]
    view_degrees, visibilities = (torch.cat(column) for column in zip(*columns, strict=True))
    manifest, metrics = checkpoint.manifest, folder.metrics_if_intact()
    weak, drawn = view_degrees < WELL_SEEN_VIEWS, float(visibilities.sum())
    overlaps = sorted(manifest.counters.view_overlap.items(), key=lambda item: item[1])
    weak_photos = [{"name": name, "overlap": share, "tie": share} for name, share in overlaps if share < WEAK_OVERLAP]
    held_out = sum(view.held_out for view in manifest.views)
    side = missing_side(viewpoints(manifest.views, (0.0, 0.0, 0.0)))
    verdict = metrics and judge(metrics, config, side, [name for name, share in overlaps if share < WEAK_OVERLAP])
    return {
        "kind": "run",
        "verdict": verdict and asdict(verdict),
        "capture": str(config.capture),
        "finished": metrics is not None,
        "step": manifest.counters.step,
        "progress": manifest.counters.progress,
        "gaussians": len(view_degrees),
        "train_views": len(manifest.views) - held_out,
        "test_views": held_out,
        "psnr": metrics and metrics.psnr,
        "ssim": metrics and metrics.ssim,
        "coverage": {
            "seen_weight": SEEN_WEIGHT,
            "median_degree": int(view_degrees.median()),
            "weak_gaussians": float(weak.double().mean()),
            "weak_pixels": float(visibilities[weak].sum()) / drawn if drawn else None,
            "weak_photos": weak_photos if manifest.phase == Phase.SURVEYED else None,
            "missing_side": side and side.as_json(),
        },
    }
