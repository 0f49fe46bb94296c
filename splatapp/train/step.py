"""One step: project, exchange, blend, loss, and back again. Every rank makes the same four collectives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.jagged import Jagged
from splatapp.core.table import QUATS
from splatapp.parallel.exchange import Exchange
from splatapp.render.engine import Frame, LossWeights, Projection
from splatapp.train.corrections import CORRECTION_WIDTH, GAINS, POSE, pose_gradient
from splatapp.train.scene import shrunk_camera
from splatapp.train.schedule import active_sh_degree, adam_step, shrink_factor
from splatapp.train.state import Training


@dataclass(frozen=True)
class Delivery:
    """A batch of cameras, projected on every rank and sent to the ranks that hold their photos."""

    projection: Projection
    exchange: Exchange
    arrived: list[tuple[int, Tensor, Tensor]]  # for each camera at home here: its place, rows and ids


def deliver(training: Training, table: Tensor, ids: Tensor, cameras: Sequence[Camera], sh_degree: int) -> Delivery:
    projection = training.engine.project(table, cameras, sh_degree, antialiased=training.config.antialiased)
    exchange = Exchange(training.group, projection.rows.offsets)
    segments = exchange.deliver(projection.rows.values, projection.index.gather(ids))
    arrived = [(item, *segment) for item, segment in zip(exchange.items, segments, strict=True)]
    return Delivery(projection, exchange, arrived)


@dataclass(frozen=True)
class Backward:
    """This rank's part of a batch's loss and gradients."""

    cameras: list[Camera]
    projection: Projection
    loss: Tensor  # []
    row_gradients: Tensor  # [M, ROW_WIDTH] of each view's own loss
    table_gradients: Tensor  # [U, A] of the mean loss, for the rows `projection.index.distinct`
    correction_gradients: Tensor  # [B, CORRECTION_WIDTH]


def differentiate(training: Training, views: Sequence[int], sh_degree: int, shrink: int = 1) -> Backward:
    engine, config, shard, corrections = (training.engine, training.config, training.shard, training.corrections)
    weights = LossWeights(config.l1_weight, config.l2_weight, config.ssim_weight)
    cameras = [shrunk_camera(corrections.camera(view), shrink) for view in views]
    delivery = deliver(training, shard.table, shard.ids, cameras, sh_degree)
    total, by_correction = shard.table.new_zeros(()), shard.table.new_zeros(len(views), CORRECTION_WIDTH)

    def blend_and_back(item: int, rows: Tensor, ids: Tensor) -> Tensor:
        frame, saved = engine.blend(rows, ids, cameras[item])
        photo = training.scene.photo(views[item], shrink).color
        if config.exposure:
            gains = rows.new_tensor(corrections.gains(views[item]))
            exposed = frame.color * gains
            loss, by_exposed = engine.loss(exposed, photo, weights)
            by_correction[item, GAINS], by_color = (by_exposed * exposed).sum((1, 2)), by_exposed * gains
        else:
            loss, by_color = engine.loss(frame.color, photo, weights)
        total.add_(loss)
        return engine.blend_backward(saved, Frame(by_color))

    projection, results = delivery.projection, [blend_and_back(*arrival) for arrival in delivery.arrived]
    row_gradients = delivery.exchange.send_back(results, like=projection.rows.values)
    by_row = engine.project_backward(projection, row_gradients, 1 / len(views))
    if config.refine_poses:
        offsets, geometry = projection.rows.offsets, projection.index.gather(shard.table[:, : QUATS.stop])
        for item, segments in enumerate(zip(Jagged(geometry, offsets), Jagged(by_row, offsets), strict=True)):
            by_correction[item, POSE] = pose_gradient(cameras[item], *segments)
    summed = projection.index.sum(by_row)
    return Backward(cameras, projection, total / len(views), row_gradients, summed, by_correction)


def take_step(
    training: Training, controls: Sequence[float] = (), regularise: Callable[[Tensor, Tensor], None] | None = None
) -> tuple[float, list[float]]:
    """Returns the batch's loss, NaN if the step was skipped, and the sums of all ranks' `controls`."""
    engine, shard, counters, config = training.engine, training.shard, training.counters, training.config
    visits, progress = training.scene.queues.batch(counters.step), training.progress
    shrink = shrink_factor(config, progress, training.scene.smallest_side)
    backward = differentiate(training, [visit.view for visit in visits], active_sh_degree(config, progress), shrink)

    # A sum is finite only if every term is, and rows are small beside the gradients that come from them.
    own = [backward.loss[None], backward.row_gradients.sum()[None], backward.loss.new_tensor(controls)]
    loss, checksum, *rest = training.group.all_reduce(
        torch.cat([*own, backward.correction_gradients.flatten()])
    ).tolist()
    if math.isfinite(loss) and math.isfinite(checksum):
        index, offsets = backward.projection.index, backward.projection.rows.offsets
        segments = Jagged(index.ids, offsets), Jagged(backward.row_gradients, offsets)
        for visit, camera, rows, row_gradients in zip(visits, backward.cameras, *segments, strict=True):
            engine.tally(shard.tally, rows, row_gradients, camera, shrink**2, visit.repeated)
        if regularise:
            regularise(index.distinct, backward.table_gradients)
        settings = adam_step(config, progress, counters.step - counters.skipped_steps + 1, len(visits))
        engine.adam(shard.table, shard.moments, index.distinct, backward.table_gradients, settings)
        if training.corrections.enabled:
            for visit, gradient in zip(visits, np.reshape(rest[len(controls) :], (len(visits), -1)), strict=True):
                training.corrections.update(visit.view, gradient, progress)
    else:
        loss = math.nan
        counters.skipped_steps += 1
    counters.step += 1
    if counters.step % training.scene.queues.pass_steps == 0:
        shard.end_pass()
        training.corrections.recentre()
    return loss, rest[: len(controls)]
