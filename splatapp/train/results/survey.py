"""The final survey: every Gaussian's view degree and visibility, measured over all training views.

No gradients are sent back. Splats carry their global indices, each rank adds up what its own photos saw in
full-length vectors of integers, and chunked reductions give every rank the same totals. A lone rank keeps those
vectors on its device, and several keep them on their hosts.
"""

from dataclasses import dataclass

from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.densify_stats import SEEN_WEIGHT, WELL_SEEN_VIEWS
from splatapp.core.tensors.indices import index_dtype
from splatapp.parallel.reduce import chunked_all_reduce, global_positions
from splatapp.runs.manifest import Phase
from splatapp.train.corrections.poses import refined_camera
from splatapp.train.densify.selection import survivors
from splatapp.train.scene import Scene
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.exchange import project_and_deliver
from splatapp.train.step.sampler import ViewSampler

_FIXED_POINT = 2**12  # per pixel


@dataclass(frozen=True)
class Survey:
    view_degrees: Tensor  # [n] of this rank's Gaussians
    visibilities: Tensor  # [n] blend weight summed over the views, in pixels
    view_overlap: dict[int, float]  # by view: the share of its blend weight that is of well-seen Gaussians


def survey(state: TrainState, runtime: Runtime, scene: Scene, sampler: ViewSampler, config: Config) -> Survey:
    engine, group, shard = runtime.engine, runtime.group, state.shard
    slice_bytes, views = config.slice_bytes, len(scene.cameras)
    positions, total = global_positions(group, shard.ids, slice_bytes)
    indices = positions.to(engine.device, index_dtype(total))  # in the order of the ids, so they break ties too
    view_degrees, visibilities, sightings, strongest = positions.new_zeros(4, total)
    drawn = positions.new_zeros(views)
    for batch in sampler.single_epoch():
        cameras = [refined_camera(scene, state.corrections, view) for view in batch]
        for item, splats2d, ids in project_and_deliver(runtime, shard.params, indices, cameras, 0, config.antialiased):
            weights = engine.blend_weights(splats2d, ids, cameras[item]).to(positions.device)
            where, fixed = ids.to(positions), (weights.nan_to_num(0.0) * _FIXED_POINT).round().long()
            seen = weights >= SEEN_WEIGHT
            # A sighting packs a weight and a view in one integer. A poorly seen Gaussian has two at most, so their
            # maximum and their sum give both back.
            sighting = (fixed * views + batch[item]) * seen
            view_degrees.index_add_(0, where, seen.long())
            visibilities.index_add_(0, where, fixed)
            sightings.index_add_(0, where, sighting)
            strongest.scatter_reduce_(0, where, sighting, "amax")
            drawn[batch[item]] = (fixed * seen).sum()

    view_degrees, visibilities, sightings, drawn = (
        chunked_all_reduce(group, vector, "sum", slice_bytes)
        for vector in (view_degrees, visibilities, sightings, drawn)
    )
    strongest = chunked_all_reduce(group, strongest, "max", slice_bytes)
    weak, confirmed = view_degrees < WELL_SEEN_VIEWS, drawn.clone()
    for sighting in (strongest[weak], (sightings - strongest)[weak]):
        confirmed.index_add_(0, sighting % views, -(sighting // views))
    confirmed_weights, drawn_weights = confirmed.tolist(), drawn.tolist()
    overlap = {view: confirmed_weights[view] / max(1, drawn_weights[view]) for view in scene.train_views}
    return Survey(view_degrees[positions], visibilities[positions] / _FIXED_POINT, overlap)


def survey_and_prune(state: TrainState, runtime: Runtime, scene: Scene, sampler: ViewSampler, config: Config) -> None:
    """Record the survey, and drop what is hidden or too faint for any training view to show."""
    found, shard, counters = survey(state, runtime, scene, sampler, config), state.shard, state.counters
    shard.view_degrees.copy_(found.view_degrees)
    shard.visibilities.copy_(found.visibilities)
    wanted = (shard.view_degrees > 0) | (shard.ids < counters.backdrop) | (not config.prune_unseen)
    shard.take(survivors(shard, wanted, runtime.group).nonzero()[:, 0])
    counters.gaussians = runtime.group.total(len(shard))
    counters.view_overlap = {scene.name(view): share for view, share in found.view_overlap.items()}
    state.phase = Phase.SURVEYED
