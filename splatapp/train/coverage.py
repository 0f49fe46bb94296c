"""How well the photos cover a run's scene, from the degrees that its newest checkpoint keeps."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from splatapp.core.errors import InputError
from splatapp.core.tally import SEEN_WEIGHT
from splatapp.train.run_folder import RunFolder
from splatapp.train.survey import WELL_SEEN_DEGREE

WEAK_TIE = 0.9  # a photo is weakly tied in when less of it than this is well seen


def describe_run(path: Path, warn: Callable[[str], None]) -> dict[str, Any]:
    folder = RunFolder(path)
    config = folder.read_config()
    checkpoint = folder.newest_checkpoint(warn)
    if checkpoint is None:
        raise InputError(f"{folder.checkpoints}: this run has no checkpoint yet.")
    columns = [(part["degrees"], part["visibilities"].double()) for part in checkpoint.read_parts()]
    degrees, visibilities = (torch.cat(column) for column in zip(*columns, strict=True))
    counters, metrics = checkpoint.state["counters"], folder.finished_metrics() or {}
    weak, drawn = degrees < WELL_SEEN_DEGREE, float(visibilities.sum())
    ties = sorted(counters["ties"].items(), key=lambda item: item[1])
    held_out = sum(view["held_out"] for view in checkpoint.state["views"])
    return {
        "kind": "run",
        "capture": str(config.capture),
        "finished": bool(metrics),
        "step": counters["step"],
        "progress": counters["progress"],
        "gaussians": len(degrees),
        "train_views": len(checkpoint.state["views"]) - held_out,
        "test_views": held_out,
        "psnr": metrics.get("psnr"),
        "ssim": metrics.get("ssim"),
        "coverage": {
            "seen_weight": SEEN_WEIGHT,
            "median_degree": int(degrees.median()),
            "weak_gaussians": float(weak.double().mean()),
            "weak_pixels": float(visibilities[weak].sum()) / drawn if drawn else None,
            "weak_photos": [{"name": name, "tie": tie} for name, tie in ties if tie < WEAK_TIE] if ties else None,
        },
    }
