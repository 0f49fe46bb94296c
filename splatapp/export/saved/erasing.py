"""Which points an erased region holds, and how deep a stroke must reach to erase only the nearest thing."""

import numpy as np
from PIL import Image, ImageDraw

from splatapp.core.model import Model
from splatapp.runs.edits import Erasure

_MASK_SIDE = 1024
_BIN = 0.03  # in log depth
_NOTICEABLE, _GAP = 0.02, 0.02  # a share of the stroke's area, and one of what lies in front


def erased(erasure: Erasure, points: np.ndarray) -> np.ndarray:  # [N, 3] in the capture's coordinates -> [N] bool
    under, depths, _ = _under(erasure, points)
    return (under & (depths <= (erasure.far or np.inf))) != erasure.outside


def reaching_nearest(erasure: Erasure, model: Model, shown: np.ndarray) -> Erasure:  # [N] bool
    """The erasure, ending at the first gap in depth behind something that can be seen."""
    g = model.gaussians
    under, depths, area = _under(erasure, g.means.numpy() + np.array(model.origin))
    if not len(rows := np.flatnonzero(under & shown)):
        return erasure
    focal = np.linalg.norm(np.cross(*np.array(erasure.projection)[1:, :3]))
    footprints = 2 * np.pi * g.log_scales[rows].topk(2).values.sum(1).exp().numpy() * (focal / depths[rows]) ** 2
    covers = g.logit_opacities[rows].sigmoid().numpy() * footprints.clip(max=area)
    logs = np.log(depths[rows] - erasure.near)  # A top view's camera is far behind where it seems to be.
    bins = np.append(np.bincount(((logs - logs.min()) / _BIN).astype(int), covers), [0, 0])
    before = bins.cumsum()[:-2]
    ends = (before >= min(_NOTICEABLE * area, 0.5 * before[-1])) & (bins[1:-1] + bins[2:] <= _GAP * before)
    return erasure.model_copy(update={"far": erasure.near + float(np.exp(logs.min() + (ends.argmax() + 2) * _BIN))})


def _under(erasure: Erasure, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:  # [N, 3] -> [N], [N]
    """Which points are under the stroke and beyond `near`, their depths, and the stroke's area in pixels."""
    stroke, radius, projection = np.array(erasure.points), erasure.radius or 0.0, np.array(erasure.projection)
    corner = stroke.min(0) - radius
    zoom = _MASK_SIDE / max(float((stroke.max(0) + radius - corner).max()), 1e-6)
    mask = _drawn((stroke - corner) * zoom, radius * zoom)
    x, y, depths = projection[:, :3] @ points.T + projection[:, 3:]
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y = (x / depths - corner[0]) * zoom, (y / depths - corner[1]) * zoom
    under = (depths > erasure.near) & (x >= 0) & (x < _MASK_SIDE) & (y >= 0) & (y < _MASK_SIDE)
    under[under] = mask[y[under].astype(int), x[under].astype(int)]
    return under, depths, float(mask.sum()) / zoom**2


def _drawn(stroke: np.ndarray, radius: float) -> np.ndarray:  # [P, 2] -> [_MASK_SIDE, _MASK_SIDE] bool
    """Looking a point up in this costs the same however long the stroke is."""
    image, corners = Image.new("1", (_MASK_SIDE, _MASK_SIDE)), [(x, y) for x, y in stroke.tolist()]
    pen = ImageDraw.Draw(image)
    if radius:
        pen.line(corners, 1, round(2 * radius))
        for x, y in corners:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), 1)
    elif len(corners) > 2:
        pen.polygon(corners, 1)
    return np.asarray(image)
