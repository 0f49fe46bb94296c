"""Where the sample's photos show its vase, from the true shapes."""

import numpy as np
from numba import njit

from data.still_life.scene import SOLIDS
from data.still_life.shapes import solid_distance
from splatapp.core.camera import unproject

VASE = (3, 4)  # its body and its foot


@njit
def _trace(solids, origin, rays):
    """The solid that each unit ray meets first, and how far away."""
    found, ranges = np.zeros(len(rays), np.int64), np.zeros(len(rays))
    for i in range(len(rays)):
        for _ in range(200):
            point = origin + ranges[i] * rays[i]
            nearest = np.inf
            for number in range(len(solids)):
                distance = solid_distance(solids[number], point[0], point[1], point[2])
                if distance < nearest:
                    nearest, found[i] = distance, number
            if nearest < 2e-4:
                break
            ranges[i] += nearest
    return found, ranges


def traced(camera):
    """The solid [H, W] in each pixel, and its depth [H, W]."""
    size = camera.height, camera.width
    pixels = np.indices(size)[::-1].reshape(2, -1).T + 0.5
    rays = unproject(camera, pixels, np.ones(len(pixels))) - camera.position
    lengths = np.linalg.norm(rays, axis=1)
    solids, ranges = _trace(SOLIDS, camera.position, rays / lengths[:, None])
    return solids.reshape(size), (ranges / lengths).reshape(size)


def vase_mask(camera):
    return np.isin(traced(camera)[0], VASE)
