"""What the report shows of a finished model, taken from what training holds, so that nothing is loaded again."""

from torch import Tensor

from splatapp.capture.images.loader import load_photos
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.params import MEANS
from splatapp.core.photo import Photo
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import global_positions
from splatapp.parallel.transfer import stream_to_first
from splatapp.render.scoring import as_bytes, as_photographed, scoring_background
from splatapp.runs.coverage import CoverageSurvey
from splatapp.runs.load import viewpoints
from splatapp.runs.metrics import Metrics, ranked_examples
from splatapp.train.corrections.looks import views_with_looks
from splatapp.train.events import Findings
from splatapp.train.results.evaluate import as_exported
from splatapp.train.scene import Scene
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.exchange import project_and_deliver

_KEPT_BYTES_ON_CPU = 64 << 20
_KEPT_SHARE_OF_FREE_MEMORY = 1 / 16


class KeptRenders:
    """Rank 0's held-out renders, as far as there is room: which ones the report shows is known only after the last."""

    def __init__(self, runtime: Runtime) -> None:
        free = runtime.engine.free_memory()
        room = _KEPT_BYTES_ON_CPU if free is None else _KEPT_SHARE_OF_FREE_MEMORY * free
        self._room = room if runtime.group.rank == 0 else 0
        self.by_view: dict[int, Tensor] = {}  # [3, H, W] uint8, on the device

    def add(self, view: int, color: Tensor) -> None:  # [3, H, W]
        if color.numel() <= self._room:
            self._room -= color.numel()
            self.by_view[view] = as_bytes(color)


def gather_findings(
    state: TrainState, runtime: Runtime, scene: Scene, config: Config, metrics: Metrics, kept: KeptRenders
) -> Findings | None:
    """None on all ranks but the first, or if a photo that it needs is gone. It is a collective."""
    coverage = _coverage(state, runtime.group, scene, config)
    held_out = {scene.name(view): view for view in scene.test_views}
    views = [held_out[score.name] for score in ranked_examples(metrics.views).values()]
    try:
        photos = {view: _photo(view, runtime, scene) for view in views if coverage}
    except InputError:  # the other ranks are waiting to hear what to draw
        coverage, photos = None, {}
    renders = dict(kept.by_view)
    if missing := runtime.group.broadcast(lambda: [view for view in photos if view not in renders]):
        exported, params = as_exported(state.shard, scene)
        ids, engine, records = state.shard.ids, runtime.engine, views_with_looks(state.corrections, scene)
        for view in missing:  # a batch's first camera is rank 0's
            camera = exported.camera(scene.capture_cameras[view])
            for arrival in project_and_deliver(runtime, params, ids, [camera], config.sh_degree, config.antialiased):
                background = scoring_background(config, photos[view])
                frame = engine.rasterise(arrival.splats2d, arrival.ids, camera, background)[0]
                renders[view] = as_bytes(as_photographed(frame, records[view].look, background))
    pictures = {scene.name(view): (renders[view].cpu(), photo) for view, photo in photos.items()}
    return Findings(coverage, pictures) if coverage else None


def _photo(view: int, runtime: Runtime, scene: Scene) -> Photo:
    if view in runtime.images.host:
        return runtime.images.on_host(view)
    return load_photos([scene.capture.views[view]], [scene.capture_cameras[view]], 1)[0]  # another rank holds it


def _coverage(state: TrainState, group: Group, scene: Scene, config: Config) -> CoverageSurvey | None:
    shard, source, target = state.shard, scene.coordinates, scene.coordinates.for_files()
    columns = {"means": shard.params[:, MEANS], "degrees": shard.view_degrees, "visibilities": shard.visibilities}
    positions, total = global_positions(group, shard.ids, config.slice_bytes)
    (whole,) = stream_to_first(group, columns, positions, total, total, config.slice_bytes)
    if group.rank > 0:
        return None
    return CoverageSurvey(
        means=target.means(whole["means"], source).cpu(),
        view_degrees=whole["degrees"].cpu(),
        visibilities=whole["visibilities"].cpu(),
        views=viewpoints(scene.view_records, target.centre),
        view_overlap=state.counters.view_overlap,
    )
