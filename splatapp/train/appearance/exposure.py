"""Each photo's exposure and white balance, as a gain on red, green and blue."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from splatapp.config.options import Config
from splatapp.render.engine import Frame
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.corrections.learnt import Correction
from splatapp.train.step.objective_part import TrainingView


class _Saved(NamedTuple):
    gains: Tensor  # [3, 1, 1]
    background: Tensor | None  # [3, 1, 1]; None for black
    exposed: Tensor  # [3, H, W] the scene's light after the gains, without the background


class Exposure(AppearanceStage):
    correction = Correction("exposure", width=3, learning_rate=0.07)  # the gains' logarithms
    is_replayable = True

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.exposure

    def forward(self, frame: Frame, view: TrainingView, learnt: Tensor) -> tuple[Frame, _Saved]:
        assert frame.alpha is not None
        gains = learnt.exp()[:, None, None]
        background = None if view.photo.alpha is None else view.background[:, None, None]
        # The background was put behind the photo after it was taken, so it gets no gain.
        behind = 0.0 if background is None else background * (1 - frame.alpha)
        exposed = (frame.color - behind) * gains
        return replace(frame, color=exposed + behind), _Saved(gains, background, exposed)

    def backward(self, saved: _Saved, grad_frame: Frame) -> tuple[Frame, Tensor]:
        gains, background, exposed = saved
        grad_alpha = grad_frame.alpha
        if background is not None:
            through_background = (grad_frame.color * background * (gains - 1)).sum(0)
            grad_alpha = through_background if grad_alpha is None else grad_alpha + through_background
        grad_log_gains = (grad_frame.color * exposed).sum((1, 2))
        return replace(grad_frame, color=grad_frame.color * gains, alpha=grad_alpha), grad_log_gains
