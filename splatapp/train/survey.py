"""Measures every Gaussian's degree and visibility over all training views.

No gradients go home. Rows carry global indices, each rank adds up what its own photos saw in full-length host
vectors of integers, and chunked reductions give every rank the same totals.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from splatapp.core.densify_stats import SEEN_WEIGHT, WELL_SEEN_VIEWS
from splatapp.core.indices import index_dtype
from splatapp.parallel.reduce import chunked_all_reduce, global_positions
from splatapp.render.conventions import WEIGHT
from splatapp.render.engine import Frame
from splatapp.train.densify.population import Population
from splatapp.train.state import Training
from splatapp.train.step import deliver

_FIXED_POINT = 2**12  # per pixel


@dataclass(frozen=True)
class Survey:
    degrees: Tensor  # [n] of this rank's Gaussians
    visibilities: Tensor  # [n] blend weight summed over the views, in pixels
    ties: dict[int, float]  # by view: the share of its blend weight that is of well-seen Gaussians


def survey(training: Training) -> Survey:
    engine, group, scene = training.engine, training.group, training.scene
    slice_bytes, views = training.config.slice_bytes, len(scene.cameras)
    positions, total = global_positions(group, training.shard.ids, slice_bytes)
    indices = positions.to(engine.device, index_dtype(total))  # in the order of the ids, so they break ties too
    degrees, visibilities, sightings, strongest = torch.zeros(4, total, dtype=torch.int64)
    drawn = torch.zeros(views, dtype=torch.int64)
    for batch in scene.queues.single_epoch():
        cameras = [training.corrections.camera(view) for view in batch]
        for item, rows, row_indices in deliver(training, training.shard.params, indices, cameras, 0).arrived:
            frame, saved = engine.rasterise(rows, row_indices, cameras[item])
            weights = engine.rasterise_backward(saved, Frame(torch.zeros_like(frame.color)))[:, WEIGHT].cpu()
            where, fixed = row_indices.cpu().long(), (weights.nan_to_num(0.0) * _FIXED_POINT).round().long()
            seen = weights >= SEEN_WEIGHT
            # A sighting packs weight and view. Of two, the maximum is one and the sum gives the other.
            sighting = (fixed * views + batch[item]) * seen
            degrees.index_add_(0, where, seen.long())
            visibilities.index_add_(0, where, fixed)
            sightings.index_add_(0, where, sighting)
            strongest.scatter_reduce_(0, where, sighting, "amax")
            drawn[batch[item]] = (fixed * seen).sum()

    degrees, visibilities, sightings, drawn = (
        chunked_all_reduce(group, vector, "sum", slice_bytes) for vector in (degrees, visibilities, sightings, drawn)
    )
    strongest = chunked_all_reduce(group, strongest, "max", slice_bytes)
    weak, confirmed = degrees < WELL_SEEN_VIEWS, drawn.clone()
    for sighting in (strongest[weak], (sightings - strongest)[weak]):
        confirmed.index_add_(0, sighting % views, -(sighting // views))
    ties = {view: int(confirmed[view]) / max(1, int(drawn[view])) for view in training.plan.train_views}
    return Survey(degrees[positions], visibilities[positions] / _FIXED_POINT, ties)


def survey_and_prune(training: Training) -> None:
    """Record the survey, and drop what is hidden or too faint for any training view to show."""
    found, shard = survey(training), training.shard
    shard.degrees.copy_(found.degrees)
    shard.visibilities.copy_(found.visibilities)
    wanted = (shard.degrees > 0) | (not training.config.prune_unseen)
    shard.take(Population(training).survivors(wanted).nonzero()[:, 0])
    training.counters.gaussians = training.group.total(len(shard))
    training.counters.view_overlap = {training.scene.capture.views[view].name: tie for view, tie in found.ties.items()}
