"""L1, L2 and SSIM between the render and the photo, in the engine's fused kernel."""

from torch import Tensor

from splatapp.config.options import Config
from splatapp.render.engine import Frame, LossWeights
from splatapp.train.losses.term import ImageLoss
from splatapp.train.step.objective_part import TrainingView


class PhotometricLoss(ImageLoss):
    is_replayable = True

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.loss is None  # a user's loss replaces this one

    def loss_and_gradient(self, frame: Frame, view: TrainingView) -> tuple[Tensor, Frame]:
        config = self.context.config
        weights = LossWeights(config.l1_weight, config.l2_weight, config.ssim_weight)
        loss, grad_color = self.context.engine.loss(frame.color, view.pixels, weights)
        return loss, Frame(grad_color)
