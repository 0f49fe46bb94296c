"""What a tab's header shows of a run: its loss curve, and the figures of the step that is on screen."""

import math
from collections.abc import Sequence

from splatapp.formats.curves import CurvePoint

_CURVE_POINTS = 200


def loss_curve(points: Sequence[CurvePoint]) -> list[tuple[int, float]]:
    losses = [(point.step, point.loss) for point in points if point.loss and 0 < point.loss < math.inf]
    return losses[:: -math.ceil(len(losses) / _CURVE_POINTS) or -1][::-1]


def figures_at(points: Sequence[CurvePoint], step: int | None) -> dict[str, float | None]:
    """The last loss and PSNR that were measured by `step`."""
    before = [point for point in reversed(points) if step is None or point.step <= step]
    scored = next((point for point in before if point.psnr is not None), None)
    loss = next((point.loss for point in before if point.loss is not None), None)
    return {"loss": loss, "psnr": scored.psnr if scored else None, "psnr_step": scored.step if scored else None}
