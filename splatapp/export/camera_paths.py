"""Camera paths for a video: through the capture's cameras, or in an orbit round its subject."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp

from splatapp.core.camera import Camera, locate
from splatapp.core.errors import InputError
from splatapp.core.framing import frame_model
from splatapp.core.model import Model
from splatapp.export.routes import route_length, short_route

_FILE_SIZE, _FILE_FOCAL = (1280, 720), 1.2  # for a file; the focal length is a multiple of the shorter side
_ORBIT_SECONDS, _FILE_ELEVATION, _STEEPEST = 10.0, math.radians(15), math.radians(60)
# A path's length, called effort, combines rotation and translation. Turning by a radian counts as 1, and so does
# moving by the distance to what is in view.
_EFFORT_PER_SECOND, _SECONDS_RANGE = 0.7, (3.0, 60.0)
_SMOOTHING, _KNOT_SPACING = 0.25, 0.02
_SAMPLED_POINTS, _SAMPLED_VIEWS = 20_000, 32
_DETOUR = 2.0  # if the order of the names is this much longer than a short route, the short route is used


@dataclass(frozen=True)
class CameraPath:
    """Camera poses at equal steps of time."""

    positions: np.ndarray  # [K, 3]
    rotations: Rotation  # [K] world to camera
    seconds: float  # the default duration
    loops: bool  # whether the last pose repeats the first

    def cameras(self, lens: Camera, frames: int) -> list[Camera]:
        """A camera for each frame, with the intrinsics of `lens`."""
        knots = np.arange(len(self.positions))
        times = np.linspace(0, knots[-1], frames, endpoint=not self.loops)
        viewmats = np.tile(np.eye(4), (frames, 1, 1))
        viewmats[:, :3, :3] = Slerp(knots, self.rotations)(times).as_matrix()
        viewmats[:, :3, 3:] = -viewmats[:, :3, :3] @ _interpolated(times, knots, self.positions)[:, :, None]
        return [replace(lens, viewmat=viewmat) for viewmat in viewmats]


def video_lens(model: Model, width: int | None = None, height: int | None = None) -> Camera:
    """A video's intrinsics, with the capture's field of view across the shorter side.

    A missing width is that of the capture's usual photo, and a missing height keeps that photo's aspect ratio.
    """
    cameras = [view.camera for view in model.views]
    sizes = Counter([(camera.width, camera.height) for camera in cameras] or [_FILE_SIZE])
    usual_width, usual_height = max(sorted(sizes), key=lambda size: sizes[size])
    width = width or usual_width + usual_width % 2  # even, as H.264 needs
    height = height or 2 * max(1, round(width * usual_height / usual_width / 2))
    focals = [math.sqrt(x.fx * x.fy) / min(x.width, x.height) for x in cameras] or [_FILE_FOCAL]
    focal = float(np.median(focals)) * min(width, height)
    return Camera(viewmat=np.eye(4), fx=focal, fy=focal, cx=width / 2, cy=height / 2, width=width, height=height)


def orbit(model: Model) -> CameraPath:
    """One level circle round the subject, from the first photo's side, at the photos' median distance and height."""
    framing = frame_model(model)
    up, distance, elevation = framing.up, framing.radius * _FILE_FOCAL * 2.6, _FILE_ELEVATION
    starts = [np.array([0.0, 0.0, -1.0]), np.array([0.0, -1.0, 0.0])]
    if model.views:
        offsets = np.array([camera.position for camera in _by_name(model)]) - framing.centre
        lengths = np.linalg.norm(offsets, axis=1).clip(1e-6 * framing.radius)
        distance = max(float(np.median(lengths)), framing.radius / 2)
        elevation = np.clip(np.median(np.arcsin((offsets @ up / lengths).clip(-1, 1))), -_STEEPEST, _STEEPEST)
        starts.insert(0, offsets[0] / lengths[0])
    side = _unit(next(x for start in starts if np.linalg.norm(x := np.cross(up, start)) > 0.1))
    angles = np.linspace(0, 2 * math.pi, 721)[:, None]
    outwards = math.cos(elevation) * (np.cos(angles) * np.cross(side, up) + np.sin(angles) * side)
    outwards += math.sin(elevation) * up
    return CameraPath(framing.centre + distance * outwards, _looking(-outwards, -up), _ORBIT_SECONDS, loops=True)


def through_cameras(model: Model) -> CameraPath:
    """A smoothed path through the photos' cameras, at an even pace and with a level horizon."""
    if not model.views:
        raise InputError("a splat file has no cameras to fly through. Give the run's folder, or use --path orbit.")
    framing, cameras = frame_model(model), _by_name(model)
    positions, axes = np.array([x.position for x in cameras]), np.array([x.viewmat[:3, :3] for x in cameras])
    places = np.hstack([positions / (_viewing_distance(model, cameras) or framing.radius), axes[:, 2]])
    route = _route(places)
    rotations = _levelled(Rotation.from_matrix(axes[route]), framing.up)
    turns = (rotations[1:] * rotations[:-1].inv()).magnitude()
    moves = np.linalg.norm(np.diff(places[route, :3], axis=0), axis=1)
    efforts = np.r_[0, np.cumsum(np.hypot(turns, moves) + 1e-9)]
    knots = np.linspace(0, efforts[-1], 2 + int(efforts[-1] / _KNOT_SPACING))
    quats = Slerp(efforts, rotations)(knots).as_quat()
    quats[1:] *= np.cumprod(np.where((quats[1:] * quats[:-1]).sum(1) < 0, -1, 1))[:, None]  # q and -q are the same
    poses = np.hstack([_interpolated(knots, efforts, positions[route]), quats])
    # Holding the end poses while smoothing makes the camera ease in and out.
    sigma = _SMOOTHING / _KNOT_SPACING
    poses = gaussian_filter1d(np.pad(poses, ((int(sigma),) * 2, (0, 0)), "edge"), sigma, axis=0, mode="nearest")
    seconds = float(np.clip(efforts[-1] / _EFFORT_PER_SECOND, *_SECONDS_RANGE))
    return CameraPath(poses[:, :3], _levelled(Rotation.from_quat(poses[:, 3:]), framing.up), seconds, loops=False)


def _by_name(model: Model) -> list[Camera]:
    """The cameras in the natural order of their names, with 9.jpg before 10.jpg."""
    views = sorted(model.views, key=lambda view: re.sub(r"\d+", lambda digits: digits[0].zfill(20), view.name))
    return [view.camera for view in views]


def _viewing_distance(model: Model, cameras: list[Camera]) -> float | None:
    """The usual distance to the nearer things in view, which sets how fast a moving camera seems."""
    points = model.gaussians.means[:: max(1, len(model.gaussians) // _SAMPLED_POINTS)].numpy()
    located = (locate(camera, points) for camera in cameras[:: max(1, len(cameras) // _SAMPLED_VIEWS)])
    nears = [np.quantile(depths[inside], 0.1) for _, depths, inside in located if inside.any()]
    return float(np.median(nears)) if nears else None


def _route(places: np.ndarray) -> np.ndarray:  # [V, 6] -> [max(V, 2)]
    """The order in which to visit the cameras: the given one, or a short route if the given one is much longer."""
    count = len(places)
    if count < 3:
        return np.array([0, count - 1])
    route = short_route(places)
    return route if route_length(places) > _DETOUR * route_length(places[route]) else np.arange(count)


def _levelled(rotations: Rotation, up: np.ndarray) -> Rotation:
    """Remove the cameras' roll. One that looks straight up or down has no horizon, and keeps its roll."""
    _, downs, forwards = rotations.as_matrix().transpose(1, 0, 2)
    level = forwards * (forwards @ up)[:, None] - up
    weights = np.clip((np.linalg.norm(level, axis=1, keepdims=True) - 0.3) / 0.3, 0, 1)
    return _looking(forwards, weights * _unit(level) + (1 - weights) * downs)


def _looking(forwards: np.ndarray, downs: np.ndarray) -> Rotation:  # [K, 3] unit; [K, 3] or [3], roughly
    rights = _unit(np.cross(downs, forwards))
    return Rotation.from_matrix(np.stack([rights, np.cross(forwards, rights), forwards], axis=1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def _interpolated(times: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:  # [T], [K], [K, C]
    return np.column_stack([np.interp(times, knots, column) for column in values.T])
