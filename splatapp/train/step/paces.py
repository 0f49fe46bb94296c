"""How fast each Gaussian learns from one step."""

import torch
from torch import Tensor

from splatapp.core.densify_stats import SEEN_WEIGHT
from splatapp.core.tensors.jagged import Jagged
from splatapp.render.conventions import RADIUS_X, RADIUS_Y, WEIGHT
from splatapp.render.engine import Projection
from splatapp.train.step.batch import Batch

WIDE_BOX = 0.16  # the share of a picture above which a splat's box slows its Gaussian down


def paces(
    projection: Projection,
    grad_splats2d: Tensor,  # [M, SPLAT2D_WIDTH]
    batch: Batch,
    hidden: float = 0.0,
) -> Tensor:  # [U]
    """A factor on Adam's rates for each of `projection.index.distinct`: `hidden` if no picture of the batch shows it.

    Adam's steps are as long for a Gaussian that fills a picture as for a speck. At rates that suit the specks, a few
    wide ones on a plain backdrop would swing whole pictures from step to step, and end as fog.
    """
    splats2d, weights = projection.splats2d, grad_splats2d[:, WEIGHT]
    boxes = splats2d.values[:, RADIUS_X] * splats2d.values[:, RADIUS_Y]
    for segment, camera in zip(Jagged(boxes, splats2d.offsets), batch.cameras, strict=True):
        segment.mul_(4 / (WIDE_BOX * camera.width * camera.height))
    if len(batch) > 1:
        weights, boxes, views = projection.index.sum(torch.stack([weights, boxes, boxes.sign()], 1)).unbind(1)
        boxes = boxes / views.clamp(min=1)
    return boxes.clamp_(min=1).rsqrt_().where(weights >= SEEN_WEIGHT / batch.shrink**2, hidden)
