"""The pinhole camera that every engine renders from."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from splatapp.core.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class Camera:
    """A posed pinhole camera in COLMAP's conventions.

    x points right, y down and z forward. The centre of the top left pixel is (0.5, 0.5).
    Any field may be given as a tensor, on any device. It is copied to the host, and gets no gradient.
    """

    viewmat: np.ndarray  # [4, 4] float64, world to camera, rigid
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def __post_init__(self) -> None:
        viewmat = np.asarray(_from_tensor("viewmat", self.viewmat), dtype=np.float64)
        if viewmat.shape == (3, 4):
            viewmat = np.vstack([viewmat, [0, 0, 0, 1]])
        if viewmat.shape != (4, 4):
            raise InputError(f"Camera: viewmat has the shape {list(viewmat.shape)}, but it should be [4, 4].")
        object.__setattr__(self, "viewmat", viewmat)
        for name in ("fx", "fy", "cx", "cy", "width", "height"):
            if hasattr(value := getattr(self, name), "detach"):
                if value.numel() != 1:
                    raise InputError(f"Camera: {name} has the shape {list(value.shape)}, but it should be one number.")
                number = _from_tensor(name, value).item()
                object.__setattr__(self, name, round(number) if name in ("width", "height") else number)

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
        return replace(self, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y, width=width, height=height)


def _from_tensor(name: str, value: Any) -> Any:
    """A tensor as a float64 array, and anything else as it is. This module does not load torch to tell which."""
    if not hasattr(value, "detach"):
        return value
    if value.requires_grad:
        warnings.warn(f"Camera: {name} gets no gradient. Only the Gaussians do.", stacklevel=4)
    return value.detach().cpu().double().numpy().copy()


def moved_camera(camera: Camera, values: np.ndarray) -> Camera:  # [6]
    """Turned about its centre by a rotation vector in world axes, and then shifted."""
    from scipy.spatial.transform import Rotation  # it is slow to import

    if not values.any():
        return camera
    viewmat = np.eye(4)
    viewmat[:3, :3] = camera.viewmat[:3, :3] @ Rotation.from_rotvec(values[:3]).as_matrix().T
    viewmat[:3, 3] = -viewmat[:3, :3] @ (camera.position + values[3:])
    return replace(camera, viewmat=viewmat)


def downscaled(camera: Camera, factor: float) -> Camera:
    return camera.resized(max(1, round(camera.width / factor)), max(1, round(camera.height / factor)))


def thumbnail_camera(camera: Camera, pixels: int = 12_000) -> Camera:
    return downscaled(camera, max(1, math.sqrt(camera.width * camera.height / pixels)))


def locate(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixel positions [N, 2] and depths [N] of `points` [N, 3], and whether the frustum holds them [N]."""
    # Spelled out because a BLAS product rounds differently with the number of threads.
    x, y, z = (
        row[0] * points[:, 0] + row[1] * points[:, 1] + row[2] * points[:, 2] + row[3] for row in camera.viewmat[:3]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        u, v = x / z * camera.fx + camera.cx, y / z * camera.fy + camera.cy
    return (np.stack([u, v], axis=1), z, (z > 0) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height))


def unproject(camera: Camera, pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:  # [N, 2], [N] -> [N, 3]
    right, down, forward = camera.viewmat[:3, :3]
    x, y = (pixels[:, :1] - camera.cx) / camera.fx, (pixels[:, 1:] - camera.cy) / camera.fy
    return camera.position + (x * right + y * down + forward) * depths[:, None]


def spread_over(views: Sequence[T], most: int) -> list[T]:
    """At most so many of them, evenly spaced."""
    count = min(len(views), most)
    return [views[number * len(views) // count] for number in range(count)]
