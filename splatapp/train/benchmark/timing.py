"""Times the real training step of each engine on the made-up scene."""

import gc
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from splatapp.capture.capture import Capture
from splatapp.config.options import Config
from splatapp.core.errors import SplatError, is_out_of_memory
from splatapp.parallel.group import Group
from splatapp.render.choose import choose_engine
from splatapp.render.cuda import build
from splatapp.simd.threads import thread_count, using_threads
from splatapp.train.benchmark.scene import VIEWS, made_up_capture, made_up_params
from splatapp.train.plan import make_plan
from splatapp.train.setup.trainer import Trainer, build_trainer
from splatapp.train.shard import Shard
from splatapp.train.step.batch import next_batch
from splatapp.train.step.schedule import step_settings
from splatapp.train.step.status import StepResult

# Rates of zero hold a model still, so that every step and every engine has the same work.
HELD_STILL: dict[str, Any] = {"sh_until": 0, "coarse_until": 0} | dict.fromkeys(
    ("lr_means", "lr_scales", "lr_quats", "lr_opacities", "lr_colors", "lr_sh"), 0.0
)


class Workload(NamedTuple):
    gaussians: int = 1_000_000
    size: tuple[int, int] = (1920, 1080)
    seconds: float = 3.0  # of warming up, and then of timing; each takes at least one turn of the views


class Timing(NamedTuple):
    engine: str
    text: str


def take_step(trainer: Trainer) -> list[StepResult]:
    """One step outside the loop and its hooks. The schedule's progress stays where it is."""
    state, scene, config = trainer.state, trainer.scene, trainer.plan.config
    batch = next_batch(trainer.sampler, state, scene, config)
    return trainer.runner.run(state, batch, step_settings(state.counters, scene, config))


def time_engines(workload: Workload) -> Iterator[Timing]:
    """Each GPU engine on the first card, or the CPU engine if there is no card."""
    contenders: dict[str, dict[str, Any]] = {"cpu": {"device": "cpu"}}
    if torch.cuda.is_available():
        contenders = {
            "triton": {"device": "cuda", "gpu_engine": "triton"},
            "triton, no graph": {"device": "cuda", "gpu_engine": "triton", "cuda_graph": False},
            "gsplat": {"device": "cuda", "gpu_engine": "gsplat"},
        }
    with tempfile.TemporaryDirectory() as folder, using_threads(None):
        capture = made_up_capture(Path(folder), workload.size)
        for name, options in contenders.items():
            yield Timing(name, _outcome(capture, workload, options))


def _outcome(capture: Capture, workload: Workload, options: dict[str, Any]) -> str:
    if options.get("gpu_engine") == "gsplat" and not build.is_gsplat_built():
        return "not timed, since building it takes minutes: splat doctor --build"
    warnings: list[str] = []
    try:
        trainer = _trainer(capture, workload, options, warnings)
        try:
            text = _measured(trainer, workload.seconds)
        finally:
            trainer.runtime.images.close()
    except (SplatError, RuntimeError, MemoryError) as error:
        text = f"failed: {'out of memory' if is_out_of_memory(error) else build.first_cause(error)}"
    return "; ".join([text, *(warning.splitlines()[0] for warning in warnings)])


def _trainer(capture: Capture, workload: Workload, options: dict[str, Any], warnings: list[str]) -> Trainer:
    gc.collect()  # the last engine's model and graphs
    options = {"downscale": 1, "holdout": 0, "stereo_seeds": 0} | HELD_STILL | options
    config, group = Config(capture=capture.root, max_gaussians=workload.gaussians, **options), Group()
    engine = choose_engine(config.device, warnings.append, 0, 1, config.gpu_engine)
    group.connect(engine.device, config.timeout_seconds)
    trainer = build_trainer(make_plan(config, capture, engine.device_kind, 1), capture, engine, group, warnings.append)
    params = made_up_params(workload.gaussians, trainer.scene.coordinates).to(engine.device)
    ids = torch.arange(workload.gaussians, dtype=torch.int32)
    trainer.state.shard, trainer.state.counters.gaussians = Shard.fresh(params, ids, torch.zeros_like(ids)), len(ids)
    return trainer


def _measured(trainer: Trainer, seconds: float) -> str:
    device = trainer.runtime.engine.device
    _seconds_per_step(trainer, 0)  # compiles
    _seconds_per_step(trainer, seconds)  # lets the buffers' capacity settle
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    text = f"{1e3 * _seconds_per_step(trainer, seconds):,.2f} ms a step, "
    if device.type == "cuda":
        return f"{text}{torch.cuda.max_memory_reserved(device) / 1e9:.2f} GB at most"
    return f"{text}on {thread_count()} thread{'s' * (thread_count() > 1)}"


def _seconds_per_step(trainer: Trainer, seconds: float) -> float:
    """Over whole turns of the views, until the device has finished."""
    started, results = time.perf_counter(), []
    first = trainer.state.counters.step
    while trainer.state.counters.step == first or time.perf_counter() - started < seconds:
        for _ in range(VIEWS):
            results += take_step(trainer)
    results += trainer.runner.flush(trainer.state)
    if any(result.out_of_memory for result in results):
        raise MemoryError
    if trainer.state.counters.skipped_steps:
        raise SplatError("the loss is not finite")
    return (time.perf_counter() - started) / len(results)
