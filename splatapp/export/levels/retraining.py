"""Briefly trains a coarse level to look as the full model does, from the photos' cameras and further away.

The full model stands in for the photos. It has their changes of light taken out, and the user's edits made.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from splatapp.core import params as columns
from splatapp.core.camera import Camera, downscaled, spread_over
from splatapp.core.coordinates import Coordinates
from splatapp.core.framing import frame_model
from splatapp.core.gaussians import from_params, to_params
from splatapp.core.model import Model
from splatapp.core.progress import Progress
from splatapp.render.cpu.engine import CpuEngine
from splatapp.render.engine import AdamStep, Frame, LossWeights
from splatapp.render.renderer import Renderer

_MOST_VIEWS, _FEWEST_STEPS, _STEPS_PER_VIEW = 300, 300, 3
_LONGEST_SIDE, _SHORTEST_SIDE = 1000, 100  # pixels of the longer side
_LOSS, _BETAS = LossWeights(l1=0.4, l2=4.0, ssim=0.2), (0.8, 0.99)
_RATES = {"means": 3e-4, "log_scales": 0.03, "quats": 0.01, "logit_opacities": 0.05, "colors": 0.02, "harmonics": 0.002}


class Teacher:
    def __init__(self, model: Model, progress: Progress) -> None:
        self._engine, self._progress, framing = CpuEngine(), progress, frame_model(model)
        trained = [view.camera for view in model.views if not view.held_out]
        distance = float(np.median([np.linalg.norm(camera.position - framing.centre) for camera in trained]))
        self._coordinates = Coordinates(tuple(framing.centre), max(distance, framing.radius))
        self._cameras = [
            downscaled(x, max(1, max(x.width, x.height) / _LONGEST_SIDE)) for x in spread_over(trained, _MOST_VIEWS)
        ]
        renderer, self._pictures = Renderer(model, self._engine), []
        for camera in self._cameras:
            frame = renderer.draw(camera)
            assert frame.alpha is not None
            self._pictures.append(torch.cat([frame.color, frame.alpha[None]]).clamp_(0, 1).mul_(255).round_().byte())

    def retrained(self, model: Model, level: int) -> Model:
        """Each level is seen from 1.4 times as far as the last, so a quarter of the Gaussians serve half the size."""
        engine, sh_degree, rng = self._engine, model.gaussians.sh_degree, np.random.default_rng(level)
        params = self._coordinates.params(to_params(model.gaussians), Coordinates())
        moments, rates = torch.zeros(len(params), 2, params.shape[1]), _rates(params.shape[1])
        steps = max(_FEWEST_STEPS, _STEPS_PER_VIEW * len(self._cameras))
        views = np.concatenate([rng.permutation(len(self._cameras)) for _ in range(steps // len(self._cameras) + 1)])
        for step, view in enumerate(views[:steps], 1):
            red, green, blue = rng.random(3).tolist()  # A background that changes keeps what is solid solid.
            camera, target = self._target(view, 2 ** (level / 2), torch.tensor([red, green, blue]))
            seen = engine.project(params, [camera], sh_degree, antialiased=model.antialiased)
            frame, saved = engine.rasterise(seen.splats2d.values, seen.index.ids, camera, (red, green, blue))
            gradients = engine.rasterise_backward(saved, Frame(engine.loss(frame.color, target, _LOSS)[1]))
            pace = min(1.0, step / 20, 1.5 * (1 - step / (steps + 1))) * (1 - _BETAS[1] ** step) ** 0.5
            adam = AdamStep(pace * rates, *_BETAS, 1e-15, own_axes=True)
            engine.descend(seen, gradients, moments, adam)
            self._progress(f"Retraining level {level}", step, steps)
        return replace(model, gaussians=from_params(Coordinates().params(params, self._coordinates)))

    def _target(self, view: int, factor: float, background: Tensor) -> tuple[Camera, Tensor]:  # [3] -> [3, H, W] uint8
        full = self._cameras[view]
        camera = downscaled(full, max(1, min(factor, max(full.width, full.height) / _SHORTEST_SIDE)))
        size = camera.height, camera.width
        small = torch.nn.functional.interpolate(
            self._pictures[view][None].float(), size, mode="bilinear", antialias=True
        )[0]
        return self._coordinates.camera(camera), (
            small[:3] + (255 - small[3]) * background[:, None, None]
        ).round().clamp(0, 255).byte()


def _rates(width: int) -> Tensor:  # [width]
    rates = torch.full((width,), _RATES["harmonics"])
    rates[columns.MEANS], rates[columns.LOG_SCALES] = _RATES["means"], _RATES["log_scales"]
    rates[columns.QUATS], rates[columns.LOGIT_OPACITY] = _RATES["quats"], _RATES["logit_opacities"]
    rates[columns.SH : columns.SH + 3] = _RATES["colors"]
    return rates
