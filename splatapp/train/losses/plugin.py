"""A user's own loss, from the `loss` option, and the public `Target` that it is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.render.differentiable import rendering_of
from splatapp.render.engine import PLANAR, RGBA, Channel, Frame
from splatapp.train.context import Context
from splatapp.train.losses.photometric import PhotometricLoss
from splatapp.train.losses.term import AutogradLoss
from splatapp.train.plugins import blaming
from splatapp.train.scene import shrunk_camera
from splatapp.train.step.objective_part import TrainingView

FusedLoss = Callable[[Frame], tuple[Tensor, Frame]]  # a render -> the loss [] and its gradient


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
        loss, grad_frame = fused(Frame(color.permute(2, 0, 1)))
        ctx.save_for_backward(grad_frame.color)
        return loss.to(color.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return (ctx.saved_tensors[0] * upstream).permute(1, 2, 0), None


class PluginLoss(AutogradLoss):
    channels = RGBA | Channel.DEPTH

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.plugins.loss is not None
        self._plugin, self._standard = context.plugins.loss, PhotometricLoss(context)
        if getattr(self._plugin.instance, "surfaces", False):
            self.channels |= PLANAR

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.loss is not None

    def loss_and_gradient(self, frame: Frame, view: TrainingView) -> tuple[Tensor, Frame]:
        with blaming(self._plugin.file):  # the backward pass runs the user's graph, and can fail too
            return super().loss_and_gradient(frame, view)

    def loss(self, frame: Frame, view: TrainingView) -> Tensor:
        plugin, scene = self._plugin, self.context.scene
        rendering = rendering_of(frame, view.camera, scene.coordinates.unit)
        target = Target(
            color=(view.pixels.to(frame.color.dtype) / 255).permute(1, 2, 0),
            name=scene.name(view.index),
            camera=shrunk_camera(scene.capture_cameras[view.index], view.shrink),
            progress=view.progress,
            _fused=lambda render: self._standard.loss_and_gradient(render, view),
        )
        loss = plugin.call("__call__", rendering, target)
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise InputError(
                f"{plugin.file}: {plugin.name} must return a tensor of one number that depends on the rendering."
            )
        return loss
