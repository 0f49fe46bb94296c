"""Builds the parts of a run from its plan: the scene, the photos, the objective, the strategy and the state."""

from dataclasses import dataclass

import torch

from splatapp.capture.capture import Capture
from splatapp.core.progress import Progress, Warn, unreported
from splatapp.parallel.group import Group
from splatapp.render.checks.trial import trial_step
from splatapp.render.engine import Engine
from splatapp.runs.manifest import Counters, Phase
from splatapp.train.context import Context
from splatapp.train.control.clock import RunClock
from splatapp.train.corrections.learnt import Corrections
from splatapp.train.corrections.looks import start_from_exif
from splatapp.train.corrections.poses import pose_correction
from splatapp.train.densify.memory_budget import room_for_photos
from splatapp.train.densify.population import Population
from splatapp.train.densify.rebalance import rebalance
from splatapp.train.densify.selection import most_visible
from splatapp.train.densify.strategy import Strategy, make_strategy
from splatapp.train.images.cache import loading_images
from splatapp.train.init.seeds import initial_shard
from splatapp.train.plan import Plan
from splatapp.train.plugins import Plugins
from splatapp.train.scene import Scene
from splatapp.train.setup.coordinates import training_coordinates
from splatapp.train.setup.existing_run import ExistingRun
from splatapp.train.setup.restore import restore_state
from splatapp.train.sky.dome import Sky
from splatapp.train.sky.seeds import SkySeeds
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.objective import Objective
from splatapp.train.step.runner import StepRunner
from splatapp.train.step.sampler import ViewSampler
from splatapp.train.step.schedule import shrink_factor

_QUICK_PHOTO_BYTES = 2e8  # fewer load too soon to need a progress bar


@dataclass(frozen=True)
class Trainer:
    """The parts, for the code that wires a run together. Everything else takes only the parts that it uses."""

    plan: Plan
    scene: Scene
    sampler: ViewSampler
    runtime: Runtime
    objective: Objective
    strategy: Strategy
    runner: StepRunner
    state: TrainState
    sky: Sky | None


def build_trainer(
    plan: Plan,
    capture: Capture,
    engine: Engine,
    group: Group,
    warn: Warn,
    *,
    plugins: Plugins = Plugins(),  # noqa: B008
    existing: ExistingRun = ExistingRun(),  # noqa: B008
    clock: RunClock | None = None,
    progress: Progress = unreported,
) -> Trainer:
    """With a new model, or with the one in the `existing` run's checkpoint. It is a collective."""
    config, manifest = plan.config, existing.manifest
    sampler = ViewSampler(plan.train_views, plan.cameras, plan.batch_size, config.seed)
    own_views = [*sampler.hosted_views(group.rank, group.size), *plan.test_views[group.rank :: group.size]]
    progress = progress if plan.photo_bytes > _QUICK_PHOTO_BYTES else unreported
    smallest_side = min(min(camera.width, camera.height) for camera in plan.cameras)
    shrink = shrink_factor(config, manifest.counters.progress if manifest else 0.0, smallest_side)

    with loading_images(capture, plan, own_views, shrink, group, progress) as images:
        train_cameras = [plan.cameras[view] for view in plan.train_views]
        coordinates = manifest.coordinates if manifest else training_coordinates(train_cameras, capture.points)
        scene = Scene(capture, coordinates, plan.cameras, plan.train_views, plan.test_views)
        runtime = Runtime(engine, group, images)
        with (clock or RunClock()).one_time_work():
            trial_step(engine)
        if (free := engine.free_memory()) is not None:
            images.keep_on_device(room_for_photos(plan, free))

        context = Context(config, scene, engine, plugins)
        objective = Objective(context)
        learnt = [correction for own in objective.corrections.values() for correction in own]
        learnt += [pose_correction(scene)] if config.refine_poses else []
        corrections = Corrections(learnt, len(scene.cameras), scene.train_views, scene.siblings)
        sky = _sky(scene, runtime, plan, warn)
        if manifest:
            state = restore_state(manifest, existing.checkpoint, corrections, group, config)
            _trim_to_budget(state, runtime, plan)
        else:
            state = _first_state(scene, runtime, plan, corrections, sky, warn)
    rebalance(state.shard, group, plan, state.counters.step)
    runner = StepRunner(runtime, objective, sampler, warn, feedback=bool(config.time_limit), replay=config.cuda_graph)
    return Trainer(plan, scene, sampler, runtime, objective, make_strategy(context), runner, state, sky)


def _sky(scene: Scene, runtime: Runtime, plan: Plan, warn: Warn) -> Sky | None:
    sky = Sky(scene, runtime.images.host, plan.config, runtime.group) if plan.config.sky else None
    if sky and not sky.is_seen:
        warn("no open sky was found in the photos, so there is no dome. Only blue or bright white sky is recognised.")
        return None
    return sky


def _first_state(
    scene: Scene, runtime: Runtime, plan: Plan, corrections: Corrections, sky: Sky | None, warn: Warn
) -> TrainState:
    if plan.config.exposure and plan.conditions:
        start_from_exif(corrections, scene, plan.conditions.exif_response)
    of_sky = SkySeeds(sky, scene, corrections.gains(sky.views)) if sky else None
    shard, count = initial_shard(scene, runtime.images.host, plan.config, runtime.group, warn, of_sky)
    backdrop = len(of_sky.backdrop) if of_sky else 0
    return TrainState(
        shard, Counters(initial_gaussians=count, gaussians=count, next_id=count, backdrop=backdrop), corrections
    )


def _trim_to_budget(state: TrainState, runtime: Runtime, plan: Plan) -> None:
    """A run that is resumed with a lower `max_gaussians` loses its least visible Gaussians."""
    if state.counters.gaussians > plan.max_gaussians:
        state.shard.visibilities.masked_fill_(state.shard.ids < state.counters.backdrop, 1e9)  # it stays, seen or not
        keep = most_visible(state.shard, plan.max_gaussians, runtime.group, plan.config.slice_bytes)
        Population(state, runtime, plan).edit(keep, copies=torch.zeros_like(keep))
        state.phase, state.counters.view_overlap = Phase.TRAINING, {}  # its survey, if it had one, is out of date
