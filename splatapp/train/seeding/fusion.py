"""Turns depth maps into seed points, each checked against the other maps."""

import os
from collections.abc import Sequence

import numpy as np

from splatapp.core.camera import locate, unproject
from splatapp.core.draws import uniform
from splatapp.train.seeding.stereo import DepthMap

X = lambda k, d: float(os.environ.get(k, d))
_STRIDE = 2
_WITNESSES = 16


def fuse(maps: Sequence[DepthMap], count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` points [K, 3] and their colours [K, 3], spread evenly over what the photos show."""
    positions = np.array([depth_map.camera.position for depth_map in maps])
    parts = []
    for depth_map, position in zip(maps, positions, strict=True):
        nearby = np.linalg.norm(positions - position, axis=1).argsort(kind="stable")[: _WITNESSES + 1]
        parts.append(_checked(depth_map, [maps[other] for other in nearby if maps[other] is not depth_map]))
    points, colors, copies = (np.concatenate(column) for column in zip(*parts, strict=True))
    # A surface that k maps show is on offer k times over, so each offer is k times less likely to be taken.
    chosen = np.sort((uniform(seed, 0, np.arange(len(points)), stream=1) * copies ** X("COPIES", 1)).argsort()[:count])
    return points[chosen], colors[chosen]


def _checked(own: DepthMap, witnesses: Sequence[DepthMap]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points that no more maps see through than agree with, their colours, and how many maps have each."""
    rows, columns = (axis[::_STRIDE, ::_STRIDE].ravel() for axis in np.indices(own.nearness.shape))
    points = unproject(own.camera, np.stack([columns, rows], axis=1) + 0.5, 1 / own.nearness[rows, columns])
    agree, see_through = np.zeros((2, len(points)), np.int64)
    for witness in witnesses:
        pixels, depths, inside = locate(witness.camera, points)
        x, y = pixels[inside].astype(np.int64).T
        in_front = (1 / depths[inside] - witness.nearness[y, x]) / witness.spacing
        agree[inside] += np.abs(in_front) <= X("TOL", 1.5)
        see_through[inside] += in_front > 2 * X("TOL", 1.5)
    keep = see_through <= agree * X("AGREE", 1)
    return points[keep], own.colors[:, rows, columns].T[keep], 1 + agree[keep]
