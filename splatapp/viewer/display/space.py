"""Viewer space: the browser's coordinates, in which every scene is upright, centred and of the same size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from splatapp.core.camera import Camera
from splatapp.core.framing import Framing, frame_model, sheet_normal
from splatapp.core.model import Model, Vector, Viewpoint

RADIUS = 2.0  # The subject has this radius, because viser's keys move the camera about this far in a second.
_FOV, _MARGIN = math.radians(60), 1.25
_LOW_ELEVATION, _HIGH_ELEVATION = 15.0, 40.0  # degrees above the horizon
_STEEPEST = math.radians(85)  # viser's orbit control is singular for a camera that looks straight up or down.


class CameraPose(NamedTuple):
    """The browser's camera in viewer space."""

    axes: np.ndarray  # [3, 3] its right, down and forward, as columns
    position: np.ndarray  # [3]
    fov: float  # vertical, in radians


@dataclass(frozen=True)
class OrbitPose:
    """A camera without roll in viewer space, as viser's orbit control takes it."""

    position: np.ndarray  # [3]
    target: np.ndarray  # [3] the point that it looks at and orbits
    fov: float

    @property
    def camera_pose(self) -> CameraPose:
        forward = (self.target - self.position) / np.linalg.norm(self.target - self.position)
        down = _perpendicular(np.array([0.0, 0.0, -1.0]), forward)
        return CameraPose(np.stack([np.cross(down, forward), down, forward], axis=1), self.position, self.fov)


@dataclass(frozen=True, eq=False)
class ViewerSpace:
    """The map from a model's coordinates to viewer space. There x is right of the opening view, y ahead and z up."""

    centre: np.ndarray  # [3] in the model's coordinates
    unit: float  # the length of a viewer unit, in the model's coordinates
    rotation: np.ndarray  # [3, 3] from the model's axes
    views: tuple[Viewpoint, ...]
    opening: Camera | None  # the training camera that a tab starts at
    elevation: float  # the opening view's degrees above the horizon, if `opening` is None

    def points(self, in_model: np.ndarray) -> np.ndarray:  # [..., 3]
        return (in_model - self.centre) @ self.rotation.T / self.unit

    def camera(self, camera_pose: CameraPose, width: int, height: int) -> Camera:
        """The camera at `camera_pose`, in the model's coordinates."""
        viewmat = np.eye(4)
        viewmat[:3, :3] = camera_pose.axes.T @ self.rotation
        viewmat[:3, 3] = -viewmat[:3, :3] @ (self.centre + self.unit * camera_pose.position @ self.rotation)
        focal = height / 2 / math.tan(camera_pose.fov / 2)
        return Camera(viewmat=viewmat, fx=focal, fy=focal, cx=width / 2, cy=height / 2, width=width, height=height)

    def pose_at(self, camera: Camera, aspect: float) -> OrbitPose:
        """The pose of a photo's camera, with a field of view that fits the photo in a canvas of this aspect ratio."""
        position, forward = self.points(camera.position), self.rotation @ camera.viewmat[2, :3]
        if abs(forward[2]) > math.sin(_STEEPEST - 0.1):
            ahead = self.rotation @ _heading(camera, self.rotation[2])
            forward = ahead * math.cos(_STEEPEST) + np.array([0, 0, np.sign(forward[2])]) * math.sin(_STEEPEST)
        slope = max(camera.height / camera.fy, camera.width / camera.fx / aspect) / 2
        return OrbitPose(position, position + forward * max(-position @ forward, RADIUS / 4), 2 * math.atan(slope))

    def opening_pose(self, aspect: float) -> OrbitPose:
        return self.pose_at(self.opening, aspect) if self.opening else _pose_around(RADIUS, self.elevation, aspect)

    def overview_pose(self, aspect: float) -> OrbitPose:
        """A pose above the scene, far enough away to show the cameras."""
        distances = [math.hypot(*self.points(view.camera.position)) for view in self.views] or [2 * RADIUS]
        return _pose_around(max(RADIUS, 0.75 * float(np.quantile(distances, 0.9))), _HIGH_ELEVATION, aspect)


def viewer_space(model: Model, up: Vector | None = None) -> ViewerSpace:
    """The viewer space that frames the subject of `model`. `up` overrides the model's own up direction."""
    framing = frame_model(replace(model, up=up or model.up))
    opening = _best_camera(model.views, framing)
    normal = sheet_normal(model, framing)
    is_ground = normal is not None and abs(normal @ framing.up) > math.sqrt(0.5)
    if opening:
        ahead = _heading(opening, framing.up)
    elif normal is not None and not is_ground:
        ahead = _perpendicular(-normal, framing.up)
    else:  # Other viewers open a file looking along z.
        ahead = _perpendicular(np.eye(3)[2 if abs(framing.up[2]) < 0.9 else 1], framing.up)
    rotation = np.stack([np.cross(ahead, framing.up), ahead, framing.up])
    elevation = _HIGH_ELEVATION if is_ground else _LOW_ELEVATION
    return ViewerSpace(framing.centre, framing.radius / RADIUS, rotation, model.views, opening, elevation)


def _best_camera(views: Sequence[Viewpoint], framing: Framing) -> Camera | None:
    """The training camera that best shows the subject: near the middle of the photo, and not cut off."""

    def penalty(camera: Camera) -> float:
        x, y, z = camera.viewmat[:3, :3] @ framing.centre + camera.viewmat[:3, 3]
        reach = max(z, 0) * min(camera.width / camera.fx, camera.height / camera.fy) / 2
        return 2 * math.atan2(math.hypot(x, y), z) + max(0, 1.2 - reach / framing.radius)

    return min([view.camera for view in views if not view.held_out], key=penalty, default=None)


def _heading(camera: Camera, up: np.ndarray) -> np.ndarray:
    """The camera's horizontal direction. For one that looks straight down, it is towards the top of the photo."""
    down, forward = camera.viewmat[1:3, :3]
    rise = forward @ up
    return _perpendicular(forward if abs(rise) <= math.sin(_STEEPEST - 0.1) else np.sign(rise) * down, up)


def _perpendicular(direction: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """The part of `direction` that is perpendicular to the unit vector `axis`, normalised."""
    part = direction - (direction @ axis) * axis
    return part / np.linalg.norm(part)


def _pose_around(radius: float, elevation: float, aspect: float) -> OrbitPose:
    distance = radius / math.sin(math.atan(math.tan(_FOV / 2) * min(1.0, aspect))) * _MARGIN
    angle = math.radians(elevation)
    return OrbitPose(distance * np.array([0, -math.cos(angle), math.sin(angle)]), np.zeros(3), _FOV)
