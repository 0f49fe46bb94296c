"""One view's loss, from the rows that were delivered for it back to their gradients."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.devices import upload_like
from splatapp.core.photo import Photo
from splatapp.core.rng import uniform
from splatapp.render.engine import BLACK, Color, Frame, LossWeights
from splatapp.train.scene import shrunk_camera
from splatapp.train.state import Training
from splatapp.train.user_loss import Target, user_loss

_BACKGROUND_STREAM = 7


class ViewGradients(NamedTuple):
    loss: Tensor  # []
    grad_splats2d: Tensor  # [m, SPLAT2D_WIDTH]
    grad_gains: Tensor | None = None  # [3] with respect to the photo's log gains


def differentiate_view(
    training: Training, view: int, shrink: int, camera: Camera, rows: Tensor, ids: Tensor
) -> ViewGradients:
    engine = training.engine
    photo = engine.photo((view, shrink), partial(training.scene.photo, view, shrink))
    background = BLACK if photo.alpha is None else _random_background(training, view)
    frame, saved = engine.rasterise(rows, ids, camera, background, depth=training.plugins.loss is not None)
    if not training.config.exposure:
        loss, gradient = _compare(training, view, shrink, frame, photo, background)
        return ViewGradients(loss, engine.rasterise_backward(saved, gradient))

    assert frame.alpha is not None
    gains, backdrop = upload_like(rows, training.corrections.gains(view)), upload_like(rows, background)[:, None, None]
    behind = backdrop * (1 - frame.alpha) if any(background) else 0.0  # which the photo's exposure never touched
    lit = (frame.color - behind) * gains
    loss, gradient = _compare(training, view, shrink, replace(frame, color=lit + behind), photo, background)
    grad_alpha = gradient.alpha
    if any(background):
        through_backdrop = (gradient.color * backdrop * (gains - 1)).sum(0)
        grad_alpha = through_backdrop if grad_alpha is None else grad_alpha + through_backdrop
    grad_splats2d = engine.rasterise_backward(saved, Frame(gradient.color * gains, grad_alpha, gradient.depth))
    return ViewGradients(loss, grad_splats2d, (gradient.color * lit).sum((1, 2)))


def _random_background(training: Training, view: int) -> Color:
    """Against one fixed colour, a floater of that colour would cost nothing."""
    draws = uniform(training.config.seed, training.counters.step, 3 * view + np.arange(3), _BACKGROUND_STREAM)
    red, green, blue = (np.floor(draws * 256) / 255).tolist()  # levels that 8 bits hold exactly
    return red, green, blue


def _compare(
    training: Training, view: int, shrink: int, frame: Frame, photo: Photo, background: Color
) -> tuple[Tensor, Frame]:
    config, pixels = training.config, photo.over(background)
    weights = LossWeights(config.l1_weight, config.l2_weight, config.ssim_weight)
    # Where a mask says to ignore the photo, the render is shown the photo itself, so that no loss sees an error.
    kept = None if photo.mask is None else photo.mask.to(frame.color.dtype) / 255
    color = frame.color if kept is None else (pixels.to(kept.dtype) / 255).lerp(frame.color, kept)
    if plugin := training.plugins.loss:
        target = Target(
            color=(pixels.to(color.dtype) / 255).permute(1, 2, 0),
            name=training.scene.capture.views[view].name,
            camera=shrunk_camera(training.plan.cameras[view], shrink),
            progress=training.progress,
            _fused=lambda image: training.engine.loss(image, pixels, weights),
        )
        loss, gradient = user_loss(plugin, replace(frame, color=color), target, training.scene.coordinates.unit)
    else:
        loss, grad_color = training.engine.loss(color, pixels, weights)
        gradient = Frame(grad_color)
    if kept is None:
        return loss, gradient
    grad_alpha, grad_depth = (None if plane is None else plane * kept for plane in (gradient.alpha, gradient.depth))
    return loss, Frame(gradient.color * kept, grad_alpha, grad_depth)
