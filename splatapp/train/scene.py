"""A capture as one rank trains on it: normalised cameras, and this rank's share of the photos."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.spatial import KDTree
from torch.nn.functional import avg_pool2d

from splatapp.capture.capture import Capture
from splatapp.capture.photos import load_photos
from splatapp.core.camera import Camera, locate
from splatapp.core.coordinates import Coordinates
from splatapp.core.photo import Photo
from splatapp.core.simd.threads import thread_count
from splatapp.parallel.group import Group
from splatapp.train.plan import Plan
from splatapp.train.queues import ViewQueues

_SAMPLED_POINTS, _SAMPLED_VIEWS = 20_000, 200


@dataclass(frozen=True)
class Scene:
    capture: Capture
    coordinates: Coordinates
    cameras: tuple[Camera, ...]  # of every view
    queues: ViewQueues
    photos: dict[int, Photo]  # by view, on the host
    _halved: dict[int, Photo] = field(default_factory=dict)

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
        if shrink == 1:
            self._halved.clear()  # the coarse part of the run is over
            return self.photos[view]
        if view not in self._halved:
            self._halved[view] = self.photos[view].mapped(
                lambda x: avg_pool2d(x[None].float(), shrink)[0].round().byte()
            )
        return self._halved[view]

    def expect(self, upcoming: Sequence[tuple[int, int]]) -> None:
        """Say which (view, shrink) pairs come next, so that they can be decoded ahead."""

    def close(self) -> None:
        """Let go of the photos, and of the threads and files that serve them."""


def shrunk_camera(camera: Camera, shrink: int) -> Camera:
    """The camera of `Scene.photo`, which leaves out an odd last row or column."""
    width, height = camera.width // shrink, camera.height // shrink
    return replace(camera, width=width * shrink, height=height * shrink).resized(width, height)


def load_scene(capture: Capture, plan: Plan, coordinates: Coordinates, group: Group) -> Scene:
    """Held-out photos are loaded too, so that a damaged one is found before training and not after."""
    queues = ViewQueues(plan.train_views, plan.batch_size, plan.config.seed)
    views = [*queues.hosted_views(group.rank, group.size), *plan.test_views[group.rank :: group.size]]
    photos = load_photos([capture.views[v] for v in views], [plan.cameras[v] for v in views], thread_count())
    cameras = tuple(coordinates.camera(camera) for camera in plan.cameras)
    return Scene(capture, coordinates, cameras, queues, dict(zip(views, photos, strict=True)))


def training_coordinates(cameras: Sequence[Camera], points: np.ndarray) -> Coordinates:
    """Centred on the cameras, with the typical distance to what they see as the unit. Medians ignore strays."""
    positions = np.array([camera.position for camera in cameras])
    centre = np.median(positions, axis=0)
    sample, distances = points[:: max(1, len(points) // _SAMPLED_POINTS)], []
    for camera in cameras[:: max(1, len(cameras) // _SAMPLED_VIEWS)]:
        _, depths, inside = locate(camera, sample)
        if inside.any():
            distances.append(np.median(depths[inside]))
    unit = np.median(distances if distances else np.linalg.norm(positions - centre, axis=1))
    return Coordinates(tuple(centre.tolist()), float(unit) or 1.0)
