"""The baseline's first 7,000 steps, against a whole run of ours in a third of their time."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.baseline import Baseline, seeds
from benchmarks.gpu.bench import Bench, Results
from splatapp.capture.capture import open_capture
from splatapp.capture.images.loader import load_photos
from splatapp.render.engine import BLACK
from splatapp.render.scoring import score_image
from splatapp.system.cores import available_cores
from splatapp.train.plan import make_plan
from splatapp.train.setup.coordinates import training_coordinates

_AIM = 0.97  # a run ends near its time limit, and not always before it


def race(bench: Bench) -> Results:
    # Neither side counts compiling, or the first use of a library.
    bench.train("warm-up", steps=2, max_gaussians=min(bench.gaussians, 50_000))
    _baseline(replace(bench, baseline_steps=1))
    baseline = _baseline(bench)
    yield "baseline", baseline
    ours = bench.train("third", time_limit=_AIM * baseline["seconds"] / 3)
    yield "ours_in_a_third_of_the_time", ours
    yield "times_faster", baseline["seconds"] / ours["seconds"]
    yield "meets_psnr_target", ours["psnr"] >= baseline["psnr"] and ours["seconds"] <= baseline["seconds"] / 3
    yield "meets_memory_target", ours["peak_bytes"] <= baseline["peak_bytes"]
    yield "ours_with_no_options", bench.train("default", steps=bench.default_steps)


def _baseline(bench: Bench) -> dict[str, Any]:
    """Timed from opening the capture to the last step: unlike ours, without scoring or saving."""
    bench.forget_peak()
    started, engine, capture = bench.now(), bench.engine, open_capture(bench.capture)
    plan = make_plan(bench.config(), capture, engine.device_kind, 1)
    coordinates = training_coordinates([plan.cameras[view] for view in plan.train_views], capture.points)
    photos = load_photos(capture.views, plan.cameras, available_cores())
    on_card = {view: photos[view].color.to(engine.device) for view in plan.train_views}
    start = seeds((capture.points - coordinates.centre) / coordinates.unit, capture.colors)
    baseline = Baseline(engine, start, [coordinates.camera(camera) for camera in plan.cameras])
    rng, epochs = np.random.default_rng(0), -(-bench.baseline_steps // len(plan.train_views))
    order = np.concatenate([rng.permutation(plan.train_views) for _ in range(epochs)])
    for view in order[: bench.baseline_steps].tolist():
        baseline.step(view, on_card[view])
    cost = {"seconds": bench.now() - started, "peak_bytes": bench.peak_bytes()}
    with torch.no_grad():
        scores = [score_image(engine, baseline.render(view)[0], photos[view], BLACK) for view in plan.test_views]
    psnr, ssim = map(fmean, zip(*scores, strict=True))
    count = len(baseline.parameters["means"])
    return {"psnr": psnr, "ssim": ssim, "steps": bench.baseline_steps, "gaussians": count} | cost
