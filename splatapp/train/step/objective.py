"""What a run minimises: its appearance stages, and then the sum of its loss terms."""

import operator
from functools import reduce

from torch import Tensor

from splatapp.core.tensors.jagged import joined
from splatapp.render.engine import RGBA, Channel, Frame
from splatapp.train.appearance.registry import APPEARANCE_STAGES
from splatapp.train.appearance.stage import AppearanceStage
from splatapp.train.context import Context
from splatapp.train.losses.registry import LOSS_TERMS
from splatapp.train.losses.term import ImageLoss, Regulariser
from splatapp.train.step.objective_part import TrainingView
from splatapp.train.step.schedule import StepSettings


class Objective:
    def __init__(self, context: Context) -> None:
        self.stages = [stage(context) for stage in APPEARANCE_STAGES if stage.is_enabled(context.config)]
        self.corrections = {stage: stage.corrections() for stage in self.stages}
        terms = [term(context) for term in LOSS_TERMS if term.is_enabled(context.config)]
        self.image_losses = [term for term in terms if isinstance(term, ImageLoss)]
        self.regularisers = [term for term in terms if isinstance(term, Regulariser)]
        self.is_replayable = all(part.is_replayable for part in (*self.stages, *terms))

    def losses_in(self, settings: StepSettings) -> list[ImageLoss]:
        return [term for term in self.image_losses if settings.with_geometry or not term.is_periodic]

    def channels(self, settings: StepSettings) -> Channel:
        return reduce(operator.or_, (part.channels for part in (*self.stages, *self.losses_in(settings))), RGBA)

    def differentiate(
        self,
        frame: Frame,
        view: TrainingView,
        settings: StepSettings,
        columns: dict[str, slice],
        learnt: Tensor,
        grad_learnt: Tensor,
    ) -> tuple[Tensor, Frame]:
        """One view's loss [] and its gradient.

        `learnt` [width] is the photo's corrections, in these `columns`. Their gradient is written into `grad_learnt`.
        """
        tape = []
        for stage in self.stages:
            frame, saved = stage.forward(frame, view, self.learnt_by(stage, columns, learnt))
            tape.append((stage, saved))

        terms = self.losses_in(settings)
        losses, gradients = zip(*(term.loss_and_gradient(frame, view) for term in terms), strict=True)
        loss, grad_frame = reduce(operator.add, losses), reduce(operator.add, gradients)

        for stage, saved in reversed(tape):
            grad_frame, grad_own = stage.backward(saved, grad_frame)
            if (own := self.corrections[stage]) and grad_own is not None:
                for correction, gradient in zip(own, grad_own.split([x.width for x in own]), strict=True):
                    grad_learnt[columns[correction.name]] = gradient
        return loss, grad_frame

    def learnt_by(self, stage: AppearanceStage, columns: dict[str, slice], learnt: Tensor) -> Tensor:
        """The stage's own part of a photo's corrections."""
        parts = [learnt[columns[correction.name]] for correction in self.corrections[stage]]
        return joined(parts) if parts else learnt[:0]
