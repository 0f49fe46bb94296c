"""One training step, the same on one rank or many. `runner.py` deals with its faults and reads its result."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from splatapp.core.tensors.jagged import Jagged
from splatapp.render.engine import PLANAR, Engine, FusingEngine, Projection, StatsStep
from splatapp.render.surfaces import Medians
from splatapp.train.corrections.poses import POSE, pose_gradients
from splatapp.train.shard import Shard
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.batch import Batch
from splatapp.train.step.buffers import Buffers
from splatapp.train.step.collectives import StepCollectives
from splatapp.train.step.inputs import StepInputs
from splatapp.train.step.objective import Objective
from splatapp.train.step.paces import paces
from splatapp.train.step.status import StepStatus, pack


@dataclass(frozen=True)
class Gradients:
    """This rank's part of a batch's mean loss, and of its gradients."""

    projection: Projection
    loss: Tensor  # []
    grad_splats2d: Tensor  # [M, SPLAT2D_WIDTH] of each view's own loss
    grad_params: Tensor | None  # [U, A] for the rows `projection.index.distinct`, if they were asked for
    grad_corrections: Tensor  # [B, corrections.width]


def train_step(
    runtime: Runtime,
    objective: Objective,
    state: TrainState,
    inputs: StepInputs,
    buffers: Buffers,
    collectives: StepCollectives,
) -> StepStatus:
    """Nothing changes unless the status is usable, which a GPU decides without asking the host."""
    engine, shard, settings = runtime.engine, state.shard, inputs.settings
    fused = isinstance(engine, FusingEngine) and not _needs_grad_params(objective, state, inputs)
    gradients = differentiate(runtime, objective, state, inputs, buffers, collectives, to_params=not fused)
    hidden = float(bool(objective.regularisers))  # a penalty is meant above all for what does not show
    pace = paces(gradients.projection, gradients.grad_splats2d, inputs.batch, hidden) if settings.sparse_adam else None
    checksum, from_host = gradients.grad_splats2d.sum(), inputs.numbers.status
    status = collectives.all_reduce(
        pack(gradients.loss, checksum, buffers.usage(), from_host, gradients.grad_corrections)
    )
    gate, index = status.is_usable, gradients.projection.index
    _accumulate_stats(engine, shard, inputs.batch, gradients, gate)
    if pace is not None and state.counters.backdrop:
        pace = pace * (shard.ids.index_select(0, index.distinct) >= state.counters.backdrop)

    adam = replace(settings.adam, rates=inputs.numbers.rates, gate=gate, count=index.distinct_count, paces=pace)
    rows, grad_params = index.distinct, gradients.grad_params
    if grad_params is None:
        assert isinstance(engine, FusingEngine)
        engine.descend(gradients.projection, gradients.grad_splats2d, shard.moments, adam)
        return status
    if not settings.sparse_adam:
        (rows, grad_params), adam = _for_every_row(rows, grad_params, len(shard)), replace(adam, count=None)
    for regulariser in objective.regularisers:
        regulariser.add_gradients(shard.params, rows, grad_params, state.counters.gaussians)
    engine.adam(shard.params, shard.moments, rows, grad_params, adam)
    return status


def differentiate(
    runtime: Runtime,
    objective: Objective,
    state: TrainState,
    inputs: StepInputs,
    buffers: Buffers,
    collectives: StepCollectives,
    *,
    to_params: bool = True,
) -> Gradients:
    """Project, exchange, rasterise and take the loss; then the same stages backward."""
    engine, params, columns, numbers = runtime.engine, state.shard.params, state.corrections.columns, inputs.numbers
    loss, grad_corrections, views = params.new_zeros(()), torch.zeros_like(numbers.corrections), len(inputs.batch)

    projection, channels = buffers.project(params, inputs), objective.channels(inputs.settings)
    if channels & PLANAR:
        projection = engine.with_planes(projection)
    grad_arrivals = []
    for arrival in collectives.deliver(projection.splats2d, projection.index.gather(state.shard.ids)):
        view, (_, splats2d, ids) = inputs.view(arrival.item), arrival
        frame, saved = buffers.rasterise(arrival, inputs, channels)
        if medians := Medians.wanted(engine, splats2d, ids, view.camera, channels):
            frame = medians.added_to(frame, splats2d)
        learnt = numbers.corrections[arrival.item], grad_corrections[arrival.item]
        view_loss, grad_frame = objective.differentiate(frame, view, inputs.settings, columns, *learnt)
        grad_arrivals.append(engine.rasterise_backward(saved, grad_frame, inputs.settings.economy))
        if medians:
            medians.add_gradient(grad_arrivals[-1], grad_frame)
        loss += view_loss
        del frame, saved, grad_frame  # so that the next view reuses their memory

    grad_splats2d = collectives.send_back(grad_arrivals, like=projection.splats2d.values)
    if not to_params:
        return Gradients(projection, loss / views, grad_splats2d, None, grad_corrections)
    grad_rows = engine.project_backward(projection, grad_splats2d, scale=1 / views)
    if POSE in state.corrections.learnt:
        grad_corrections[:, columns[POSE]] = pose_gradients(numbers.positions, params, projection, grad_rows)
    grad_params = projection.index.sum(grad_rows)  # over the views that share a Gaussian
    return Gradients(projection, loss / views, grad_splats2d, grad_params, grad_corrections)


def _needs_grad_params(objective: Objective, state: TrainState, inputs: StepInputs) -> bool:
    """Whether anything has to be done with them before Adam."""
    is_plain = len(inputs.batch) == 1 and inputs.settings.sparse_adam
    return not is_plain or bool(objective.regularisers) or POSE in state.corrections.learnt


def _accumulate_stats(engine: Engine, shard: Shard, batch: Batch, gradients: Gradients, gate: Tensor) -> None:
    offsets, counts = gradients.projection.splats2d.offsets, gradients.projection.counts
    segments = Jagged(gradients.projection.index.ids, offsets), Jagged(gradients.grad_splats2d, offsets)
    for item, (rows, grad_splats2d) in enumerate(zip(*segments, strict=True)):
        camera, count = batch.cameras[item], None if counts is None else counts[item]
        step = StatsStep((camera.width, camera.height), batch.shrink**2, batch.visits[item].repeated, gate, count)
        engine.accumulate_stats(shard.stats, rows, grad_splats2d, step)


def _for_every_row(rows: Tensor, gradients: Tensor, count: int) -> tuple[Tensor, Tensor]:  # [U], [U, A]
    """The rows [count] and gradients [count, A] of a dense Adam step."""
    dense = gradients.new_zeros(count, gradients.shape[1]).index_copy_(0, rows.long(), gradients)
    return torch.arange(count, dtype=rows.dtype, device=rows.device), dense
