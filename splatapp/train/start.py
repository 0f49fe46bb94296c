"""From options to a running loop: choose the engine, read the capture, and begin or resume."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from splatapp.capture.capture import Capture, open_capture
from splatapp.capture.describe import open_as_it_is
from splatapp.config.options import Config
from splatapp.config.resume import recipe_differences
from splatapp.core.control import ControlFlags
from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported
from splatapp.parallel.group import Group
from splatapp.render.checks.trial import trial_step
from splatapp.render.choose import build_for_ranks, choose_engine
from splatapp.render.engine import Engine
from splatapp.runs.checkpoint import Checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.metrics import Metrics
from splatapp.simd.jit import on_first_compile
from splatapp.simd.threads import using_threads
from splatapp.system.cores import available_cores
from splatapp.train.budget import gaussians_that_fit, room_for_photos
from splatapp.train.corrections import Corrections
from splatapp.train.densify.population import Population
from splatapp.train.earlier import Earlier, look_at
from splatapp.train.events import Finished, Listener, Note, Planned, Working
from splatapp.train.init.seeds import seed_shard
from splatapp.train.loop import run_loop
from splatapp.train.plan import Plan, make_plan
from splatapp.train.plugins import load_plugins
from splatapp.train.preview import most_visible
from splatapp.train.rebalance import rebalance
from splatapp.train.saving import restore_shard
from splatapp.train.scene import load_scene, training_coordinates
from splatapp.train.state import Counters, Training

_USUAL_START_SECONDS = 3.0
_QUICK_PHOTO_BYTES = 2e8  # fewer load too soon to need a progress bar


@dataclass(frozen=True, kw_only=True)
class Job:
    config: Config
    out: Path
    overwrite: bool = False
    resuming: bool = False  # by --resume, which may lower what the run needs of memory
    dry_run: bool = False
    started: float = field(default_factory=time.monotonic)  # from when the run's seconds count


def run_job(job: Job, group: Group, listen: Listener, flags: ControlFlags) -> int:
    """Called on every rank. Returns 0, or the signal that stopped the run."""
    folder = RunFolder(job.out)
    with ExitStack() as stack:
        stack.enter_context(using_threads(job.config.threads or max(1, available_cores() // group.local_size)))
        stack.enter_context(on_first_compile(lambda text: listen(Note(text))))
        training = _start(job, folder, group, listen, stack)
        return run_loop(training, folder, listen, flags) if training else 0


def _start(job: Job, folder: RunFolder, group: Group, listen: Listener, stack: ExitStack) -> Training | None:
    """None if there is nothing to train."""
    config = job.config

    def warn(text: str) -> None:
        listen(Note(text, warning=True))

    def progress(label: str, done: int, total: int) -> None:
        listen(Working(label, done, total))

    plugins = load_plugins(config, lambda text: listen(Note(text)))
    choosing = time.monotonic()
    engine = choose_engine(config.device, warn, group.local_rank, group.local_size)
    uncounted_seconds, opening = one_time_seconds(choosing), time.monotonic()
    assert config.capture is not None
    open_it = open_as_it_is if job.dry_run else partial(open_capture, progress=progress)
    capture = open_it(config.capture, config)
    uncounted_seconds += one_time_seconds(opening)
    _check_ranks_agree(group, engine, capture)
    group.connect(engine.device, config.timeout_seconds)
    for note in (*map(Note, capture.notes), *(Note(text, warning=True) for text in capture.warnings)):
        listen(note)

    def planned(options: Config) -> Plan:
        return make_plan(options, capture, engine.name, max(group.size, config.ranks or 1))

    found = Earlier()
    if group.rank == 0 and not job.dry_run:
        stack.enter_context(folder.locked())
        if not job.overwrite:
            settle = ("batch_size",) if engine.free_memory() is None else ("batch_size", "max_gaussians")
            found = look_at(folder, config, capture, lambda x: planned(x).config, settle, job.resuming, warn)
    settled, metrics, state = group.broadcast(found.shared)
    if metrics:
        listen(Note(f"{folder.path} is finished already. Use --overwrite to train it again."))
        listen(Finished(folder.path, Metrics(**metrics)))
        return None
    config = config.model_copy(update=settled)
    plan = planned(config) if config.max_gaussians else _fitted_to_memory(planned(config), capture, engine, group)
    listen(Planned(plan))
    if job.dry_run:
        return None

    # The config is written early, so that a run killed while loading can be resumed. But an earlier run is
    # replaced only when the new one is known to start.
    is_new = group.rank == 0 and folder.is_empty()
    if is_new:
        folder.write_config(plan.config)
    preparing = time.monotonic()
    try:
        training = prepare(plan, engine, group, capture, warn, state, found.checkpoint, progress)
    except InputError:
        if is_new:
            folder.config.unlink()
        raise
    stack.callback(training.scene.close)
    if group.rank == 0 and job.overwrite:
        folder.clear()
    if group.rank == 0 and (job.overwrite or _outdates(plan.config, folder.read_config())):
        folder.write_config(plan.config)
    if state:
        listen(Note(f"Resuming from step {training.counters.step:,}."))
    training.plugins = plugins
    training.started += job.started + uncounted_seconds - preparing
    return training


def _outdates(config: Config, stored: Config) -> bool:
    return config.capture != stored.capture or bool(recipe_differences(stored, config))


def ready_engine(device: str, local_ranks: int, listen: Listener) -> bool:
    """Do the one-time work before ranks start. Returns whether they can use GPUs."""
    with on_first_compile(lambda text: listen(Note(text))):
        return build_for_ranks(device, local_ranks, lambda text: listen(Note(text, warning=True)))


def one_time_seconds(since: float) -> float:
    """The part of a start that went on compiling or recovering poses, which a run's clock does not count."""
    return max(0.0, time.monotonic() - since - _USUAL_START_SECONDS)


def prepare(
    plan: Plan,
    engine: Engine,
    group: Group,
    capture: Capture,
    warn: Callable[[str], None],
    state: dict[str, Any] | None = None,
    checkpoint: Checkpoint | None = None,
    progress: Progress = unreported,
) -> Training:
    """A new model, or with `state` the one in the `checkpoint` that rank 0 has."""
    started = time.monotonic()
    if state:
        coordinates = Coordinates(tuple(state["coordinates"]["centre"]), state["coordinates"]["unit"])
    else:
        coordinates = training_coordinates([plan.cameras[view] for view in plan.train_views], capture.points)
    scene = load_scene(
        capture, plan, coordinates, group, progress if plan.photo_bytes > _QUICK_PHOTO_BYTES else unreported
    )
    trying = time.monotonic()
    trial_step(engine)
    if (free := engine.free_memory()) is not None:
        engine.keep_photos(room_for_photos(plan, free))
    started += one_time_seconds(trying)
    corrections = Corrections(plan.config, scene.cameras, plan.train_views)
    if state:
        counters = Counters(**state["counters"] | {"most_that_fit": None})  # there may be more memory now
        corrections.restore(state["corrections"])
        shard = restore_shard(checkpoint, state, plan, group)
    else:
        shard, count = seed_shard(scene, plan, group, warn)
        counters = Counters(initial_gaussians=count, gaussians=count, next_id=count)
    training = Training(plan, engine, group, scene, shard, counters, corrections, started)
    if counters.gaussians > plan.max_gaussians:  # resumed with a lower budget
        Population(training).edit(most_visible(training, plan.max_gaussians), torch.zeros_like(shard.degrees))
        counters.view_overlap = {}  # so that a run that had ended is surveyed and saved again
    rebalance(training)
    return training


def _fitted_to_memory(plan: Plan, capture: Capture, engine: Engine, group: Group) -> Plan:
    """A default budget is no more than the fullest GPU has room for."""
    if (free := engine.free_memory()) is None:
        return plan
    budget = min(plan.max_gaussians, gaussians_that_fit(plan, min(group.all_gather(free))))
    return make_plan(plan.config.model_copy(update={"max_gaussians": budget}), capture, engine.name, plan.ranks)


def _check_ranks_agree(group: Group, engine: Engine, capture: Capture) -> None:
    everyone = group.all_gather([engine.name, capture.fingerprint])
    for rank, (name, fingerprint) in enumerate(everyone):
        if name != everyone[0][0]:
            raise InputError(f"rank 0 would use the {everyone[0][0]} and rank {rank} the {name}. Set --device.")
        if fingerprint != everyone[0][1]:
            raise InputError(f"{capture.root}: ranks 0 and {rank} see different captures. Copy it again.")
