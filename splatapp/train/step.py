"""One step: project, exchange, blend, loss, and back again. Every rank makes the same four collectives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.devices import upload_like
from splatapp.core.errors import is_out_of_memory
from splatapp.core.jagged import Jagged
from splatapp.core.params import QUATS
from splatapp.parallel.exchange import Exchange
from splatapp.render.engine import Projection
from splatapp.train.corrections import CORRECTION_WIDTH, GAINS, POSE, pose_gradient
from splatapp.train.objective import ViewGradients, differentiate_view
from splatapp.train.queues import Visit
from splatapp.train.scene import shrunk_camera
from splatapp.train.schedule import active_sh_degree, adam_step, shrink_factor
from splatapp.train.state import StepRecord, Training

T = TypeVar("T")
Regulariser = Callable[[Tensor, Tensor], None]
_STEPS_AHEAD = 4  # for which photos are decoded


@dataclass(frozen=True)
class Delivery:
    """A batch of cameras, projected on every rank and sent to the ranks that hold their photos."""

    projection: Projection
    exchange: Exchange
    arrived: list[tuple[int, Tensor, Tensor]]  # for each camera at home here: its place, rows and ids


def deliver(training: Training, params: Tensor, ids: Tensor, cameras: Sequence[Camera], sh_degree: int) -> Delivery:
    projection = training.engine.project(params, cameras, sh_degree, antialiased=training.config.antialiased)
    return _exchanged(training, projection, ids)


def _exchanged(training: Training, projection: Projection, ids: Tensor) -> Delivery:
    exchange = Exchange(training.group, projection.splats2d.offsets)
    segments = exchange.deliver(projection.splats2d.values, projection.index.gather(ids))
    arrived = [(item, *segment) for item, segment in zip(exchange.items, segments, strict=True)]
    return Delivery(projection, exchange, arrived)


@dataclass(frozen=True)
class Backward:
    """This rank's part of a batch's loss and gradients."""

    cameras: list[Camera]
    projection: Projection
    loss: Tensor  # []
    grad_splats2d: Tensor  # [M, SPLAT2D_WIDTH] of each view's own loss
    grad_params: Tensor  # [U, A] of the mean loss, for the rows `projection.index.distinct`
    correction_gradients: Tensor  # [B, CORRECTION_WIDTH]


def differentiate(training: Training, views: Sequence[int], sh_degree: int, shrink: int = 1) -> Backward:
    engine, config, params = training.engine, training.config, training.shard.params
    cameras = [shrunk_camera(training.corrections.camera(view), shrink) for view in views]
    project = partial(engine.project, cameras=cameras, sh_degree=sh_degree, antialiased=config.antialiased)
    projection = _if_it_fits(training, lambda: project(params)) or project(params[:0])
    delivery = _exchanged(training, projection, training.shard.ids)
    total, grad_correction, results = params.new_zeros(()), params.new_zeros(len(views), CORRECTION_WIDTH), []
    for item, rows, ids in delivery.arrived:
        work = partial(differentiate_view, training, views[item], shrink, cameras[item], rows, ids)
        found = _if_it_fits(training, work) or ViewGradients(params.new_zeros(()), torch.zeros_like(rows))
        total += found.loss
        results.append(found.grad_splats2d)
        if found.grad_gains is not None:
            grad_correction[item, GAINS] = found.grad_gains
    grad_splats2d = delivery.exchange.send_back(results, like=projection.splats2d.values)

    def back_to_table() -> Tensor:
        grad_rows = engine.project_backward(projection, grad_splats2d, 1 / len(views))
        if config.refine_poses:
            offsets, geometry = projection.splats2d.offsets, projection.index.gather(params[:, : QUATS.stop])
            for item, segments in enumerate(zip(Jagged(geometry, offsets), Jagged(grad_rows, offsets), strict=True)):
                grad_correction[item, POSE] = pose_gradient(cameras[item], *segments)
        return projection.index.sum(grad_rows)

    summed = _if_it_fits(training, back_to_table)
    summed = params[:0] if summed is None else summed
    return Backward(cameras, projection, total / len(views), grad_splats2d, summed, grad_correction)


def _if_it_fits(training: Training, work: Callable[[], T]) -> T | None:
    """A rank that runs out of memory must still make the step's collectives, so that all ranks can save."""
    if not training.short_of_memory:
        try:
            return work()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            training.short_of_memory = True
    return None


class Report(NamedTuple):
    """What the host learns of a step, the same on every rank."""

    step: int  # steps done with this one
    loss: float  # NaN if the step was skipped
    short_of_memory: bool
    controls: list[float]  # summed over the ranks


def take_step(
    training: Training, controls: Sequence[float] = (), regularise: Regulariser | None = None
) -> list[Report]:
    """Returns the reports that have come in: this step's on a CPU, and now and then earlier ones' on a GPU."""
    counters, config, scene = training.counters, training.config, training.scene
    visits, progress = scene.queues.batch(counters.step), training.progress
    shrink = shrink_factor(config, progress, scene.smallest_side)
    backward = differentiate(training, [visit.view for visit in visits], active_sh_degree(config, progress), shrink)
    _look_ahead(training, shrink)

    # A sum is finite only if every term is, and rows are small beside the gradients that come from them.
    flags = upload_like(backward.loss, [math.nan if training.short_of_memory else 0.0, *controls])
    own = [backward.loss[None], backward.grad_splats2d.sum()[None], flags, backward.correction_gradients.flatten()]
    packed = training.group.all_reduce(torch.cat(own))
    _if_it_fits(training, lambda: _update(training, backward, visits, shrink, packed[:3].sum().isfinite(), regularise))
    counters.step += 1
    if counters.step % scene.queues.epoch_steps == 0:
        training.shard.end_epoch(packed[2].isfinite())
    record = StepRecord(counters.step, progress, [visit.view for visit in visits])
    return [_report(training, *arrival) for arrival in training.readback.exchange(record, packed)]


def settle(training: Training) -> list[Report]:
    """The reports that are still outstanding. After this the host's state is as far on as the device's."""
    return [_report(training, *arrival) for arrival in training.readback.drain()]


def _update(
    training: Training,
    backward: Backward,
    visits: Sequence[Visit],
    shrink: int,
    sound: Tensor,
    regularise: Regulariser | None,
) -> None:
    """Nothing changes unless `sound` [], which stays on the device."""
    engine, shard, config, step = training.engine, training.shard, training.config, training.counters.step
    index, offsets = backward.projection.index, backward.projection.splats2d.offsets
    segments = Jagged(index.ids, offsets), Jagged(backward.grad_splats2d, offsets)
    for visit, camera, rows, grad_splats2d in zip(visits, backward.cameras, *segments, strict=True):
        engine.accumulate_stats(shard.tally, rows, grad_splats2d, camera, shrink**2, visit.repeated, sound)
    rows, gradients = index.distinct, backward.grad_params
    if not config.sparse_adam:
        gradients = gradients.new_zeros(len(shard), gradients.shape[1]).index_copy_(0, rows.long(), gradients)
        rows = torch.arange(len(shard), dtype=rows.dtype, device=rows.device)
    if regularise:
        regularise(rows, gradients)
    settings = adam_step(config, training.progress, step + 1, len(visits), training.means_unit)
    engine.adam(shard.params, shard.moments, rows, gradients, replace(settings, gate=sound))


def _look_ahead(training: Training, shrink: int) -> None:
    scene, group, step = training.scene, training.group, training.counters.step
    batches = (scene.queues.batch(step + ahead)[group.rank :: group.size] for ahead in range(1, _STEPS_AHEAD + 1))
    coming = [[(visit.view, shrink) for visit in batch] for batch in batches]
    scene.expect([key for batch in coming for key in batch])
    for key in coming[0]:
        _if_it_fits(training, partial(training.engine.prefetch, key, partial(scene.photo, *key)))


def _report(training: Training, record: StepRecord, values: list[float]) -> Report:
    loss, checksum, memory, *rest = values
    split, corrections = len(rest) - len(record.views) * CORRECTION_WIDTH, training.corrections
    if not math.isfinite(loss + checksum + memory):
        loss = math.nan
        training.counters.skipped_steps += not math.isnan(memory)
    elif corrections.enabled:
        for view, gradient in zip(record.views, np.reshape(rest[split:], (len(record.views), -1)), strict=True):
            corrections.update(view, gradient, record.progress)
    if record.step % training.scene.queues.epoch_steps == 0:
        corrections.recentre()
    return Report(record.step, loss, math.isnan(memory), rest[:split])
