"""A capture as one rank trains on it: normalised cameras, and this rank's share of the photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.spatial import KDTree

from splatapp.capture.capture import Capture
from splatapp.capture.images.cache import PhotoCache
from splatapp.core.camera import Camera, locate
from splatapp.core.coordinates import Coordinates
from splatapp.core.photo import Photo
from splatapp.core.progress import Progress, unreported
from splatapp.parallel.group import Group
from splatapp.simd.threads import thread_count
from splatapp.system.folders import cache_folder, is_inside
from splatapp.train.plan import Plan, photo_memory_cap
from splatapp.train.queues import ViewQueues

_SAMPLED_POINTS, _SAMPLED_VIEWS = 20_000, 200
_LEAST_CONVERGENCE = 0.01  # the mean squared sine between the optical axes and their common direction
_MOST_SPACINGS = 16


@dataclass(frozen=True)
class Scene:
    capture: Capture
    coordinates: Coordinates
    cameras: tuple[Camera, ...]  # of every view
    queues: ViewQueues
    photos: PhotoCache  # on the host

    @cached_property
    def smallest_side(self) -> int:
        return min(min(camera.width, camera.height) for camera in self.cameras)

    @cached_property
    def mean_pixels(self) -> float:
        return fmean(camera.width * camera.height for camera in self.cameras)

    @cached_property
    def _viewpoints(self) -> KDTree:
        return KDTree([self.cameras[view].position for queue in self.queues.queues for view in queue])

    def camera_distances(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N]
        """To the nearest training camera."""
        return self._viewpoints.query(np.nan_to_num(points, posinf=0, neginf=0), workers=thread_count())[0]

    def photo(self, view: int, shrink: int = 1) -> Photo:  # H // shrink by W // shrink
        return self.photos.get(view, shrink)

    def expect(self, upcoming: Sequence[tuple[int, int]]) -> None:
        """Say which (view, shrink) pairs come next, so that they can be decoded ahead."""
        self.photos.expect(upcoming)

    def close(self) -> None:
        """Let go of the photos, and of the threads and files that serve them."""
        self.photos.close()


def shrunk_camera(camera: Camera, shrink: int) -> Camera:
    """The camera of `Scene.photo`, which leaves out an odd last row or column."""
    width, height = camera.width // shrink, camera.height // shrink
    return replace(camera, width=width * shrink, height=height * shrink).resized(width, height)


def load_scene(
    capture: Capture, plan: Plan, coordinates: Coordinates, group: Group, progress: Progress = unreported
) -> Scene:
    """Held-out photos are loaded too, so that a damaged one is found before training and not after."""
    queues, config = ViewQueues(plan.train_views, plan.batch_size, plan.config.seed), plan.config
    views = [*queues.hosted_views(group.rank, group.size), *plan.test_views[group.rank :: group.size]]
    sources = {view: (capture.views[view], plan.cameras[view]) for view in views}
    photos = PhotoCache(sources, thread_count(), photo_memory_cap(config, group.local_size))
    disk_bytes = None if config.photo_disk_gb is None else round(1e9 * config.photo_disk_gb)
    if not is_inside(cache_folder(), capture.root):
        photos.spill_to(cache_folder(), disk_bytes, group.local_size)
    try:
        photos.fill(progress)
    except BaseException:
        photos.close()
        raise
    return Scene(capture, coordinates, tuple(coordinates.camera(camera) for camera in plan.cameras), queues, photos)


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
    """Without points: to the spot that most cameras are aimed at, or if there is none, by how they are spread."""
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
    places = np.unique(offsets, axis=0)
    spacing = np.median(KDTree(places).query(places, k=2)[0][:, 1])
    return float(min(np.median(np.linalg.norm(offsets, axis=1)), _MOST_SPACINGS * spacing))
