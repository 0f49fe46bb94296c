"""A look: how one photo's camera turned the scene's colours into pixels. This defines it, in plain torch.

    lit   = colour x exp(gain) x (1 + the two vignetting numbers times their `falloffs`)
    pixel = lit + y (1 - y) (lift + contrast (2y - 1)), where y is `lit` clamped to 0..1

All zeros change nothing. The tone curve keeps black and white, and vignetting keeps the mean brightness.
"""

import torch
from torch import Tensor

GAINS, TONE, VIGNETTING = slice(0, 3), slice(3, 5), slice(5, 7)
LOOK_WIDTH = 7
CLIPPED_LEVEL = 250  # from here up, a photo says only that the scene was at least this bright
MEAN_FALLOFFS = 1 / 3, -0.35  # over a picture of the usual shapes


def falloffs(like: Tensor) -> Tensor:  # [..., H, W] -> [2, H, W]
    """Two polynomials in the squared distance from the picture's centre, which is 1 at a corner."""
    height, width = like.shape[-2:]
    ys, xs = ((torch.arange(n, device=like.device, dtype=like.dtype) + (1 - n) / 2).square() for n in (height, width))
    reach = (ys[:, None] + xs) * (4 / (height**2 + width**2))
    return torch.stack([reach - MEAN_FALLOFFS[0], 2 * reach * (reach - 1) - MEAN_FALLOFFS[1]])


def with_look(color: Tensor, look: Tensor, photo: Tensor | None = None) -> Tensor:
    """`color` [3, H, W] under `look` [LOOK_WIDTH]. It is no brighter than the uint8 `photo` where that is clipped."""
    lit = color * _gains(look) * _vignette(look, falloffs(color))
    level, (lift, contrast) = lit.clamp(0, 1), look[TONE]
    shown = lit + level * (1 - level) * (lift + contrast * (2 * level - 1))
    return shown if photo is None else shown.minimum(_ceiling(photo, shown))


def without_look(shown: Tensor, look: Tensor) -> Tensor:  # [3, H, W] from 0 to 1
    """The inverse of `with_look`. The tone curve is mild, so a few fixed-point steps undo it."""
    level, (lift, contrast) = shown, look[TONE]
    for _ in range(5):
        level = (shown - level * (1 - level) * (lift + contrast * (2 * level - 1))).clamp(0, 1)
    return level / (_gains(look) * _vignette(look, falloffs(shown)))


def look_backward(
    color: Tensor, look: Tensor, photo: Tensor, shown: Tensor, grad_shown: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `color` and `look`, where `shown` is what `with_look` made of them."""
    basis, (lift, contrast) = falloffs(color), look[TONE]
    vignette, gained = _vignette(look, basis), color * _gains(look)
    lit, grad_shown = gained * vignette, grad_shown * (shown < _ceiling(photo, shown))
    level = lit.clamp(0, 1)
    hump, side = level * (1 - level), 2 * level - 1
    grad_lit = grad_shown * (1 + (hump > 0) * (2 * contrast * hump - side * (lift + contrast * side)))
    grad_gained, grad_lift = grad_lit * vignette, grad_shown * hump
    grad_tone = torch.stack([grad_lift.sum(), (grad_lift * side).sum()])
    grad_vignetting = ((grad_lit * gained).sum(0) * basis).sum((1, 2))
    return grad_gained * _gains(look), torch.cat([(grad_gained * gained).sum((1, 2)), grad_tone, grad_vignetting])


def _gains(look: Tensor) -> Tensor:  # [3, 1, 1]
    return look[GAINS, None, None].exp()


def _vignette(look: Tensor, basis: Tensor) -> Tensor:  # [H, W]
    return 1 + (look[VIGNETTING, None, None] * basis).sum(0)


def _ceiling(photo: Tensor, like: Tensor) -> Tensor:
    return (photo.to(like.dtype) / 255).masked_fill_(photo < CLIPPED_LEVEL, torch.inf)
