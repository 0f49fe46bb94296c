"""The pinhole camera that every engine renders from."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False, kw_only=True)
class Camera:
    """A posed pinhole camera in COLMAP's conventions.

    x points right, y down and z forward. The centre of the top left pixel is (0.5, 0.5).
    """

    viewmat: np.ndarray  # [4, 4] float64, world to camera, rigid
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @property
    def position(self) -> np.ndarray:  # [3]
        """The optical centre in world coordinates."""
        return -self.viewmat[:3, :3].T @ self.viewmat[:3, 3]

    @property
    def intrinsics(self) -> np.ndarray:  # [3, 3]
        """The calibration matrix K."""
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another pixel grid."""
        x, y = width / self.width, height / self.height
        return replace(
            self, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y, width=width, height=height
        )


def downscaled(camera: Camera, factor: float) -> Camera:
    return camera.resized(max(1, round(camera.width / factor)), max(1, round(camera.height / factor)))
