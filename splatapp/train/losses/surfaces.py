"""Makes surfaces thin, and their normals agree with their depth."""

from torch import Tensor

from splatapp.config.options import Config
from splatapp.render.engine import RGBA, Channel, Frame
from splatapp.train.init.stereo import FAR
from splatapp.train.losses.term import ImageLoss
from splatapp.train.step.objective_part import TrainingView


class SurfaceLoss(ImageLoss):
    channels = RGBA | Channel.SURFACE
    is_periodic = True

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.surfaces

    def loss_and_gradient(self, frame: Frame, view: TrainingView) -> tuple[Tensor, Frame]:
        weights = self.context.config.spread_weight, self.context.config.normal_weight
        return self.context.engine.surface_loss(frame, view.camera, weights, FAR / 2)  # the sky is not a surface
