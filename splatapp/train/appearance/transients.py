"""Finds what a photo shows and the model does not, such as a passer-by, and keeps it out of the loss."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from splatapp.config.options import Config
from splatapp.render.engine import Frame
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.step.objective_part import TrainingView

_BLOCKS = 64  # along a photo's shorter side
_TIMES_TYPICAL, _LEAST_ERROR = 5, 0.1
_WINDOW, _SHARE_OF_WINDOW = 5, 0.4
# The model's own faults get masked too, and with no weight at all they would never be mended.
_MASKED_WEIGHT = 0.25


def transient_mask(color: Tensor, target: Tensor) -> Tensor:  # [3, H, W] in 0..1 each -> [H, W] of 0 and 1
    """Patches that differ far more than is typical of this photo.

    Errors are averaged over blocks before their sign is dropped, so that detail which the model lacks cancels out.
    """
    block = max(2, round(min(color.shape[1:]) / _BLOCKS))
    errors = avg_pool2d(color - target, block, ceil_mode=True).abs().amax(0, keepdim=True)
    typical = errors.flatten().sort().values[errors.numel() // 2]
    outliers = (errors > (_TIMES_TYPICAL * typical).clamp(min=_LEAST_ERROR)).to(color.dtype)
    crowding = avg_pool2d(torch.nn.functional.pad(outliers, [_WINDOW // 2] * 4, mode="replicate"), _WINDOW, stride=1)
    patches = max_pool2d((crowding > _SHARE_OF_WINDOW).to(color.dtype), 3, stride=1, padding=1)
    return interpolate(patches[None], scale_factor=block)[0, 0, : color.shape[1], : color.shape[2]]


class MaskTransients(AppearanceStage):
    """A masked pixel's error and its gradient both shrink, so densification does not follow it either."""

    is_replayable = True

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.mask_transients

    def forward(self, frame: Frame, view: TrainingView, learnt: Tensor) -> tuple[Frame, Tensor]:
        target = view.pixels.to(frame.color.dtype) / 255
        weights = 1 - (1 - _MASKED_WEIGHT) * transient_mask(frame.color, target)
        return replace(frame, color=target.lerp(frame.color, weights)), weights

    def backward(self, saved: Tensor, grad_frame: Frame) -> tuple[Frame, None]:
        return grad_frame.mapped(lambda plane: plane * saved), None
