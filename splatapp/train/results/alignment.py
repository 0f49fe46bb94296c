"""Aligns held-out cameras to the finished model, which has moved with the poses that training refined."""

from collections.abc import Sequence

import numpy as np
import torch

from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.parallel.exchange import Exchange
from splatapp.render.engine import Frame, LossWeights
from splatapp.render.scoring import as_photographed, scoring_background
from splatapp.train.corrections.learnt import Correction, Corrections
from splatapp.train.corrections.poses import POSE, TRANSLATION, moved_camera, pose_gradients
from splatapp.train.scene import Scene
from splatapp.train.shard import Shard
from splatapp.train.state import Runtime
from splatapp.train.step.exchange import deliver

_STEPS, _LEARNING_RATE = 24, 1.5e-3
_LOSS = LossWeights(0.7, 0.0, 0.3)


def aligned_cameras(
    views: Sequence[int],
    looks: Sequence[Sequence[float] | None],
    shard: Shard,
    runtime: Runtime,
    scene: Scene,
    config: Config,
) -> list[Camera]:
    """In the capture's coordinates. Rank q holds the photo of view q. It is a collective."""
    engine, items = runtime.engine, range(len(views))
    poses = Corrections([Correction(POSE, 6, _LEARNING_RATE)], len(views), items)
    for step in range(_STEPS):
        cameras = [moved_camera(scene.cameras[views[item]], poses.of(POSE, item)) for item in items]
        projection = engine.project(shard.params, cameras, config.sh_degree, antialiased=config.antialiased)
        exchange, gradients = Exchange(runtime.group, projection.splats2d.offsets), []
        for item, splats2d, ids in deliver(exchange, projection.splats2d.values, projection.index.gather(shard.ids)):
            photo = runtime.images.on_device(views[item])
            background = scoring_background(config, photo)
            frame, saved = engine.rasterise(splats2d, ids, cameras[item], background)
            # A look changes the gradient's size a little, and not where it is zero.
            grad_color = engine.loss(as_photographed(frame, looks[item], background), photo.over(background), _LOSS)[1]
            grad_color = grad_color if photo.mask is None else grad_color * (photo.mask > 127)
            gradients.append(engine.rasterise_backward(saved, Frame(grad_color)))
        grad_rows = engine.project_backward(projection, exchange.send_back(gradients, projection.splats2d.values))
        positions = engine.upload(np.array([camera.position for camera in cameras]))
        found = runtime.group.all_reduce(pose_gradients(positions, shard.params, projection, grad_rows))
        padded = torch.nn.functional.pad(found.nan_to_num(0.0), (poses.columns[POSE].start, 0)).cpu().numpy()
        for item in items:
            poses.update(item, padded[item], step / _STEPS)
    moves = poses.values[:, poses.columns[POSE]]
    moves[:, TRANSLATION] *= scene.coordinates.unit
    return [moved_camera(scene.capture_cameras[view], move) for view, move in zip(views, moves, strict=True)]
