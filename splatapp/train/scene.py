"""A capture's cameras as training sees them. The scene is the same on every rank, and never changes."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
from scipy.spatial import KDTree

from splatapp.capture.capture import Capture
from splatapp.capture.images.exposure import log_exposure
from splatapp.core.camera import Camera
from splatapp.core.coordinates import Coordinates
from splatapp.core.faces import looks_ahead, photo_name
from splatapp.core.framing import up_from_cameras
from splatapp.runs.manifest import ViewRecord
from splatapp.simd.threads import thread_count


@dataclass(frozen=True)
class Scene:
    """A view is an index into `capture.views`."""

    capture: Capture
    coordinates: Coordinates  # the training coordinates, whose unit is the typical viewing distance
    capture_cameras: tuple[Camera, ...]  # of every view, at training size, in the capture's coordinates
    train_views: tuple[int, ...]
    test_views: tuple[int, ...]

    @cached_property
    def cameras(self) -> tuple[Camera, ...]:
        """Of every view, at training size, in training coordinates."""
        return tuple(map(self.coordinates.camera, self.capture_cameras))

    @cached_property
    def train_positions(self) -> np.ndarray:  # [V, 3]
        return np.array([self.cameras[view].position for view in self.train_views])

    @cached_property
    def up(self) -> np.ndarray:  # [3]
        return np.array(up_from_cameras([self.cameras[x] for x in self.train_views if looks_ahead(self.name(x))]))

    @cached_property
    def extent(self) -> float:
        """The radius of the training cameras' positions, as Kerbl et al. define it."""
        return 1.1 * float(np.linalg.norm(self.train_positions - self.train_positions.mean(0), axis=1).max()) or 1.0

    @cached_property
    def smallest_side(self) -> int:
        return min(min(camera.width, camera.height) for camera in self.cameras)

    @cached_property
    def mean_pixels(self) -> float:
        return fmean(camera.width * camera.height for camera in self.cameras)

    @cached_property
    def view_records(self) -> list[ViewRecord]:
        held_out = set(self.test_views)
        return [ViewRecord.of(self.name(view), k, view in held_out) for view, k in enumerate(self.capture_cameras)]

    @cached_property
    def siblings(self) -> list[list[int]]:
        """For each view, all views of its photo."""
        photos = defaultdict(list)
        for number, view in enumerate(self.capture.views):
            photos[photo_name(view.name)].append(number)
        return [photos[photo_name(view.name)] for view in self.capture.views]

    @cached_property
    def log_exposures(self) -> np.ndarray:  # [V]
        """From EXIF, less the training photos' mean. It is 0 for a photo that does not say."""
        values = np.array([log_exposure(view.path) for view in self.capture.views])
        known = [value for value in values[list(self.train_views)] if math.isfinite(value)]
        return np.nan_to_num(values - fmean(known)).round(9) if known else np.zeros(len(values))

    @property
    def sky_distance(self) -> float:
        """Beyond the farthest seeds, and so far that the sky hardly shifts from one camera to another."""
        return 70 + 8 * self.extent

    @property
    def sky_from(self) -> float:
        """The distance from zero at which the scene ends and the sky begins, in a run that has one."""
        return 0.9 * self.sky_distance

    def name(self, view: int) -> str:
        return self.capture.views[view].name

    def camera_distances(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N]
        """From each point to the nearest training camera."""
        return self._position_tree.query(np.nan_to_num(points, posinf=0, neginf=0), workers=thread_count())[0]

    @cached_property
    def _position_tree(self) -> KDTree:
        return KDTree(self.train_positions)


def shrunk_camera(camera: Camera, shrink: int) -> Camera:
    """The camera of a photo whose sides are divided by `shrink`, which leaves out an odd last row or column."""
    width, height = camera.width // shrink, camera.height // shrink
    return replace(camera, width=width * shrink, height=height * shrink).resized(width, height)
