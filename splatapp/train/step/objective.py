"""What a run minimises: its appearance stages, and then the sum of its loss terms."""

import operator
from functools import reduce

from torch import Tensor

from splatapp.render.engine import RGBA, Frame
from splatapp.train.appearance.registry import APPEARANCE_STAGES
from splatapp.train.context import Context
from splatapp.train.losses.registry import LOSS_TERMS
from splatapp.train.losses.term import ImageLoss, Regulariser
from splatapp.train.step.objective_part import TrainingView


class Objective:
    def __init__(self, context: Context) -> None:
        self.stages = [stage(context) for stage in APPEARANCE_STAGES if stage.is_enabled(context.config)]
        terms = [term(context) for term in LOSS_TERMS if term.is_enabled(context.config)]
        self.image_losses = [term for term in terms if isinstance(term, ImageLoss)]
        self.regularisers = [term for term in terms if isinstance(term, Regulariser)]
        self.channels = reduce(operator.or_, (part.channels for part in (*self.stages, *terms)), RGBA)
        self.is_replayable = all(part.is_replayable for part in (*self.stages, *terms))

    def differentiate(
        self, frame: Frame, view: TrainingView, columns: dict[str, slice], learnt: Tensor, grad_learnt: Tensor
    ) -> tuple[Tensor, Frame]:
        """One view's loss [] and its gradient.

        `learnt` [width] is the photo's corrections, in these `columns`. Their gradient is written into `grad_learnt`.
        """
        tape = []
        for stage in self.stages:
            own = columns[stage.correction.name] if stage.correction else slice(0)
            frame, saved = stage.forward(frame, view, learnt[own])
            tape.append((stage, own, saved))

        losses, gradients = zip(*(term.loss_and_gradient(frame, view) for term in self.image_losses), strict=True)
        loss, grad_frame = reduce(operator.add, losses), reduce(operator.add, gradients)

        for stage, own, saved in reversed(tape):
            grad_frame, grad_own = stage.backward(saved, grad_frame)
            if stage.correction and grad_own is not None:
                grad_learnt[own] = grad_own
        return loss, grad_frame
