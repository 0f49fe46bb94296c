"""The kinds of loss term. The loss is the sum of the terms that are enabled."""

from abc import abstractmethod

import torch
from torch import Tensor

from splatapp.render.engine import Frame
from splatapp.train.step.objective_part import ObjectivePart, TrainingView


class ImageLoss(ObjectivePart):
    """A term on one view's render, which computes its own gradient."""

    is_periodic = False  # it is left out of the steps that `StepSettings.with_geometry` excludes, with its channels

    @abstractmethod
    def loss_and_gradient(self, frame: Frame, view: TrainingView) -> tuple[Tensor, Frame]:
        """The loss [], already weighted, and its gradient with respect to `frame`."""


class AutogradLoss(ImageLoss):
    """A term on one view's render, which torch differentiates."""

    @abstractmethod
    def loss(self, frame: Frame, view: TrainingView) -> Tensor:
        """The loss [], already weighted. It must not change `frame` in place."""

    def loss_and_gradient(self, frame: Frame, view: TrainingView) -> tuple[Tensor, Frame]:
        with torch.enable_grad():
            leaves = frame.mapped(lambda plane: plane.detach().requires_grad_())
            loss, planes = self.loss(leaves, view), leaves.planes()
            # A term may return a constant for a view or a part of the run that it does not apply to.
            gradients = (
                torch.autograd.grad(loss, list(planes.values()), allow_unused=True) if loss.requires_grad else ()
            )
        used = {name: gradient for name, gradient in zip(planes, gradients, strict=False) if gradient is not None}
        if "color" not in used:
            used["color"] = torch.zeros_like(frame.color)
        return loss.detach().reshape(()).to(frame.color.dtype), Frame(**used)


class Regulariser(ObjectivePart):
    """A term on the Gaussians' own parameters. Only its gradient is used: it is not part of the reported loss."""

    @abstractmethod
    def add_gradients(self, params: Tensor, rows: Tensor, grad_params: Tensor, total_count: int) -> None:
        """Add the term's gradient for `params[rows]` to `grad_params` [U, A], which has one row for each of `rows` [U].

        `params` [n, P] is this rank's whole shard, and `rows` are those that Adam is about to update, on a GPU with
        padding after them. `total_count` is the number of Gaussians on all ranks, for taking a mean.
        """
