"""Hooks that clear the air: of what hangs in front of the sky, and of what photos see through."""

from dataclasses import dataclass

import numpy as np
import torch

from splatapp.config.options import Config
from splatapp.core.params import LOGIT_OPACITY, MEANS, SH
from splatapp.parallel.reduce import shared_arrays
from splatapp.render.free_space import are_floaters, witnesses
from splatapp.render.surfaces import centre_depth
from splatapp.train.corrections.poses import refined_camera
from splatapp.train.hooks.hook import Hook, StepSpan
from splatapp.train.scene import Scene
from splatapp.train.sky.dome import Sky
from splatapp.train.state import Runtime, TrainState
from splatapp.train.step.exchange import project_and_deliver

# After these shares of the run, the rates are too low for the rest of the model to make up for a change.
_RECOLOR_UNTIL, _CARVE_UNTIL, _FADE_UNTIL = 0.62, 0.82, 0.62
_CARVE_EVERY, _FADE_EVERY = 0.1, 0.2
_GONE = -20.0  # an opacity logit: it is pruned at the next densification step, or by the survey
_FADE = 0.1


@dataclass
class KeepSkyClear(Hook):
    """It also undoes what the strategy has done to the backdrop."""

    sky: Sky
    config: Config

    def is_due(self, span: StepSpan) -> bool:
        return span.crosses(_CARVE_EVERY) or span.crosses(self.config.grow_every)

    def run(self, state: TrainState, span: StepSpan) -> None:
        params, ids, count = state.shard.params, state.shard.ids, state.counters.backdrop
        gains = state.corrections.gains(self.sky.views)
        rows, columns = (ids < count).nonzero()[:, 0], slice(None if span.after < _RECOLOR_UNTIL else SH)
        params[rows, columns] = self.sky.backdrop(count, gains).to(params)[ids[rows], columns]
        if span.crosses(_CARVE_EVERY) and span.after < _CARVE_UNTIL:
            hanging = torch.from_numpy(self.sky.hanging(params[:, MEANS].cpu().numpy(), gains))
            params[:, LOGIT_OPACITY].masked_fill_(hanging.to(params.device), _GONE)


@dataclass
class FadeFloaters(Hook):
    """They are faded and not removed, so that glass and thin things can be trained back."""

    runtime: Runtime
    scene: Scene
    config: Config

    def is_due(self, span: StepSpan) -> bool:
        return span.crosses(_FADE_EVERY) and span.after < _FADE_UNTIL

    def run(self, state: TrainState, span: StepSpan) -> None:
        shard, group, own = state.shard, self.runtime.group, {}
        cameras = witnesses([refined_camera(self.scene, state.corrections, view) for view in self.scene.train_views])
        for first in range(0, len(cameras), group.size):
            batch = cameras[first : first + group.size]
            for item, splats2d, ids in project_and_deliver(self.runtime, shard.params, shard.ids, batch, 0, True):
                depth = centre_depth(self.runtime.engine, splats2d, ids, batch[item])
                own[first + item] = depth.cpu().float().numpy().view(np.int32)
        shapes = {place: (camera.height, camera.width) for place, camera in enumerate(cameras)}
        depths = shared_arrays(group, own, shapes, self.config.slice_bytes)  # positive floats order as their bits do
        points = shard.params[:, MEANS].cpu().numpy()
        floaters = are_floaters(points, cameras, [depths[place].view(np.float32) for place in shapes])
        rows = torch.from_numpy(np.flatnonzero(floaters)).to(shard.params.device)
        faded = (_FADE * shard.params[rows, LOGIT_OPACITY].double().sigmoid()).logit().clamp(min=_GONE)
        shard.params[rows, LOGIT_OPACITY] = faded.to(shard.params.dtype)
