"""What the report shows of a finished model, taken from what training holds, so that nothing is loaded again."""

from splatapp.capture.images.loader import load_photos
from splatapp.config.options import Config
from splatapp.core.errors import InputError
from splatapp.core.params import MEANS
from splatapp.core.photo import Photo
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import global_positions
from splatapp.parallel.transfer import stream_to_first
from splatapp.render.scoring import scoring_background
from splatapp.runs.coverage import CoverageSurvey
from splatapp.runs.load import viewpoints
from splatapp.runs.metrics import Metrics, ranked_examples
from splatapp.train.events import Findings
from splatapp.train.results.evaluate import as_exported
from splatapp.train.scene import Scene
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.exchange import project_and_deliver


def gather_findings(
    state: TrainState, runtime: Runtime, scene: Scene, config: Config, metrics: Metrics
) -> Findings | None:
    """None on all ranks but the first, or if a photo that it needs is gone. It is a collective."""
    coverage = _coverage(state, runtime.group, scene, config)
    exported, params = as_exported(state.shard, scene)
    held_out, pictures = {scene.name(view): view for view in scene.test_views}, {}
    for view in (held_out[score.name] for score in ranked_examples(metrics.views).values()):
        camera = exported.camera(scene.capture_cameras[view])
        arrivals = project_and_deliver(runtime, params, state.shard.ids, [camera], config.sh_degree, config.antialiased)
        try:
            for _, splats2d, ids in arrivals:  # a batch's first camera is rank 0's
                photo = _photo(view, runtime, scene)
                frame, _ = runtime.engine.rasterise(splats2d, ids, camera, scoring_background(config, photo))
                pictures[scene.name(view)] = frame.color.clamp(0, 1).cpu(), photo
        except InputError:  # the other ranks still wait for the remaining views
            coverage = None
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
