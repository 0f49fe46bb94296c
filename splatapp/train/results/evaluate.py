"""Scores the model in training on the held-out photos."""

from collections.abc import Callable

from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.coordinates import Coordinates
from splatapp.render.scoring import score_image, scoring_background
from splatapp.runs.metrics import ViewScore
from splatapp.train.scene import Scene
from splatapp.train.shard import Shard
from splatapp.train.state import Runtime
from splatapp.train.step.exchange import project_and_deliver


def as_exported(shard: Shard, scene: Scene) -> tuple[Coordinates, Tensor]:
    """The params [n, P] that the file will hold, enlarged only if the near plane would cut into the scene."""
    exported = Coordinates(scene.coordinates.for_files().centre, min(1.0, scene.coordinates.unit))
    return exported, exported.params(shard.params, scene.coordinates)


def score_views(
    shard: Shard, runtime: Runtime, scene: Scene, config: Config, on_render: Callable[[int, Tensor], None] | None = None
) -> list[ViewScore]:
    """Every held-out view's scores, by name, on every rank. It is a collective.

    `on_render` gets each view that this rank draws, and its colour [3, H, W], which the engine may overwrite later.
    """
    engine, group, views = runtime.engine, runtime.group, scene.test_views
    (exported, params), own = as_exported(shard, scene), []
    for first in range(0, len(views), group.size):
        batch = views[first : first + group.size]
        cameras = [exported.camera(scene.capture_cameras[view]) for view in batch]
        arrivals = project_and_deliver(runtime, params, shard.ids, cameras, config.sh_degree, config.antialiased)
        for item, splats2d, ids in arrivals:
            camera, photo = cameras[item], runtime.images.on_host(batch[item])
            background = scoring_background(config, photo)
            color = engine.rasterise(splats2d, ids, camera, background)[0].color
            if on_render:
                on_render(batch[item], color)
            own.append(
                (scene.name(batch[item]), camera.width, camera.height, *score_image(engine, color, photo, background))
            )
    return [
        ViewScore(name=name, width=width, height=height, psnr=psnr, ssim=ssim)
        for name, width, height, psnr, ssim in sorted(score for part in group.all_gather(own) for score in part)
    ]
