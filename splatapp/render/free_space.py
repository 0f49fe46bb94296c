"""Finds what hangs in space that views see through. Training and export both remove floaters by it."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import minimum_filter

from splatapp.core.camera import Camera, spread_over, thumbnail_camera
from splatapp.simd.jit import kernel
from splatapp.simd.memory import next_task
from splatapp.simd.threads import run_tasks, task_count

_WITNESSES, _DEPTH_MAP_PIXELS = 48, 30_000
_POINTS_PER_TASK = 4096
_IN_FRONT, _AT_SURFACE = 0.8, 1.1  # shares of the surface's depth
_FEWEST_VIEWS = 2


def witnesses(cameras: Sequence[Camera]) -> list[Camera]:
    """The cameras to draw depth maps from. Draw them antialiased, or small Gaussians block too much at this size."""
    return [thumbnail_camera(camera, _DEPTH_MAP_PIXELS) for camera in spread_over(cameras, _WITNESSES)]


def are_floaters(points: np.ndarray, cameras: Sequence[Camera], depths: Sequence[np.ndarray]) -> np.ndarray:
    """Which `points` [N, 3] lie well in front of the median `depths` [h, w] in most of the views that show them.

    Each pixel takes the nearest depth around it, so that the outline of a surface is safe.
    """
    nearest = [minimum_filter(depth, 3) for depth in depths]
    through, shown = (
        count_seen_through(points, cameras, [x * share for x in nearest])[1] for share in (_IN_FRONT, _AT_SURFACE)
    )
    return (through >= _FEWEST_VIEWS) & (2 * through > shown)


def count_seen_through(
    points: np.ndarray, cameras: Sequence[Camera], depths: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:  # [N, 3] -> [N], [N]
    """How many of the cameras hold each point, and how many of those have it nearer than their `depths` [h, w]."""
    points, (inside, through) = np.ascontiguousarray(points, np.float32), np.zeros((2, len(points)), np.int32)
    for camera, depth in zip(cameras, depths, strict=True):
        view = camera.intrinsics @ camera.viewmat[:3], np.ascontiguousarray(depth, np.float32)
        run_tasks(_count, task_count(len(points), _POINTS_PER_TASK), points, *view, inside, through)
    return inside, through


@kernel
def _count(
    counter: np.ndarray,
    tasks: int,
    points: np.ndarray,  # [N, 3]
    m: np.ndarray,  # [3, 4] from the world to homogeneous pixels
    depths: np.ndarray,  # [h, w]
    inside: np.ndarray,  # [N]
    through: np.ndarray,  # [N]
) -> None:
    height, width = depths.shape
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        for i in range(task * _POINTS_PER_TASK, min((task + 1) * _POINTS_PER_TASK, len(points))):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            depth = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
            u = (m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]) / depth
            v = (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]) / depth
            if depth > 0 and 0 <= u < width and 0 <= v < height:
                inside[i] += 1
                through[i] += depth < depths[int(v), int(u)]
