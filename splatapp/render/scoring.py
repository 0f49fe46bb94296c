"""PSNR and SSIM of a render against a photo, as training, `splat eval` and the viewer all compute them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.photo import Photo
from splatapp.render.engine import BLACK, Color, Engine, Frame, LossWeights
from splatapp.render.look import with_look

_MOST_FITTED = 100_000  # pixels
_SQUARED_ERROR, _DISSIMILARITY = LossWeights(0.0, 1.0, 0.0), LossWeights(0.0, 0.0, 1.0)


def scoring_background(config: Config, photo: Photo) -> Color:
    """The colour behind a render and its photo when they are scored. An opaque photo was learnt over black."""
    return (1.0, 1.0, 1.0) if photo.alpha is not None and config.background == "white" else BLACK


def as_photographed(frame: Frame, look: Sequence[float] | None, background: Color) -> Tensor:  # [3, H, W]
    """A `frame` that was drawn over `background`, under a photo's look. That background gets none."""
    if look is None:
        return frame.color
    assert frame.alpha is not None
    behind = frame.color.new_tensor(background)[:, None, None] * (1 - frame.alpha)
    return with_look(frame.color - behind, frame.color.new_tensor(look)) + behind


def color_fitted(color: Tensor, photo: Photo, background: Color) -> Tensor:  # [3, H, W] -> [3, H, W]
    """`color` under the affine map of colours that brings it closest to the photo, by least squares."""
    color, stride = color.clamp(0, 1), math.ceil(math.sqrt(color[0].numel() / _MOST_FITTED))
    ours, sample = color[:, ::stride, ::stride].cpu().double(), photo.mapped(lambda x: x[..., ::stride, ::stride].cpu())
    counted = torch.ones_like(ours[:1]) if sample.mask is None else sample.mask[None] > 127
    terms, errors = (torch.cat([ours, counted]) * counted).flatten(1), (sample.over(background) / 255 - ours).flatten(1)
    # The change is what is fitted, so that a slight ridge leaves a flat or grey picture as it is.
    change = torch.linalg.solve(terms @ terms.T + 1e-6 * torch.eye(4), terms @ errors.T).T.to(color)
    return color + torch.tensordot(change[:, :3], color, 1) + change[:, 3, None, None]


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


def score_fields(kind: str, engine: Engine, color: Tensor, photo: Photo, background: Color) -> dict[str, float]:
    """`score_image`, under the keys that metrics.json has for this `kind` of score."""
    return dict(zip((f"psnr_{kind}", f"ssim_{kind}"), score_image(engine, color, photo, background), strict=True))


def other_scores(
    engine: Engine, color: Tensor, as_exported: Tensor | None, photo: Photo, background: Color
) -> dict[str, float]:
    """Of `color` once it is fitted to the photo, and of the render before the photo's look if it had one."""
    fitted = score_fields("color_fitted", engine, color_fitted(color, photo, background), photo, background)
    return (
        fitted if as_exported is None else fitted | score_fields("as_exported", engine, as_exported, photo, background)
    )
