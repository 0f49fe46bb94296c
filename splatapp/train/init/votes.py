"""Tests points against depth maps. In numpy, the thousands of short calls would hold the GIL, and use one core."""

from collections.abc import Sequence

import numpy as np

from splatapp.simd.jit import kernel
from splatapp.train.init.stereo import DepthMap

TOLERANCE = 1.5  # planes between a point and a surface that still count as agreement


def count_votes(points: np.ndarray, witnesses: Sequence[DepthMap]) -> tuple[np.ndarray, np.ndarray]:  # [K, 3] -> [K]
    """For each point, how many maps have a surface there, and how many see through it to one behind."""
    agree, see_through = np.zeros((2, len(points)), np.int64)
    points = np.ascontiguousarray(points)
    for each in witnesses if len(points) else ():
        k = each.camera
        lens = float(k.fx), float(k.fy), float(k.cx), float(k.cy)
        _vote(points, k.viewmat.flatten(), lens, each.inverse_depth, each.spacing, each.empty, agree, see_through)
    return agree, see_through


@kernel
def _vote(
    points: np.ndarray,  # [K, 3]
    m: np.ndarray,  # [16] the view matrix
    lens: tuple[float, float, float, float],
    inverse_depth: np.ndarray,  # [h, w]
    spacing: float,
    empty: np.ndarray,  # [h, w]
    agree: np.ndarray,  # [K]
    see_through: np.ndarray,  # [K]
) -> None:
    """Adds one map's votes. It rounds exactly as `locate` does."""
    (fx, fy, cx, cy), (height, width) = lens, inverse_depth.shape
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        depth = m[8] * x + m[9] * y + m[10] * z + m[11]
        u = (m[0] * x + m[1] * y + m[2] * z + m[3]) / depth * fx + cx
        v = (m[4] * x + m[5] * y + m[6] * z + m[7]) / depth * fy + cy
        if depth > 0 and 0 <= u < width and 0 <= v < height:
            in_front = (1 / depth - inverse_depth[int(v), int(u)]) / spacing
            agree[i] += abs(in_front) <= TOLERANCE
            see_through[i] += (in_front > 2 * TOLERANCE) | empty[int(v), int(u)]
