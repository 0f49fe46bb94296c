"""Scores the model on the held-out photos."""

import math
from typing import Any

from torch import Tensor

from splatapp.core.config import Config
from splatapp.core.coordinates import Coordinates
from splatapp.core.photo import Photo
from splatapp.render.engine import BLACK, Color, Engine, LossWeights
from splatapp.train.state import Training
from splatapp.train.step import deliver

_SQUARED_ERROR, _DISSIMILARITY = LossWeights(0.0, 1.0, 0.0), LossWeights(0.0, 0.0, 1.0)


def backdrop(config: Config, photo: Photo) -> Color:
    """What a photo is scored on. A model has learnt an opaque photo over black."""
    return (1.0, 1.0, 1.0) if photo.alpha is not None and config.background == "white" else BLACK


def score_picture(engine: Engine, color: Tensor, photo: Photo, background: Color) -> tuple[float, float]:
    """The PSNR and SSIM of `color` [3, H, W], drawn over `background`, where the photo's mask keeps it."""
    photo = photo.mapped(lambda plane: plane.to(engine.device))
    color, pixels, share = color.to(engine.device, engine.dtype).clamp(0, 1), photo.over(background), 1.0
    if photo.kept is not None:
        kept = (photo.kept > 127).to(color.dtype)
        color, share = (pixels.to(color.dtype) / 255).lerp(color, kept), max(float(kept.mean()), 1e-9)
    error, dissimilarity = (float(engine.loss(color, pixels, x)[0]) / share for x in (_SQUARED_ERROR, _DISSIMILARITY))
    return -10 * math.log10(max(error, 1e-10)), 1 - dissimilarity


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
            camera, photo = cameras[item], scene.photo(batch[item])
            background = backdrop(training.config, photo)
            psnr, ssim = score_picture(engine, engine.blend(rows, ids, camera, background)[0].color, photo, background)
            name = scene.capture.views[batch[item]].name
            scores.append({"name": name, "width": camera.width, "height": camera.height, "psnr": psnr, "ssim": ssim})
    return sorted((score for part in group.all_values(scores) for score in part), key=lambda score: score["name"])
