"""Keeps the pixels that a photo's mask ignores out of every loss."""

from dataclasses import replace

from torch import Tensor

from splatapp.config.options import Config
from splatapp.render.engine import Frame
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.step.objective_part import TrainingView


class IgnoreMask(AppearanceStage):
    """Ignored pixels of the render take the photo's own colour, so they show no error, and they get no gradient."""

    is_replayable = True

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return True  # each photo says whether it has a mask

    def forward(self, frame: Frame, view: TrainingView, learnt: Tensor) -> tuple[Frame, Tensor | None]:
        if view.photo.mask is None:
            return frame, None
        mask = view.photo.mask.to(frame.color.dtype) / 255  # [H, W]
        return replace(frame, color=(view.pixels.to(mask.dtype) / 255).lerp(frame.color, mask)), mask

    def backward(self, saved: Tensor | None, grad_frame: Frame) -> tuple[Frame, None]:
        return grad_frame if saved is None else grad_frame.mapped(lambda plane: plane * saved), None
