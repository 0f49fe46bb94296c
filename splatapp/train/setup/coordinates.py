"""Chooses the coordinates that a run trains in, so that its learning rates suit a capture of any size and place."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from splatapp.core.camera import Camera, locate
from splatapp.core.coordinates import Coordinates
from splatapp.core.faces import FACE_NAMES

_SAMPLED_POINTS, _SAMPLED_VIEWS = 20_000, 200
_LEAST_CONVERGENCE = 0.01  # the mean squared sine between the optical axes and their common direction
_MOST_SPACINGS, _SAME_PLACE = 16, 1e-6


def training_coordinates(cameras: Sequence[Camera], points: np.ndarray) -> Coordinates:
    """Centred on the cameras, with the typical distance to what they see as the unit. Medians ignore strays."""
    positions = np.array([camera.position for camera in cameras])
    centre = np.median(positions, axis=0)
    sampled_cameras = cameras[:: max(1, len(cameras) // _SAMPLED_VIEWS)]
    sample, distances = points[:: max(1, len(points) // _SAMPLED_POINTS)], []
    for camera in sampled_cameras:
        _, depths, inside = locate(camera, sample)
        if inside.any():
            distances.append(np.median(depths[inside]))
    unit = np.median(distances) if distances else _guessed_distance(sampled_cameras, positions - centre, centre)
    return Coordinates(tuple(centre.tolist()), float(unit) or 1.0)


def _guessed_distance(cameras: Sequence[Camera], offsets: np.ndarray, centre: np.ndarray) -> float:
    """The viewing distance of a capture with no points: to where most cameras aim, or else from their spread."""
    axes = np.array([camera.viewmat[2, :3] for camera in cameras])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]  # [N, 3, 3] onto each image plane
    if np.linalg.eigvalsh(across.mean(0))[0] > _LEAST_CONVERGENCE:
        starts = np.array([camera.position - centre for camera in cameras])
        target = centre + np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, starts))
        sightings = [locate(camera, target[None]) for camera in cameras]
        depths = [depth[0] for _, depth, inside in sightings if inside[0]]
        if 2 * len(depths) > len(cameras):
            return float(np.median(depths))
    # A survey is far wider than it is high, but its photos must overlap, which bounds the height by their spacing.
    spread, places = np.median(np.linalg.norm(offsets, axis=1)), np.unique(offsets, axis=0)
    # The faces of a photo share its place, but for rounding.
    gaps = KDTree(places).query(places, k=len(FACE_NAMES) + 1)[0]
    spacing = np.median(np.where(gaps > _SAME_PLACE * spread, gaps, np.inf).min(1))
    return float(min(spread, _MOST_SPACINGS * spacing))
