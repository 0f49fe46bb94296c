"""What the sky adds to a new run's seeds, and takes from them."""

import numpy as np

from splatapp.train.scene import Scene
from splatapp.train.sky.dome import Sky


class SkySeeds:
    def __init__(self, sky: Sky, scene: Scene, gains: np.ndarray) -> None:
        self.backdrop, self.inner = sky.seeds(gains)
        self.backdrop_from = 1.15 * scene.sky_distance  # between the shells
        self._sky, self._gains, self._farthest = sky, gains, 0.95 * scene.sky_from

    def make_room(self, points: np.ndarray, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [N, 3] each
        """Brings far hills inside the dome, which would hide them, and drops what hangs in front of the sky."""
        points = points * (self._farthest / np.linalg.norm(points, axis=1, keepdims=True).clip(min=self._farthest))
        kept = ~self._sky.hanging(points, self._gains)
        return (points[kept], colors[kept]) if kept.any() else (points, colors)
