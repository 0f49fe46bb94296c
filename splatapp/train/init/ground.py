"""Bounds depths from below the horizon. Stereo puts plain ground at infinity, where it would be a backdrop."""

import numpy as np

from splatapp.core.camera import Camera, locate, unproject

_FEWEST_POINTS, _STRAYS = 30, 0.01
_SLOPE = 0.03  # by which the ground may fall away, or `up` be wrong


def ground_inverse_depth(camera: Camera, points: np.ndarray, up: np.ndarray) -> np.ndarray:  # [P, 3], [3] -> [h, w]
    """Of a level just under the lowest of the known points that the camera faces; 0 for a ray that never meets it."""

    def drops(places: np.ndarray) -> np.ndarray:  # [n, 3] -> [n]
        rays = places - camera.position
        return -(rays * up).sum(1) - _SLOPE * np.linalg.norm(rays, axis=1)

    faced, size = points[locate(camera, points)[2]], (camera.height, camera.width)
    if len(faced) < _FEWEST_POINTS or (height := np.quantile(drops(faced), 1 - _STRAYS)) <= 0:
        return np.zeros(size)
    pixels = np.indices(size)[::-1].reshape(2, -1).T + 0.5
    return (drops(unproject(camera, pixels, np.ones(len(pixels)))) / height).clip(min=0).reshape(size)
