"""Each photo's exposure, white balance and tone curve, and each camera's vignetting: the look of `render/look.py`."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splatapp.config.options import Config
from splatapp.render.engine import Frame
from splatapp.render.look import LOOK_WIDTH, VIGNETTING
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.context import Context
from splatapp.train.corrections.learnt import Correction
from splatapp.train.corrections.looks import look_corrections
from splatapp.train.step.objective_part import TrainingView


class _Saved(NamedTuple):
    background: Tensor | None  # [3, 1, 1]; None for black
    of_engine: Any


class Exposure(AppearanceStage):
    is_replayable = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = context.config
        self._learnt = slice(
            0 if config.exposure else VIGNETTING.start, LOOK_WIDTH if config.vignetting else VIGNETTING.start
        )

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return bool(config.exposure or config.vignetting)

    def corrections(self) -> list[Correction]:
        return look_corrections(self.context.scene, self.context.config)

    def forward(self, frame: Frame, view: TrainingView, learnt: Tensor) -> tuple[Frame, _Saved]:
        assert frame.alpha is not None
        engine = self.context.engine
        look = torch.nn.functional.pad(learnt, (self._learnt.start, LOOK_WIDTH - self._learnt.stop))
        if view.photo.alpha is None:
            shown, saved = engine.look(frame.color, look, view.photo.color)
            return replace(frame, color=shown), _Saved(None, saved)
        # The background was put behind the photo after it was taken, so it gets no look.
        background = view.background[:, None, None]
        behind = background * (1 - frame.alpha)
        shown, saved = engine.look(frame.color - behind, look, view.photo.color)
        return replace(frame, color=shown + behind), _Saved(background, saved)

    def backward(self, saved: _Saved, grad_frame: Frame) -> tuple[Frame, Tensor]:
        grad_color, grad_look = self.context.engine.look_backward(saved.of_engine, grad_frame.color)
        grad_alpha = grad_frame.alpha
        if saved.background is not None:
            through_background = ((grad_color - grad_frame.color) * saved.background).sum(0)
            grad_alpha = through_background if grad_alpha is None else grad_alpha + through_background
        return replace(grad_frame, color=grad_color, alpha=grad_alpha), grad_look[self._learnt]
