"""Gathers the content of metrics.json."""

from statistics import fmean

import torch

from splatapp.core.version import __version__
from splatapp.runs.manifest import Counters
from splatapp.runs.metrics import Metrics, ViewScore, mean_other_scores
from splatapp.simd.threads import thread_count
from splatapp.system.hardware import describe_host, library_versions
from splatapp.train.results.stages import StageClock
from splatapp.train.results.writer import update_peak_memory
from splatapp.train.scene import Scene
from splatapp.train.state import Runtime


def gather_metrics(
    counters: Counters, runtime: Runtime, scene: Scene, views: list[ViewScore], stages: StageClock
) -> Metrics:
    """It is a collective."""
    group, device = runtime.group, runtime.engine.device
    seconds, parts = stages.read()
    update_peak_memory(counters, group)
    on_gpu = device.type == "cuda"
    gpu_names = group.all_gather(torch.cuda.get_device_name(device) if on_gpu else None)
    return Metrics(
        splatapp_version=__version__,
        capture_fingerprint=scene.capture.fingerprint,
        psnr=fmean(view.psnr for view in views) if views else None,
        ssim=fmean(view.ssim for view in views) if views else None,
        **mean_other_scores(views),
        train_views=len(scene.train_views),
        test_views=len(scene.test_views),
        gaussians=counters.gaussians,
        steps=counters.step,
        skipped_steps=counters.skipped_steps,
        seconds=round(seconds, 2),
        startup_seconds=round(parts.startup, 2) if parts else None,
        loop_seconds=round(parts.loop, 2) if parts else None,
        finish_seconds=round(parts.finish, 2) if parts else None,
        peak_memory_bytes=counters.peak_memory_bytes,
        peak_gpu_memory_bytes=max(group.all_gather(torch.cuda.max_memory_allocated(device) if on_gpu else 0)),
        device=runtime.engine.device_kind,
        ranks=group.size,
        origin=list(scene.coordinates.for_files().centre),
        in_metres=scene.capture.in_metres,
        hardware=describe_host() | {"threads": thread_count(), "gpus": [name for name in gpu_names if name]},
        versions=library_versions(),
        views=views,
    )
