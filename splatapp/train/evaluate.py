"""Scores the model on the held-out photos."""

from typing import Any

from splatapp.core.coordinates import Coordinates
from splatapp.render.scoring import score_image, scoring_background
from splatapp.train.state import Training
from splatapp.train.step import deliver


def score_views(training: Training) -> list[dict[str, Any]]:
    """The name, size, PSNR and SSIM of each held-out view, on every rank."""
    engine, group, scene, views = training.engine, training.group, training.scene, training.plan.test_views
    # What is scored is what the file will hold, enlarged only if the near plane would cut into the scene.
    exported = Coordinates(scene.coordinates.for_files().centre, min(1.0, scene.coordinates.unit))
    params = exported.params(training.shard.params, scene.coordinates)
    scores = []
    for first in range(0, len(views), group.size):
        batch = views[first : first + group.size]
        cameras = [exported.camera(training.plan.cameras[view]) for view in batch]
        delivery = deliver(training, params, training.shard.ids, cameras, training.config.sh_degree)
        for item, rows, ids in delivery.arrived:
            camera, photo = cameras[item], scene.photo(batch[item])
            background = scoring_background(training.config, photo)
            psnr, ssim = score_image(
                engine, engine.rasterise(rows, ids, camera, background)[0].color, photo, background
            )
            name = scene.capture.views[batch[item]].name
            scores.append({"name": name, "width": camera.width, "height": camera.height, "psnr": psnr, "ssim": ssim})
    return sorted((score for part in group.all_gather(scores) for score in part), key=lambda score: score["name"])
