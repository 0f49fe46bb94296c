"""What a user's own loss is given, and how its gradient goes back to the engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.render.differentiable import Rendering
from splatapp.render.engine import Frame
from splatapp.train.plugins import Plugin, blaming

FusedLoss = Callable[[Tensor], tuple[Tensor, Tensor]]  # [3, H, W] -> the loss [] and its gradient


@dataclass(frozen=True, kw_only=True)
class Target:
    """The photo that a rendering should match."""

    color: Tensor  # [H, W, 3] from 0 to 1, over the rendering's background
    name: str
    camera: Camera  # at this size, in the capture's coordinates
    progress: float  # the fraction of the run that is done
    _fused: FusedLoss = field(repr=False)

    def standard_loss(self, color: Tensor) -> Tensor:  # [H, W, 3] -> []
        """The built-in loss of `color` against this photo, with the config's weights. It is differentiable."""
        return _Fused.apply(color, self._fused)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, color: Tensor, fused: FusedLoss) -> Tensor:
        loss, gradient = fused(color.permute(2, 0, 1))
        ctx.save_for_backward(gradient)
        return loss.to(color.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return (ctx.saved_tensors[0] * upstream).permute(1, 2, 0), None


def user_loss(plugin: Plugin, frame: Frame, target: Target, unit: float) -> tuple[Tensor, Frame]:
    """The loss [] and its gradient. `unit` brings depths into the capture's units."""
    assert frame.alpha is not None and frame.depth is not None
    with torch.enable_grad():
        color, alpha, depth = (x.detach().requires_grad_() for x in (frame.color, frame.alpha, frame.depth))
        mean_depth = depth * unit / alpha.clamp(min=1e-10)
        rendering = Rendering(color=color.permute(1, 2, 0).clone(), alpha=alpha.clone(), depth=mean_depth)
        loss = plugin.call("__call__", rendering, target)
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise InputError(
                f"{plugin.file}: {plugin.name} must return a tensor of one number that depends on the rendering."
            )
        with blaming(plugin.file):
            grad_color, grad_alpha, grad_depth = torch.autograd.grad(loss, (color, alpha, depth), allow_unused=True)
    grad_color = torch.zeros_like(color) if grad_color is None else grad_color
    return loss.detach().reshape(()).to(color.dtype), Frame(grad_color, grad_alpha, grad_depth)
