"""The pinhole camera and its orbit, in COLMAP's conventions."""

from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 448, 336
FOCAL = np.array([485.0, 485.0])
PRINCIPAL_POINT = np.array([227.5, 165.25])  # off centre, to expose code that assumes otherwise
PHOTO_COUNT = 48


@dataclass(frozen=True)
class View:
    name: str
    rotation: np.ndarray  # [3,3], world to camera: x right, y down, z forward
    eye: np.ndarray  # [3]

    def rays(self, pixels: np.ndarray) -> np.ndarray:  # [N,2] -> unit world directions [N,3]
        directions = np.column_stack([(pixels - PRINCIPAL_POINT) / FOCAL, np.ones(len(pixels))])
        return directions @ self.rotation / np.linalg.norm(directions, axis=1, keepdims=True)

    def project(self, points: np.ndarray) -> np.ndarray:  # [N,3] -> [N,2], NaN behind the camera
        local = (points - self.eye) @ self.rotation.T
        return local[:, :2] / np.where(local[:, 2:] > 0, local[:, 2:], np.nan) * FOCAL + PRINCIPAL_POINT


def orbit() -> list[View]:
    """One closed lap of the table that rises and falls three times."""
    views = []
    for index in range(PHOTO_COUNT):
        phase = 2 * np.pi * index / PHOTO_COUNT
        azimuth, elevation = phase - np.radians(80), np.radians(33 - 11 * np.cos(3 * phase + 0.6))
        outwards = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
        # A wandering target keeps the optical axes from meeting in one point, which is hard to calibrate.
        target = np.array([0.06 * np.cos(2 * phase), 0.06 * np.sin(phase), 0.21])
        right = np.array([-np.sin(azimuth), np.cos(azimuth), 0.0])
        rotation = np.stack([right, np.cross(right, outwards), -outwards])
        eye = target + (2.65 + 0.15 * np.sin(2 * phase)) * outwards
        views.append(View(f"{index:03d}.jpg", rotation, eye))
    return views
