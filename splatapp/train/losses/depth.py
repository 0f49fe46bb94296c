"""Pulls the rendered depth towards known depths."""

import numpy as np
import torch
from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.tensors.devices import uploaded
from splatapp.render.conventions import FARTHEST_OFF, SOLID_ALPHA
from splatapp.render.engine import RGBA, Channel, Frame
from splatapp.train.context import Context
from splatapp.train.depth.samples import Samples, from_map_if_intact, from_points
from splatapp.train.depth.sources import known_points, map_scale
from splatapp.train.losses.term import ImageLoss
from splatapp.train.step.objective_part import TrainingView

_FEWEST_SAMPLES = 1000  # the mean is over at least so many, or a few points would each pull hard
# In log depth:
_NOISE, _OUTLIER = 0.003, 0.05  # the pull grows up to the first error, and fades beyond the second
_HIDDEN = 0.03  # a point this far behind the rendered surface is taken to be hidden by it


class DepthLoss(ImageLoss):
    channels = RGBA | Channel.DEPTH

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        scene, source = context.scene, context.config.depth_from
        self._samples: dict[int, Samples] = {}
        self._points: np.ndarray | None = None
        if source == "maps":
            self._scale = map_scale(scene.capture, scene.train_views) / scene.coordinates.unit
        else:
            self._points = scene.coordinates.points(known_points(str(source), context.config, scene.capture))
            self.is_periodic = True  # until the surfaces have formed, nothing says which points are hidden

    @staticmethod
    def is_enabled(config: Config) -> bool:
        return config.depth_from not in (None, "off")

    def loss_and_gradient(self, frame: Frame, view: TrainingView) -> tuple[Tensor, Frame]:
        assert frame.alpha is not None and frame.depth is not None
        engine, (height, width) = self.context.engine, frame.alpha.shape
        places, depths = self._samples_of(view.index)
        across, down = (places * (width, height)).astype(np.int64).clip(max=(width - 1, height - 1)).T
        distinct, firsts = np.unique(down * width + across, return_index=True)  # so that no two gradients are summed
        pixels, known = uploaded(torch.from_numpy(distinct), engine.device), engine.upload(depths[firsts])

        # Depth is a ratio of two planes of the frame: the splats' centres over alpha, or with surfaces their planes.
        alpha, depth = frame.alpha.flatten()[pixels], frame.depth.flatten()[pixels]
        counted, over, under = alpha > SOLID_ALPHA, depth, alpha
        if frame.surface is not None:
            k, planes = view.camera, frame.surface.flatten(1)[:4, pixels]
            x, y = (distinct % width + 0.5 - k.cx) / k.fx, (distinct // width + 0.5 - k.cy) / k.fy
            towards = -engine.upload(np.stack([x, y, np.ones_like(x)]))  # [3, n] the camera
            over, under = planes[3], (planes[:3] * towards).sum(0)
            counted &= (over * alpha < FARTHEST_OFF * under * depth) & (FARTHEST_OFF * over * alpha > under * depth)
        over, under = over.where(counted, known), under.where(counted, 1.0)
        loss, grad_errors = self._robust((over / (under * known)).log())

        def image(rows: Tensor) -> Tensor:  # [C, n] -> [C, H, W]
            return rows.new_zeros(len(rows), height * width).index_copy_(1, pixels, rows).view(-1, height, width)

        grad_over, grad_under = grad_errors / over, -grad_errors / under
        no_color = alpha.new_zeros(()).expand_as(frame.color)
        if frame.surface is None:
            return loss, Frame(no_color, *image(torch.stack([grad_under, grad_over])))
        rows = torch.cat([grad_under * towards, grad_over[None], torch.zeros_like(grad_over)[None]])
        return loss, Frame(no_color, surface=image(rows))

    def _robust(self, errors: Tensor) -> tuple[Tensor, Tensor]:  # [n] -> [], [n]
        if self._points is not None:
            errors = errors * (errors > -_HIDDEN)
        sizes = (errors.square() + _NOISE**2).sqrt()
        weight = self.context.config.depth_weight / max(len(errors), _FEWEST_SAMPLES)
        excess = (sizes - _NOISE) / _OUTLIER
        return weight * _OUTLIER * excess.log1p().sum(), weight * errors / sizes / (1 + excess)

    def _samples_of(self, view: int) -> Samples:
        if view not in self._samples:
            scene = self.context.scene
            if self._points is None:
                places, depths = from_map_if_intact(scene.capture.views[view])
                depths = depths * self._scale
            else:
                places, depths = from_points(scene.cameras[view], self._points)
            self._samples[view] = Samples(places.astype(np.float32), depths.astype(np.float32))
        return self._samples[view]
