"""What a run minimises: its appearance stages, and then the sum of its loss terms."""

import operator
from functools import reduce

import numpy as np
from torch import Tensor

from splatapp.render.engine import RGBA, Frame
from splatapp.train.appearance.registry import APPEARANCE_STAGES
from splatapp.train.context import Context
from splatapp.train.corrections.learnt import Corrections
from splatapp.train.losses.registry import LOSS_TERMS
from splatapp.train.losses.term import ImageLoss, Regulariser
from splatapp.train.step.objective_part import TrainingView

_NOTHING_LEARNT = np.zeros(0)


class Objective:
    def __init__(self, context: Context) -> None:
        self.stages = [stage(context) for stage in APPEARANCE_STAGES if stage.is_enabled(context.config)]
        terms = [term(context) for term in LOSS_TERMS if term.is_enabled(context.config)]
        self.image_losses = [term for term in terms if isinstance(term, ImageLoss)]
        self.regularisers = [term for term in terms if isinstance(term, Regulariser)]
        self.channels = reduce(operator.or_, (part.channels for part in (*self.stages, *terms)), RGBA)

    def differentiate(
        self, frame: Frame, view: TrainingView, corrections: Corrections, grad_corrections: Tensor
    ) -> tuple[Tensor, Frame]:
        """One view's loss [] and its gradient. The stages write theirs into `grad_corrections` [corrections.width]."""
        tape = []
        for stage in self.stages:
            learnt = corrections.of(stage.correction.name, view.index) if stage.correction else _NOTHING_LEARNT
            frame, saved = stage.forward(frame, view, learnt)
            tape.append((stage, saved))

        losses, gradients = zip(*(term.loss_and_gradient(frame, view) for term in self.image_losses), strict=True)
        loss, grad_frame = reduce(operator.add, losses), reduce(operator.add, gradients)

        for stage, saved in reversed(tape):
            grad_frame, grad_learnt = stage.backward(saved, grad_frame)
            if stage.correction and grad_learnt is not None:
                grad_corrections[corrections.columns[stage.correction.name]] = grad_learnt
        return loss, grad_frame
