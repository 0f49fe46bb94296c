"""One step at a million Gaussians and 1080p. Both sides get one trained model, and rates of zero keep it so."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.profiler import profile

from benchmarks.gpu.baseline import Baseline
from benchmarks.gpu.bench import Bench, Results
from splatapp.capture.capture import open_capture
from splatapp.core.camera import Camera
from splatapp.core.gaussians import from_params
from splatapp.parallel.group import Group
from splatapp.render.choose import choose_engine
from splatapp.render.engine import Engine
from splatapp.train.benchmark.timing import HELD_STILL, take_step
from splatapp.train.plan import make_plan
from splatapp.train.setup.trainer import Trainer, build_trainer

_PROFILED_STEPS, _PROFILE_LINES = 10, 25


def step(bench: Bench) -> Results:
    steps = bench.growing_steps
    bench.train("grown", steps=steps, save_every=steps, max_gaussians=bench.gaussians, prune_unseen=False)
    trainer = _frozen_trainer(bench, bench.engine)
    yield "gaussians", len(trainer.state.shard)
    yield "size", bench.size
    warm_up = 2 * trainer.sampler.epoch_steps  # after which the photos are on the card, and the capacity has settled
    ours = _timed(bench, lambda _: take_step(trainer), warm_up)
    yield "ours", ours
    params, cameras, views, photos = _handed_over(trainer, warm_up + bench.timed_steps)
    trainer = None  # frees its memory for what is timed next
    yield "ours_without_a_graph", _timed_alone(bench, bench.engine, warm_up, cuda_graph=False)
    yield "our_gsplat_engine", _timed_alone(bench, choose_engine("cuda", print, gpu_engine="gsplat"), 1)
    baseline = Baseline(bench.engine, from_params(params), cameras, frozen=True)
    theirs = _timed(bench, lambda number: baseline.step(views[number], photos[views[number]]), warm_up)
    yield "baseline", theirs
    yield "times_faster", theirs["milliseconds"] / ours["milliseconds"]
    yield "meets_speed_target", theirs["milliseconds"] >= 4 * ours["milliseconds"]
    yield "meets_memory_target", ours["peak_bytes"] <= theirs["peak_bytes"]

    # Last, since the profiler slows every launch that follows it.
    trainer = _frozen_trainer(bench, bench.engine)
    for _ in range(warm_up):
        take_step(trainer)
    yield "our_profile", _profile(bench, lambda: take_step(trainer))
    yield "baseline_profile", _profile(bench, lambda: baseline.step(views[0], photos[views[0]]))
    trainer.runtime.images.close()


def _timed_alone(bench: Bench, engine: Engine, warm_up: int, **options: Any) -> dict[str, float]:
    trainer = _frozen_trainer(bench, engine, **options)
    with closing(trainer.runtime.images):
        return _timed(bench, lambda _: take_step(trainer), warm_up)


def _frozen_trainer(bench: Bench, engine: Engine, **options: Any) -> Trainer:
    options |= {"init": bench.work / "grown" / "splats.ply", "max_gaussians": bench.gaussians}
    config = bench.config(**options, **HELD_STILL)
    capture, group = open_capture(bench.capture), Group()
    group.connect(bench.engine.device, config.timeout_seconds)
    plan = make_plan(config, capture, bench.engine.device_kind, 1)
    plan = replace(plan, cameras=tuple(camera.resized(*bench.size) for camera in plan.cameras))
    return build_trainer(plan, capture, engine, group, print)


def _handed_over(trainer: Trainer, steps: int) -> tuple[Tensor, tuple[Camera, ...], list[int], dict[int, Tensor]]:
    """The params on the host, the cameras, each step's view, and the photos on the card."""
    images = trainer.runtime.images
    images.keep_on_device(0)
    views = [trainer.sampler.visits(number)[0].view for number in range(steps)]
    photos = {view: images.on_host(view).color.to(trainer.runtime.engine.device) for view in set(views)}
    images.close()
    return trainer.state.shard.params.cpu(), trainer.scene.cameras, views, photos


def _timed(bench: Bench, take: Callable[[int], object], warm_up: int) -> dict[str, float]:
    bench.forget_peak()
    for number in range(warm_up):
        take(number)
    started = bench.now()
    for number in range(bench.timed_steps):
        take(warm_up + number)
    return {"milliseconds": 1e3 * (bench.now() - started) / bench.timed_steps, "peak_bytes": bench.peak_bytes()}


def _profile(bench: Bench, take: Callable[[], object]) -> dict[str, Any]:
    """Per step: the launches, and the kernels that take longest. The rest of a step's time, the card is idle."""
    steps = min(_PROFILED_STEPS, bench.timed_steps)
    with profile() as profiler:
        for _ in range(steps):
            take()
        bench.now()
    kind = torch.autograd.DeviceType.CUDA if bench.engine.device.type == "cuda" else torch.autograd.DeviceType.CPU
    # An annotation, such as that of torch's Adam, spans kernels that are listed too.
    kernels = [event for event in profiler.key_averages() if event.device_type == kind and not event.is_user_annotation]
    times = sorted(((event.self_device_time_total / 1e3 / steps, event.key[:100]) for event in kernels), reverse=True)
    return {
        "launches": sum(event.count for event in kernels) / steps,
        "busy_milliseconds": sum(time for time, _ in times),
        "longest": [{"milliseconds": time, "kernel": name} for time, name in times[:_PROFILE_LINES]],
    }
