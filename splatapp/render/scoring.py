"""PSNR and SSIM of a render against a photo, as training, `splat eval` and the viewer all compute them."""

import math

from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.photo import Photo
from splatapp.render.engine import BLACK, Color, Engine, LossWeights

_SQUARED_ERROR, _DISSIMILARITY = LossWeights(0.0, 1.0, 0.0), LossWeights(0.0, 0.0, 1.0)


def scoring_background(config: Config, photo: Photo) -> Color:
    """The colour behind a render and its photo when they are scored. An opaque photo was learnt over black."""
    return (1.0, 1.0, 1.0) if photo.alpha is not None and config.background == "white" else BLACK


def as_bytes(color: Tensor) -> Tensor:  # [3, H, W] -> [3, H, W] uint8
    """A render as it is shown."""
    return color.clamp(0, 1).mul_(255).round_().byte()


def score_image(engine: Engine, color: Tensor, photo: Photo, background: Color) -> tuple[float, float]:
    """The PSNR and SSIM of `color` [3, H, W], drawn over `background`, where the photo's mask keeps it."""
    photo = photo.mapped(lambda plane: plane.to(engine.device))
    color, pixels, share = color.to(engine.device, engine.dtype).clamp(0, 1), photo.over(background), 1.0
    if photo.mask is not None:
        mask = (photo.mask > 127).to(color.dtype)
        color, share = (pixels.to(color.dtype) / 255).lerp(color, mask), max(float(mask.mean()), 1e-9)
    error, dissimilarity = (float(engine.loss(color, pixels, x)[0]) / share for x in (_SQUARED_ERROR, _DISSIMILARITY))
    return -10 * math.log10(max(error, 1e-10)), 1 - dissimilarity
