"""What `mask_transients` masks in each training photo, given the finished model."""

import heapq
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.camera import thumbnail_camera
from splatapp.core.photo import Photo
from splatapp.parallel.reduce import shared_arrays
from splatapp.render.engine import BLACK
from splatapp.train.appearance.transients import MaskTransients, transient_mask
from splatapp.train.corrections.poses import refined_camera
from splatapp.train.init.thumbnails import thumbnail
from splatapp.train.scene import Scene
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.exchange import project_and_deliver
from splatapp.train.step.objective import Objective
from splatapp.train.step.objective_part import TrainingView
from splatapp.train.step.sampler import ViewSampler

_SHOWN, _SHOWN_PIXELS = 6, 200_000


@dataclass(frozen=True)
class Transients:
    shares: dict[str, float]  # of each training photo, by name
    pictures: dict[str, Tensor]  # [4, h, w] uint8 of the most masked photos: colour, and 0 where it is masked


def find_transients(
    state: TrainState, runtime: Runtime, objective: Objective, scene: Scene, sampler: ViewSampler, config: Config
) -> Transients:
    """The same on every rank. It is a collective."""
    engine, group, shard, corrections = runtime.engine, runtime.group, state.shard, state.corrections
    stages = list(takewhile(lambda stage: not isinstance(stage, MaskTransients), objective.stages))
    small = {view: thumbnail_camera(scene.cameras[view], _SHOWN_PIXELS) for view in scene.train_views}
    shares: dict[int, float] = {}
    pictures: dict[int, np.ndarray] = {}
    for batch in sampler.single_epoch():
        cameras = [refined_camera(scene, corrections, view) for view in batch]
        arrivals = project_and_deliver(runtime, shard.params, shard.ids, cameras, config.sh_degree, config.antialiased)
        for item, splats2d, ids in arrivals:
            view, photo = batch[item], runtime.images.on_device(batch[item])
            frame, learnt = engine.rasterise(splats2d, ids, cameras[item])[0], engine.upload(corrections.values[view])
            seen = TrainingView(view, cameras[item], 1, photo, engine.upload(BLACK), photo.color, 1.0)
            for stage in stages:
                frame = stage.forward(frame, seen, objective.learnt_by(stage, corrections.columns, learnt))[0]
            mask = transient_mask(frame.color, photo.color / 255)
            mask = mask if photo.mask is None else mask * (photo.mask > 127)
            shares[view] = round(float(mask.mean()), 5)
            if view in (most := _most_masked({x: shares[x] for x in (*pictures, view)})):
                pictures[view] = thumbnail(Photo(photo.color.cpu(), mask=(255 * (1 - mask)).byte().cpu()), small[view])
                pictures = {view: pictures[view] for view in most}
    shares = dict(sorted(pair for part in group.all_gather(list(shares.items())) for pair in part))
    shapes = {view: (4, small[view].height, small[view].width) for view in _most_masked(shares)}
    pictures = shared_arrays(group, pictures, shapes, config.slice_bytes)
    shown = {scene.name(view): torch.from_numpy(pictures[view]).byte() for view in shapes}
    return Transients({scene.name(view): share for view, share in shares.items()}, shown)


def _most_masked(shares: dict[int, float]) -> list[int]:
    return heapq.nsmallest(_SHOWN, filter(shares.get, shares), key=lambda view: (-shares[view], view))
