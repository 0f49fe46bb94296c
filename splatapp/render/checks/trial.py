"""Tiny steps through every stage of an engine, so that compiling and failing happen before training."""

import math

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.densify_stats import STATS_WIDTH
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, MEAN, MEANS, QUAT, SH, params_width, sh_columns
from splatapp.render.engine import AdamStep, Engine, Frame, FusingEngine, LossWeights, StatsStep


def trial_step(engine: Engine) -> None:
    camera = Camera(viewmat=np.eye(4), fx=8.0, fy=8.0, cx=4.0, cy=4.0, width=8, height=8)
    params = torch.zeros(1, params_width(0), dtype=engine.dtype, device=engine.device)
    params[:, MEAN + 2] = params[:, QUAT] = 1.0
    projection = engine.project(params, [camera], 0)
    frame, saved = engine.rasterise(projection.splats2d.values, projection.index.ids, camera)
    _, grad_color = engine.loss(frame.color, torch.zeros(3, 8, 8, dtype=torch.uint8), LossWeights(1.0, 1.0, 1.0))
    grad_splats2d = engine.rasterise_backward(saved, Frame(grad_color))
    stats = params.new_zeros(1, STATS_WIDTH)
    engine.accumulate_stats(stats, projection.index.ids, grad_splats2d, StatsStep((8, 8), 1, False))
    gradients = engine.project_backward(projection, grad_splats2d)
    step = AdamStep(torch.ones(params.shape[1]), 0.9, 0.999, 1e-15)
    moments = params.new_zeros(1, 2, params.shape[1])
    if isinstance(engine, FusingEngine):
        engine.descend(projection, grad_splats2d, moments, step)
    engine.adam(params, moments, projection.index.distinct, gradients, step)
    params.cpu()  # a GPU reports its errors once something waits for it


def trial_scene() -> tuple[Tensor, list[Camera]]:
    """Params [140, 64] and two cameras. Some Gaussians are out of sight, and some tie in depth."""
    rng = np.random.default_rng(1)
    params = rng.uniform(-1, 1, (140, params_width(3)))
    params[:, MEANS] *= 3
    params[:, LOG_SCALES] = params[:, LOG_SCALES] / 2 - 2
    params[:, SH:] /= 2
    params[:, sh_columns(3).stop :] = 0
    params[-30:, MEANS] = params[:30, MEANS]
    cameras = []
    for angle, (width, height) in ((0.3, (27, 19)), (2.0, (18, 21))):
        cos, sin = math.cos(angle), math.sin(angle)
        viewmat = np.array([[cos, 0, sin, 0.1], [0, 1, 0, -0.2], [-sin, 0, cos, 4], [0, 0, 0, 1]])
        cameras.append(Camera(viewmat=viewmat, fx=21.0, fy=20.0, cx=width / 2.2, cy=9.0, width=width, height=height))
    return torch.tensor(params, dtype=torch.float32), cameras


def crowded_scene() -> tuple[Tensor, Camera]:
    """Params [200, 64] that all cover one small image. Its pixels end after about 150, and one alpha is clamped."""
    params = trial_scene()[0].repeat(2, 1)[:200]
    params[:, MEANS] = torch.linspace(2, 3, len(params))[:, None] * torch.tensor([0.02, -0.01, 1])
    params[:, LOG_SCALES], params[:, LOGIT_OPACITY] = params[:, LOG_SCALES] + 4.5, -2.7
    params[0, MEANS], params[0, LOG_SCALES], params[0, LOGIT_OPACITY] = torch.tensor([0, 0, 1.0]), -2.0, 9.0
    return params, Camera(viewmat=np.eye(4), fx=8.0, fy=8.0, cx=3.5, cy=3.5, width=12, height=7)


def relative_error(found: Tensor, wanted: Tensor) -> float:
    """In the L2 norm; infinite for another shape or for NaN."""
    if found.shape != wanted.shape:
        return math.inf
    found, wanted = found.cpu().double(), wanted.cpu().double()
    error = float((found - wanted).norm() / wanted.norm().clamp(min=1e-12))
    return math.inf if math.isnan(error) else error
