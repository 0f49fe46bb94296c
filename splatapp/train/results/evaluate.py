"""Scores the model in training on the held-out photos."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.core.coordinates import Coordinates
from splatapp.core.photo import Photo
from splatapp.render.engine import Color, Frame
from splatapp.render.scoring import as_photographed, other_scores, score_fields, score_image, scoring_background
from splatapp.runs.metrics import ViewScore
from splatapp.train.corrections.looks import views_with_looks
from splatapp.train.results.alignment import aligned_cameras
from splatapp.train.scene import Scene
from splatapp.train.shard import Shard
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.exchange import project_and_deliver


def as_exported(shard: Shard, scene: Scene) -> tuple[Coordinates, Tensor]:
    """The params [n, P] that the file will hold, enlarged only if the near plane would cut into the scene."""
    exported = Coordinates(scene.coordinates.for_files().centre, min(1.0, scene.coordinates.unit))
    return exported, exported.params(shard.params, scene.coordinates)


def score_views(
    state: TrainState,
    runtime: Runtime,
    scene: Scene,
    config: Config,
    on_render: Callable[[int, Tensor], None] | None = None,
    *,
    in_full: bool = False,
) -> list[ViewScore]:
    """Every held-out view's scores, by name, on every rank; with `in_full`, its other scores too. It is a collective.

    `on_render` gets each view that this rank draws, and its colour [3, H, W], which the engine may overwrite later.
    """
    engine, group, shard = runtime.engine, runtime.group, state.shard
    records = views_with_looks(state.corrections, scene)
    (exported, params), scores = as_exported(shard, scene), dict[int, dict[str, Any]]()

    def drawn(views: Sequence[int], cameras: Sequence[Camera]) -> Iterator[tuple[int, Frame, Photo, Color]]:
        cameras = [exported.camera(camera) for camera in cameras]
        for item, splats2d, ids in project_and_deliver(
            runtime, params, shard.ids, cameras, config.sh_degree, config.antialiased
        ):
            photo = runtime.images.on_host(views[item])
            background = scoring_background(config, photo)
            yield views[item], engine.rasterise(splats2d, ids, cameras[item], background)[0], photo, background

    for first in range(0, len(scene.test_views), group.size):
        batch = scene.test_views[first : first + group.size]
        for view, frame, photo, background in drawn(batch, [scene.capture_cameras[view] for view in batch]):
            record = records[view]
            color = as_photographed(frame, record.look, background)
            if on_render:
                on_render(view, color)
            psnr, ssim = score_image(engine, color, photo, background)
            scores[view] = record.model_dump(include={"name", "width", "height"}) | {"psnr": psnr, "ssim": ssim}
            if in_full:
                scores[view] |= other_scores(engine, color, frame.color if record.look else None, photo, background)
        if in_full and config.refine_poses:
            cameras = aligned_cameras(batch, [records[view].look for view in batch], shard, runtime, scene, config)
            for view, frame, photo, background in drawn(batch, cameras):
                color = as_photographed(frame, records[view].look, background)
                scores[view] |= score_fields("pose_aligned", engine, color, photo, background)
    everyone = (ViewScore(**score) for part in group.all_gather(list(scores.values())) for score in part)
    return sorted(everyone, key=lambda score: score.name)
