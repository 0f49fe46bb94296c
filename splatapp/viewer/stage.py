"""The browser's coordinates, in which every scene is upright, centred and of one size, and poses in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from splatapp.core.camera import Camera
from splatapp.core.framing import Framing, frame_model, sheet_normal
from splatapp.core.model import Model, Vector, Viewpoint

RADIUS = 2.0  # of the subject. viser's keys move the camera by this much a second
_FOV, _MARGIN = math.radians(60), 1.25
_BESIDE, _ABOVE = 15.0, 40.0  # degrees over the horizon
_STEEPEST = math.radians(85)  # the orbit has a pole straight above


class Eye(NamedTuple):
    """The browser's camera on the stage."""

    axes: np.ndarray  # [3, 3] its right, down and forward, as columns
    position: np.ndarray  # [3]
    fov: float  # vertical


@dataclass(frozen=True)
class Pose:
    """A level camera on the stage."""

    position: np.ndarray  # [3]
    target: np.ndarray  # [3] what it orbits
    fov: float

    @property
    def eye(self) -> Eye:
        forward = (self.target - self.position) / np.linalg.norm(self.target - self.position)
        down = _across(np.array([0.0, 0.0, -1.0]), forward)
        return Eye(np.stack([np.cross(down, forward), down, forward], axis=1), self.position, self.fov)


@dataclass(frozen=True, eq=False)
class Stage:
    """x points to the right of the opening view, y ahead and z up."""

    centre: np.ndarray  # [3] in the model's coordinates
    unit: float
    rotation: np.ndarray  # [3, 3] from the model's axes
    views: tuple[Viewpoint, ...]
    opening: Camera | None
    degrees_above: float  # of the opening view, where there is no camera for it

    def points(self, in_model: np.ndarray) -> np.ndarray:  # [..., 3]
        return (in_model - self.centre) @ self.rotation.T / self.unit

    def camera(self, eye: Eye, width: int, height: int) -> Camera:
        """In the model's coordinates."""
        viewmat = np.eye(4)
        viewmat[:3, :3] = eye.axes.T @ self.rotation
        viewmat[:3, 3] = -viewmat[:3, :3] @ (self.centre + self.unit * eye.position @ self.rotation)
        focal = height / 2 / math.tan(eye.fov / 2)
        return Camera(viewmat=viewmat, fx=focal, fy=focal, cx=width / 2, cy=height / 2, width=width, height=height)

    def pose_at(self, camera: Camera, aspect: float) -> Pose:
        """Where a photo was taken, and wide enough to hold it."""
        position, forward = self.points(camera.position), self.rotation @ camera.viewmat[2, :3]
        if abs(forward[2]) > math.sin(_STEEPEST - 0.1):
            ahead = self.rotation @ _ahead_of(camera, self.rotation[2])
            forward = ahead * math.cos(_STEEPEST) + np.array([0, 0, np.sign(forward[2])]) * math.sin(_STEEPEST)
        slope = max(camera.height / camera.fy, camera.width / camera.fx / aspect) / 2
        return Pose(position, position + forward * max(-position @ forward, RADIUS / 4), 2 * math.atan(slope))

    def opening_pose(self, aspect: float) -> Pose:
        return self.pose_at(self.opening, aspect) if self.opening else _pose_around(RADIUS, self.degrees_above, aspect)

    def overview_pose(self, aspect: float) -> Pose:
        """From above, and far enough to see the cameras."""
        distances = [math.hypot(*self.points(view.camera.position)) for view in self.views] or [2 * RADIUS]
        return _pose_around(max(RADIUS, 0.75 * float(np.quantile(distances, 0.9))), _ABOVE, aspect)


def stage_for(model: Model, up: Vector | None = None) -> Stage:
    framing = frame_model(replace(model, up=up or model.up))
    opening = _best_camera(model.views, framing)
    normal = sheet_normal(model, framing)
    is_ground = normal is not None and abs(normal @ framing.up) > math.sqrt(0.5)
    if opening:
        ahead = _ahead_of(opening, framing.up)
    elif normal is not None and not is_ground:
        ahead = _across(-normal, framing.up)
    else:  # other viewers open a file looking along z
        ahead = _across(np.eye(3)[2 if abs(framing.up[2]) < 0.9 else 1], framing.up)
    rotation = np.stack([np.cross(ahead, framing.up), ahead, framing.up])
    above = _ABOVE if is_ground else _BESIDE
    return Stage(framing.centre, framing.radius / RADIUS, rotation, model.views, opening, above)


def _best_camera(views: Sequence[Viewpoint], framing: Framing) -> Camera | None:
    """The training camera that has the subject nearest its middle, and whole."""

    def fault(camera: Camera) -> float:
        x, y, z = camera.viewmat[:3, :3] @ framing.centre + camera.viewmat[:3, 3]
        reach = max(z, 0) * min(camera.width / camera.fx, camera.height / camera.fy) / 2
        return 2 * math.atan2(math.hypot(x, y), z) + max(0, 1.2 - reach / framing.radius)

    return min([view.camera for view in views if not view.held_out], key=fault, default=None)


def _ahead_of(camera: Camera, up: np.ndarray) -> np.ndarray:
    """Its level heading. For a camera that looks straight down, the top of its photo."""
    down, forward = camera.viewmat[1:3, :3]
    rise = forward @ up
    return _across(forward if abs(rise) <= math.sin(_STEEPEST - 0.1) else np.sign(rise) * down, up)


def _across(direction: np.ndarray, axis: np.ndarray) -> np.ndarray:
    part = direction - (direction @ axis) * axis
    return part / np.linalg.norm(part)


def _pose_around(radius: float, degrees_above: float, aspect: float) -> Pose:
    distance = radius / math.sin(math.atan(math.tan(_FOV / 2) * min(1.0, aspect))) * _MARGIN
    angle = math.radians(degrees_above)
    return Pose(distance * np.array([0, -math.cos(angle), math.sin(angle)]), np.zeros(3), _FOV)
