"""Scores the model on the held-out photos."""

import math
from typing import Any

from splatapp.core.coordinates import Coordinates
from splatapp.render.engine import LossWeights
from splatapp.train.state import Training
from splatapp.train.step import deliver

_SQUARED_ERROR, _DISSIMILARITY = LossWeights(0.0, 1.0, 0.0), LossWeights(0.0, 0.0, 1.0)


def score_views(training: Training) -> list[dict[str, Any]]:
    """The name, size, PSNR and SSIM of each held-out view, on every rank."""
    engine, group, scene, views = training.engine, training.group, training.scene, training.plan.test_views
    # What is scored is what the file will hold, enlarged only if the near plane would cut into the scene.
    exported = Coordinates(scene.coordinates.for_files().centre, min(1.0, scene.coordinates.unit))
    table = exported.table(training.shard.table, scene.coordinates)
    scores = []
    for first in range(0, len(views), group.size):
        batch = views[first : first + group.size]
        cameras = [exported.camera(training.plan.cameras[view]) for view in batch]
        delivery = deliver(training, table, training.shard.ids, cameras, training.config.sh_degree)
        for item, rows, ids in delivery.arrived:
            camera, photo = cameras[item], scene.photo(batch[item]).color
            color = engine.blend(rows, ids, camera)[0].color.clamp(0, 1)
            error = float(engine.loss(color, photo, _SQUARED_ERROR)[0])
            scores.append(
                {
                    "name": scene.capture.views[batch[item]].name,
                    "width": camera.width,
                    "height": camera.height,
                    "psnr": -10 * math.log10(max(error, 1e-10)),
                    "ssim": 1 - float(engine.loss(color, photo, _DISSIMILARITY)[0]),
                }
            )
    return sorted((score for part in group.all_values(scores) for score in part), key=lambda score: score["name"])
