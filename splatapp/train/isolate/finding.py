"""Picks the subject out of a scene's points: what stands on a floor or table, where the photos aim."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from splatapp.core.tensors.rng import uniform

# In radii of the subject's ball:
_SEARCHED, _THICKNESS, _CLEARANCE, _CELL, _FOCUS = 1.6, 0.012, 0.035, 0.03, 0.45
_TRIALS, _MOST_TESTED, _LEAST_COSINE = 600, 5000, 0.94
_LEAST_SUPPORT = 0.1  # of the points round the subject
_LEAST_DENSITY = 0.25  # of the usual one; stereo's strays would join every thing to the next


class Support(NamedTuple):
    """A level plane."""

    normal: np.ndarray  # [3] unit, upwards
    offset: float

    def heights(self, points: np.ndarray) -> np.ndarray:  # [..., 3] -> [...]
        return (points * self.normal).sum(-1) - self.offset


def find_support(points: np.ndarray, centre: np.ndarray, radius: float, up: np.ndarray) -> Support | None:
    """The level plane that most points near the `centre` lie on, with next to nothing under its middle."""
    near = points[np.linalg.norm(points - centre, axis=1) < _SEARCHED * radius]
    near = near[:: 1 + len(near) // _MOST_TESTED]
    if len(near) < 3:
        return None
    a, b, c = near[(uniform(0, 0, np.arange(3 * _TRIALS)) * len(near)).astype(int)].reshape(3, _TRIALS, 3)
    normals = np.cross(b - a, c - a)
    normals *= np.sign(normals @ up)[:, None] / np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-30)
    heights = (near @ normals.T - (a * normals).sum(1)) / radius  # [n, trials]
    middle = np.linalg.norm(np.cross(near - centre, up), axis=1) < _FOCUS * radius
    above, below = ((side * heights[middle] > _CLEARANCE).sum(0) for side in (1, -1))
    # A plane that cuts through the subject has points too, but much of the subject under it.
    counts = (np.abs(heights) < _THICKNESS).sum(0) * (normals @ up > _LEAST_COSINE) * (below < 0.25 * above)
    if counts.max() < max(3, _LEAST_SUPPORT * len(near)):
        return None
    on_it = near[np.abs(heights[:, counts.argmax()]) < _THICKNESS]
    normal = np.linalg.eigh(np.cov(on_it.T))[1][:, 0]
    normal *= np.sign(normal @ up)
    return Support(normal, float(on_it.mean(0) @ normal))


def standing_clear(points: np.ndarray, support: Support | None, radius: float) -> np.ndarray:  # [n, 3] -> [k, 3]
    return points[support.heights(points) > _CLEARANCE * radius] if support else points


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
