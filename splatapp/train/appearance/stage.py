"""What an appearance stage is."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from splatapp.render.engine import Frame
from splatapp.train.corrections.learnt import Correction
from splatapp.train.step.objective_part import ObjectivePart, TrainingView


class AppearanceStage(ObjectivePart):
    """Changes a training view's render before the loss sees it. Exported models are not changed."""

    correction: Correction | None = None  # what it learns for each photo; training optimises, shares and saves it

    def corrections(self) -> list[Correction]:
        """A stage with several overrides this, and gets their numbers one after another."""
        return [self.correction] if self.correction else []

    @abstractmethod
    def forward(self, frame: Frame, view: TrainingView, learnt: Tensor) -> tuple[Frame, Any]:
        """A new frame, and what `backward` needs. `learnt` [width] is this photo's correction, empty without one."""

    @abstractmethod
    def backward(self, saved: Any, grad_frame: Frame) -> tuple[Frame, Tensor | None]:
        """The gradients of the frame that `forward` was given, and of `learnt` [width]."""
