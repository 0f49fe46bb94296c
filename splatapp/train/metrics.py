"""The content of metrics.json."""

from statistics import fmean
from typing import Any

import torch

from splatapp.core.version import __version__
from splatapp.runs.metrics import Metrics
from splatapp.simd.threads import thread_count
from splatapp.system.hardware import describe_host, library_versions
from splatapp.train.evaluate import score_views
from splatapp.train.saving import update_peak_memory
from splatapp.train.state import Training

SCHEMA_VERSION = 1


def measure(training: Training) -> dict[str, Any]:
    views, plan, counters, device = (score_views(training), training.plan, training.counters, training.engine.device)
    update_peak_memory(training)
    on_gpu = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0
    return Metrics(
        **{
            "schema_version": SCHEMA_VERSION,
            "splatapp_version": __version__,
            "capture_fingerprint": training.scene.capture.fingerprint,
            "psnr": fmean(view["psnr"] for view in views) if views else None,
            "ssim": fmean(view["ssim"] for view in views) if views else None,
            "train_views": len(plan.train_views),
            "test_views": len(plan.test_views),
            "gaussians": counters.gaussians,
            "steps": counters.step,
            "skipped_steps": counters.skipped_steps,
            "seconds": round(training.seconds, 2),
            "peak_memory_bytes": counters.peak_memory_bytes,
            "peak_gpu_memory_bytes": max(training.group.all_gather(on_gpu)),
            "device": plan.engine,
            "ranks": plan.ranks,
            "origin": list(training.scene.coordinates.for_files().centre),
            "hardware": describe_host()
            | {
                "threads": thread_count(),
                "gpus": [
                    name
                    for name in training.group.all_gather(
                        torch.cuda.get_device_name(device) if device.type == "cuda" else None
                    )
                    if name
                ],
            },
            "versions": library_versions(),
            "views": views,
        }
    )
