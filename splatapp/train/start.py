"""From options to a running loop: choose the engine, read the capture, and begin or resume."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from splatapp.capture.capture import Capture, open_capture
from splatapp.core.config import Config, recipe_differences
from splatapp.core.config_file import Options, merge_options
from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.requests import Requests
from splatapp.core.simd.jit import on_first_compile
from splatapp.core.simd.threads import available_cores, using_threads
from splatapp.formats.checkpoint import Checkpoint
from splatapp.parallel.group import Group
from splatapp.render.choose import build_for_ranks, choose_engine
from splatapp.render.engine import Engine
from splatapp.render.trial import trial_step
from splatapp.train.corrections import Corrections
from splatapp.train.events import Finished, Listener, Note, Planned
from splatapp.train.loop import run_loop
from splatapp.train.plan import Plan, make_plan
from splatapp.train.rebalance import rebalance
from splatapp.train.run_folder import RunFolder
from splatapp.train.saving import restore_shard
from splatapp.train.scene import load_scene, training_coordinates
from splatapp.train.seeding.seeds import seed_shard
from splatapp.train.state import Counters, Training

COMPILING = "Compiling the CPU kernels for this machine. This takes under a minute, and only once."
_USUAL_START_SECONDS = 3.0


@dataclass(frozen=True, kw_only=True)
class Job:
    config: Config
    out: Path
    overwrite: bool = False
    dry_run: bool = False
    started: float = field(default_factory=time.monotonic)  # from when the run's seconds count


def run_job(job: Job, group: Group, listen: Listener, requests: Requests) -> int:
    """Called on every rank. Returns 0, or the signal that stopped the run."""
    config, folder = job.config, RunFolder(job.out)

    def warn(text: str) -> None:
        listen(Note(text, warning=True))

    with ExitStack() as stack:
        stack.enter_context(using_threads(config.threads or max(1, available_cores() // group.local_size)))
        stack.enter_context(on_first_compile(lambda: listen(Note(COMPILING))))
        choosing = time.monotonic()
        engine = choose_engine(config.device, warn, group.local_rank, group.local_size)
        building_seconds = one_time_seconds(choosing)
        assert config.capture is not None
        capture = open_capture(config.capture)
        _check_ranks_agree(group, engine, capture)
        group.connect(engine.device, config.timeout_seconds)
        for warning in capture.warnings:
            warn(warning)
        if job.dry_run:
            listen(Planned(make_plan(config, capture, engine.name, max(group.size, config.ranks or 1))))
            return 0

        found = _Earlier()
        if group.rank == 0:
            stack.enter_context(folder.locked())
            if not job.overwrite:
                found = _look_at(folder, config, capture, engine.name, group.size, warn)
        batch_size, metrics, state = group.from_first(found.shared)
        if metrics:
            listen(Note(f"{folder.path} is finished already. Use --overwrite to train it again."))
            listen(Finished(folder.path, metrics))
            return 0
        plan = make_plan(_with_batch_size(config, batch_size), capture, engine.name, group.size)
        listen(Planned(plan))

        # The config is written early, so that a run killed while loading can be resumed. But an earlier run is
        # replaced only when the new one is known to start.
        is_new = group.rank == 0 and folder.is_empty()
        if is_new:
            folder.write_config(plan.config)
        preparing = time.monotonic()
        try:
            training = prepare(plan, engine, group, capture, warn, state, found.checkpoint)
        except InputError:
            if is_new:
                folder.config.unlink()
            raise
        if group.rank == 0 and job.overwrite:
            folder.clear()
        if group.rank == 0 and (job.overwrite or folder.read_config().capture != plan.config.capture):
            folder.write_config(plan.config)
        if state:
            listen(Note(f"Resuming from step {training.counters.step:,}."))
        training.started += job.started + building_seconds - preparing
        return run_loop(training, folder, listen, requests)


def ready_engine(device: str, local_ranks: int, listen: Listener) -> bool:
    """Do the one-time work before ranks start. Returns whether they can use GPUs."""
    with on_first_compile(lambda: listen(Note(COMPILING))):
        return build_for_ranks(device, local_ranks, lambda text: listen(Note(text, warning=True)))


def one_time_seconds(since: float) -> float:
    """The part of an engine's start that went on compiling, which a run's clock does not count."""
    return max(0.0, time.monotonic() - since - _USUAL_START_SECONDS)


def prepare(
    plan: Plan,
    engine: Engine,
    group: Group,
    capture: Capture,
    warn: Callable[[str], None],
    state: dict[str, Any] | None = None,
    checkpoint: Checkpoint | None = None,
) -> Training:
    """A new model, or with `state` the one in the `checkpoint` that rank 0 has."""
    started = time.monotonic()
    if state:
        coordinates = Coordinates(tuple(state["coordinates"]["centre"]), state["coordinates"]["unit"])
    else:
        coordinates = training_coordinates([plan.cameras[view] for view in plan.train_views], capture.points)
    scene = load_scene(capture, plan, coordinates, group)
    trying = time.monotonic()
    trial_step(engine)
    started += one_time_seconds(trying)
    corrections = Corrections(plan.config, scene.cameras, plan.train_views)
    if state:
        counters = Counters(**state["counters"])
        corrections.restore(state["corrections"])
        shard = restore_shard(checkpoint, counters, plan, group)
    else:
        shard, count = seed_shard(scene, plan, group, warn)
        counters = Counters(seeds=count, gaussians=count, next_id=count)
    training = Training(plan, engine, group, scene, shard, counters, corrections, started)
    rebalance(training)
    return training


@dataclass(frozen=True)
class _Earlier:
    """What the run folder holds of the same run."""

    batch_size: int | None = None
    metrics: dict[str, Any] | None = None
    checkpoint: Checkpoint | None = None

    def shared(self) -> tuple[Any, Any, Any]:
        return self.batch_size, self.metrics, self.checkpoint and self.checkpoint.state


def _with_batch_size(config: Config, earlier: int | None) -> Config:
    """A resumed run keeps its batch size on any number of ranks."""
    return config.model_copy(update={"batch_size": config.batch_size or earlier})


def _look_at(
    folder: RunFolder, config: Config, capture: Capture, engine: str, ranks: int, warn: Callable[[str], None]
) -> _Earlier:
    if folder.is_empty():
        return _Earlier()
    way_out = "Choose another --out, or replace it with --overwrite."
    if not folder.config.is_file():
        raise InputError(f"{folder.path}: not empty, and not a run.\n{way_out}")
    stored = folder.read_config()
    wanted = make_plan(_with_batch_size(config, stored.batch_size), capture, engine, ranks).config
    metrics = folder.finished_metrics()
    checkpoint = None if metrics else folder.newest_checkpoint(warn)
    record = metrics or (checkpoint.state if checkpoint else None)
    if record["capture_fingerprint"] != capture.fingerprint if record else stored.capture != wanted.capture:
        raise InputError(f"{folder.path}: this run is of another capture, or the capture has changed.\n{way_out}")
    if checkpoint:  # it has the last word, in case config.yaml was edited
        stored = merge_options(Options(str(checkpoint.folder), checkpoint.state["config"]))
    if differences := recipe_differences(stored, wanted):
        raise InputError(
            f"{folder.path}: this run has other options ({'; '.join(differences)}).\n"
            f"{way_out} To continue it as it was: splat train --resume {folder.path}"
        )
    return _Earlier(stored.batch_size, metrics, checkpoint)


def _check_ranks_agree(group: Group, engine: Engine, capture: Capture) -> None:
    everyone = group.all_values([engine.name, capture.fingerprint])
    for rank, (name, fingerprint) in enumerate(everyone):
        if name != everyone[0][0]:
            raise InputError(f"rank 0 would use the {everyone[0][0]} and rank {rank} the {name}. Set --device.")
        if fingerprint != everyone[0][1]:
            raise InputError(f"{capture.root}: ranks 0 and {rank} see different captures. Copy it again.")
