"""Picks sparse points on the true surface and finds the photos that see them."""

from dataclasses import dataclass

import numpy as np

from .cameras import HEIGHT, WIDTH, View
from .shading import hit_points, pixel_colours

POINTS_PER_PHOTO = 84
MAX_TRACK_LENGTH = 3  # each observation costs 32 bytes of the size limit


@dataclass(frozen=True)
class SparsePoint:
    position: np.ndarray  # [3]
    colour: np.ndarray  # uint8 [3]
    track: dict[int, np.ndarray]  # view index -> keypoint [2]


def _sees(view: View, points: np.ndarray) -> np.ndarray:  # [N,3] -> bool [N]
    pixels = view.project(points)
    directions = (points - view.eye) / np.linalg.norm(points - view.eye, axis=1, keepdims=True)
    unoccluded = np.linalg.norm(hit_points(view, directions)[0] - points, axis=1) < 1e-3
    return unoccluded & np.all((pixels > 0) & (pixels < (WIDTH, HEIGHT)), axis=1)


def sparse_points(views: list[View], rng: np.random.Generator) -> list[SparsePoint]:
    found = []
    for source, view in enumerate(views):
        pixels = rng.uniform((1, 1), (WIDTH - 1, HEIGHT - 1), (2 * POINTS_PER_PHOTO, 2))
        points, colours = hit_points(view, view.rays(pixels))[0], pixel_colours(view, pixels)
        # Only nearby photos join a track, as with matched features.
        nearby = [(source + step) % len(views) for step in (-4, -3, -2, -1, 1, 2, 3, 4)]
        seen = np.stack([_sees(views[other], points) for other in nearby], axis=1)  # [N,8]
        for n in np.flatnonzero(seen.sum(axis=1) >= 2)[:POINTS_PER_PHOTO]:
            others = rng.permutation(np.compress(seen[n], nearby))[: MAX_TRACK_LENGTH - 1]
            track = {int(i): views[i].project(points[n : n + 1])[0] for i in sorted([source, *others])}
            found.append(SparsePoint(points[n], colours[n], track))
    return found
