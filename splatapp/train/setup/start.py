"""Starts a job: chooses the engine, opens the capture, plans the run, and claims its folder."""

from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import cache
from typing import Any

from splatapp.capture.capture import Capture, open_capture
from splatapp.config.options import Config
from splatapp.config.resume import earlier_rules
from splatapp.config.sizing import SIZING, Sizing
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, Warn
from splatapp.parallel.group import Group
from splatapp.render.choose import build_for_ranks, choose_engine
from splatapp.render.engine import Engine
from splatapp.runs.folder import RunFolder
from splatapp.runs.placement import refuse_inside_capture
from splatapp.simd.jit import on_first_compile
from splatapp.train.conditions.findings import Conditions, depends_on_photos, settled
from splatapp.train.conditions.measure import measure_conditions
from splatapp.train.control.clock import RunClock
from splatapp.train.densify.memory_budget import gaussians_that_fit
from splatapp.train.depth.sources import depth_source
from splatapp.train.events import Finished, Listener, Note, Planned, Working
from splatapp.train.job import Job
from splatapp.train.plan import Plan, make_plan
from splatapp.train.plugins import Plugins, load_plugins
from splatapp.train.setup.claim import claiming
from splatapp.train.setup.existing_run import ExistingRun, find_existing_run, run_to_replace
from splatapp.train.setup.isolation import isolated
from splatapp.train.setup.trainer import Trainer, build_trainer


def start_job(
    job: Job, folder: RunFolder, group: Group, clock: RunClock, listen: Listener, stack: ExitStack
) -> Trainer | None:
    """None for a dry run or a finished one. `stack` gets the folder's lock and the photos to release."""
    config = job.config

    def warn(text: str) -> None:
        listen(Note(text, warning=True))

    def progress(label: str, done: int, total: int) -> None:
        listen(Working(label, done, total))

    if group.rank == 0 and not folder.is_run():
        refuse_inside_capture(folder.path, config.capture)
    plugins = load_plugins(config, lambda text: listen(Note(text)), job.objects)
    with clock.one_time_work():
        engine = choose_engine(config.device, warn, group.local_rank, group.local_size, config.gpu_engine)
    with clock.one_time_work():
        job = replace(job, config=config.model_copy(update=group.broadcast(lambda: _stored_rules(job, folder))))
        config, warn_once = job.config, cache(warn)
        capture = _open_capture(job, progress, warn_once)
    _check_ranks_agree(group, engine, capture, plugins)
    group.connect(engine.device, config.timeout_seconds)
    for text in capture.notes:
        listen(Note(text))
    for text in capture.warnings:
        warn_once(text)

    def plan_for(options: Config, sizing: Sizing = SIZING) -> Plan:
        return make_plan(options, capture, engine.device_kind, max(group.size, config.ranks or 1), sizing)

    existing = ExistingRun()
    if group.rank == 0 and not job.dry_run:
        stack.enter_context(folder.locked())
        if job.overwrite:
            existing = run_to_replace(folder, job, warn)
        else:
            inherit = ("batch_size",) if engine.free_memory() is None else ("batch_size", "max_gaussians")
            existing = find_existing_run(
                folder, job, capture.fingerprint, plugins.inputs, lambda *x: plan_for(*x).config, inherit, warn
            )
    existing = existing.broadcast(group)
    if existing.metrics:
        again = "" if group.rank or folder.foreign_files() else " Use --overwrite to train it again."
        listen(Note(f"{folder.path} is finished already.{again}"))
        listen(Finished(folder.path, existing.metrics))
        return None

    config = config.model_copy(update=existing.inherited)
    plan = plan_for(config)
    if config.max_gaussians is None and (free := engine.free_memory()) is not None:
        # A default budget is no more than the fullest GPU has room for.
        budget = min(plan.max_gaussians, gaussians_that_fit(plan, min(group.all_gather(free))))
        plan = plan_for(config.model_copy(update={"max_gaussians": budget}))
    found = None
    if depends_on_photos(config) and not existing.manifest:
        found = Conditions._make(group.broadcast(lambda: list(measure_conditions(capture, plan))))
    has_faces = any(view.face for view in capture.views)
    source = {"depth_from": depth_source(config, capture, plan.train_views, warn)}
    plan = replace(plan, config=settled(plan.config, found, has_faces).model_copy(update=source), conditions=found)
    listen(Planned(plan))
    if config.grow_from > config.grow_until > 0:
        warn(f"densify_from is after densify_until, {config.grow_until:g}, so the model will grow little if at all.")
    if job.dry_run:
        return None

    claim = claiming(folder, plan.config, capture.fingerprint, plugins.inputs, existing, warn)
    with claim if group.rank == 0 else nullcontext():
        if config.isolate:
            with clock.one_time_work():
                capture = isolated(capture, plan, folder, group, engine.device, progress, warn)
        trainer = build_trainer(
            plan, capture, engine, group, warn, plugins=plugins, existing=existing, clock=clock, progress=progress
        )
        stack.callback(trainer.runtime.images.close)
    if "init" in existing.inherited and not existing.manifest:
        listen(Note(f"Refining in place. The model that it begins from is kept as {plan.config.init}."))
    if existing.manifest:
        clock.add(trainer.state.counters.seconds)
        listen(Note(f"Resuming from step {trainer.state.counters.step:,}."))
    return trainer


def _stored_rules(job: Job, folder: RunFolder) -> dict[str, Any]:
    with suppress(InputError):  # `find_existing_run` reports a damaged config.
        if not job.overwrite and folder.is_run():
            return earlier_rules(folder.read_config(), job.config)
    return {}


def _open_capture(job: Job, progress: Progress, warn: Warn) -> Capture:
    assert job.config.capture is not None
    if not job.dry_run:
        return open_capture(job.config.capture, job.config, progress, warn_early=warn)
    from splatapp.capture.describe import open_as_it_is  # late, because it loads FFmpeg

    return open_as_it_is(job.config.capture, job.config)


def ready_engine(config: Config, local_ranks: int, listen: Listener) -> bool:
    """Compile or build once, before the ranks start. Returns whether they can use GPUs."""
    with on_first_compile(lambda text: listen(Note(text))):
        return build_for_ranks(config.device, local_ranks, lambda x: listen(Note(x, warning=True)), config.gpu_engine)


def _check_ranks_agree(group: Group, engine: Engine, capture: Capture, plugins: Plugins) -> None:
    digests = " ".join(each.sha256 for each in plugins.inputs.values())
    everyone = group.all_gather([engine.device_kind, capture.fingerprint, digests])
    for rank, (kind, fingerprint, code) in enumerate(everyone):
        if kind != everyone[0][0]:
            raise InputError(f"rank 0 would use the {everyone[0][0]} and rank {rank} the {kind}. Set --device.")
        if fingerprint != everyone[0][1]:
            raise InputError(f"{capture.root}: ranks 0 and {rank} see different captures. Copy it again.")
        if code != everyone[0][2]:
            raise InputError(f"ranks 0 and {rank} have different code for the loss or strategy. Copy it again.")
