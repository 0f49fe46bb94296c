"""Picks the subject out of a scene's points: what stands on a floor or table, where the photos aim."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from splatapp.core.camera import Camera
from splatapp.core.framing import up_from_cameras
from splatapp.core.tensors.rng import uniform

_SEARCHED, _CELL, _FOCUS = 1.6, 0.03, 0.45  # in radii of the subject's ball
_NOISE, _CLEARANCE = 0.006, 2.5  # stereo's, as a share of the distance; and in units of that
_TRIALS, _MOST_TESTED, _LEAST_COSINE = 3000, 3000, 0.94
_LEAST_SUPPORT, _LEAST_WALL = 0.1, 0.15  # of the points round the subject
_LEAST_DENSITY = 0.25  # of the usual one; stereo's strays would join every thing to the next


class Support(NamedTuple):
    """The plane that the subject stands on, or hangs from."""

    normal: np.ndarray  # [3] unit, towards the subject
    offset: float
    thickness: float  # within which its points lie

    def heights(self, points: np.ndarray) -> np.ndarray:  # [..., 3] -> [...]
        return (points * self.normal).sum(-1) - self.offset


def find_support(points: np.ndarray, centre: np.ndarray, radius: float, cameras: Sequence[Camera]) -> Support | None:
    """The floor, table or wall that most points near the `centre` lie on, with little behind its middle."""
    up, positions = np.array(up_from_cameras(cameras)), np.array([camera.position for camera in cameras])
    thickness = _NOISE * float(np.median(np.linalg.norm(positions - centre, axis=1)))
    near = points[np.linalg.norm(points - centre, axis=1) < _SEARCHED * radius]
    near = near[:: 1 + len(near) // _MOST_TESTED]
    if len(near) < 3:
        return None
    a, b, c = near[(uniform(0, 0, np.arange(3 * _TRIALS)) * len(near)).astype(int)].reshape(3, _TRIALS, 3)
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-30)
    is_level, facing = np.abs(normals @ up) > _LEAST_COSINE, np.sign(((positions[:, None] - a) * normals).sum(2))
    normals *= np.where(is_level, np.sign(normals @ up), np.sign(facing.sum(0)))[:, None]
    heights = (near @ normals.T - (a * normals).sum(1)) / thickness  # [n, trials]
    offsets = near - centre
    middle = (offsets**2).sum(1)[:, None] - (offsets @ normals.T) ** 2 < (_FOCUS * radius) ** 2
    above, below = (((side * heights > _CLEARANCE) & middle).sum(0) for side in (1, -1))
    counts = (np.abs(heights) < 1).sum(0)
    is_wall = (np.abs(facing.mean(0)) > 0.9) & (counts > _LEAST_WALL * len(near))  # no photo is from behind it
    # A plane that cuts through the subject has points too, but much of the subject behind it.
    counts *= (is_level | is_wall) & (below < 0.25 * above)
    if counts.max() < max(3, _LEAST_SUPPORT * len(near)):
        return None
    on_it = near[np.abs(heights[:, counts.argmax()]) < 1]
    normal = np.linalg.eigh(np.cov(on_it.T))[1][:, 0]
    normal *= np.sign(normal @ normals[counts.argmax()])
    return Support(normal, float(on_it.mean(0) @ normal), thickness)


def standing_clear(points: np.ndarray, support: Support | None) -> np.ndarray:  # [n, 3] -> [k, 3]
    return points[support.heights(points) > _CLEARANCE * support.thickness] if support else points


def central_cluster(points: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:  # [n, 3] -> [k, 3]
    """Of the groups of points that touch, the one with the most near the `centre`. It may be empty."""
    points = points[np.linalg.norm(points - centre, axis=1) < _SEARCHED * radius]
    cells = tuple((((points - centre) / radius + _SEARCHED) / _CELL).astype(int).T)
    counts = np.zeros((int(2 * _SEARCHED / _CELL) + 2,) * 3, np.float32)
    np.add.at(counts, cells, 1)
    around = ndimage.uniform_filter(counts, 3)
    dense = (counts > 0) & (around > _LEAST_DENSITY * np.median(around[cells]) if len(points) else False)
    groups = ndimage.label(dense, np.ones((3, 3, 3)))[0][cells]
    nearness = np.exp(-0.5 * ((points - centre) ** 2).sum(1) / (_FOCUS * radius) ** 2)
    scores = np.bincount(groups, nearness * (groups > 0), minlength=1)
    return points[(groups == scores.argmax()) & (groups > 0)]
