"""One training step, the same on one rank or many. `runner.py` deals with its faults and reads its result."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from splatapp.core.tensors.jagged import Jagged
from splatapp.render.engine import Engine, Projection
from splatapp.train.corrections.poses import POSE, pose_gradients
from splatapp.train.shard import Shard
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.batch import Batch
from splatapp.train.step.collectives import StepCollectives
from splatapp.train.step.objective import Objective
from splatapp.train.step.schedule import StepSettings
from splatapp.train.step.status import StepStatus


@dataclass(frozen=True)
class Gradients:
    """This rank's part of a batch's mean loss, and of its gradients."""

    projection: Projection
    loss: Tensor  # []
    grad_splats2d: Tensor  # [M, SPLAT2D_WIDTH] of each view's own loss
    grad_params: Tensor  # [U, A] for the rows `projection.index.distinct`
    grad_corrections: Tensor  # [B, corrections.width]


def train_step(
    runtime: Runtime,
    objective: Objective,
    state: TrainState,
    batch: Batch,
    settings: StepSettings,
    collectives: StepCollectives,
) -> StepStatus:
    """Nothing changes unless the status is usable, which a GPU decides without asking the host."""
    gradients = differentiate(runtime, objective, state, batch, settings, collectives)
    runtime.images.prefetch(batch.upcoming_photos(runtime.group))
    status = collectives.all_reduce(gradients.loss, gradients.grad_splats2d.sum(), gradients.grad_corrections)
    gate = status.is_usable
    _accumulate_stats(runtime.engine, state.shard, batch, gradients, gate)

    shard, rows, grad_params = state.shard, gradients.projection.index.distinct, gradients.grad_params
    if not settings.sparse_adam:
        rows, grad_params = _for_every_row(rows, grad_params, len(shard))
    for regulariser in objective.regularisers:
        regulariser.add_gradients(shard.params, rows, grad_params, state.counters.gaussians)
    runtime.engine.adam(shard.params, shard.moments, rows, grad_params, replace(settings.adam, gate=gate))
    return status


def differentiate(
    runtime: Runtime,
    objective: Objective,
    state: TrainState,
    batch: Batch,
    settings: StepSettings,
    collectives: StepCollectives,
) -> Gradients:
    """Project, exchange, rasterise and take the loss; then the same stages backward."""
    engine, params, corrections = runtime.engine, state.shard.params, state.corrections
    loss, grad_corrections = params.new_zeros(()), params.new_zeros(len(batch), corrections.width)

    projection = engine.project(params, batch.cameras, settings.sh_degree, antialiased=settings.antialiased)
    grad_arrivals = []
    for item, splats2d, ids in collectives.deliver(projection.splats2d, projection.index.gather(state.shard.ids)):
        view = batch.training_view(item, runtime.images)
        frame, saved = engine.rasterise(splats2d, ids, view.camera, view.background, channels=objective.channels)
        view_loss, grad_frame = objective.differentiate(frame, view, corrections, grad_corrections[item])
        grad_arrivals.append(engine.rasterise_backward(saved, grad_frame))
        loss += view_loss
        del view, frame, saved, grad_frame  # so that the next view reuses their memory

    grad_splats2d = collectives.send_back(grad_arrivals, like=projection.splats2d.values)
    grad_rows = engine.project_backward(projection, grad_splats2d, scale=1 / len(batch))
    if POSE in corrections.learnt:
        grad_poses = pose_gradients(batch.cameras, params, projection, grad_rows)
        grad_corrections[:, corrections.columns[POSE]] = grad_poses
    grad_params = projection.index.sum(grad_rows)  # over the views that share a Gaussian
    return Gradients(projection, loss / len(batch), grad_splats2d, grad_params, grad_corrections)


def _accumulate_stats(engine: Engine, shard: Shard, batch: Batch, gradients: Gradients, gate: Tensor) -> None:
    offsets = gradients.projection.splats2d.offsets
    segments = Jagged(gradients.projection.index.ids, offsets), Jagged(gradients.grad_splats2d, offsets)
    for visit, camera, rows, grad_splats2d in zip(batch.visits, batch.cameras, *segments, strict=True):
        engine.accumulate_stats(shard.stats, rows, grad_splats2d, camera, batch.shrink**2, visit.repeated, gate)


def _for_every_row(rows: Tensor, gradients: Tensor, count: int) -> tuple[Tensor, Tensor]:  # [U], [U, A]
    """The rows [count] and gradients [count, A] of a dense Adam step."""
    dense = gradients.new_zeros(count, gradients.shape[1]).index_copy_(0, rows.long(), gradients)
    return torch.arange(count, dtype=rows.dtype, device=rows.device), dense
