"""A camera path, the lens of a video, and what the kinds of path share."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from splatapp.core.camera import Camera
from splatapp.core.faces import looks_ahead, photo_name
from splatapp.core.model import Model

_FILE_SIZE, _FILE_FOCAL = (1280, 720), 1.2  # for a file; the focal length is a multiple of the shorter side


@dataclass(frozen=True)
class CameraPath:
    """Camera poses at equal steps of time."""

    positions: np.ndarray  # [K, 3]
    rotations: Rotation  # [K] world to camera
    seconds: float  # the default duration
    loops: bool  # whether the last pose repeats the first
    fovs: np.ndarray | None = None  # [K] vertical, in radians, in place of the lens's

    def cameras(self, lens: Camera, frames: int) -> list[Camera]:
        """A camera for each frame, with the intrinsics of `lens`."""
        knots = np.arange(len(self.positions))
        times = np.linspace(0, knots[-1], frames, endpoint=not self.loops)
        viewmats = np.tile(np.eye(4), (frames, 1, 1))
        viewmats[:, :3, :3] = Slerp(knots, self.rotations)(times).as_matrix()
        viewmats[:, :3, 3:] = -viewmats[:, :3, :3] @ interpolated(times, knots, self.positions)[:, :, None]
        focals = np.full(frames, lens.fx)
        if self.fovs is not None:
            focals = lens.height / 2 / np.tan(np.interp(times, knots, self.fovs) / 2)
        return [replace(lens, viewmat=x, fx=f, fy=f) for x, f in zip(viewmats, focals.tolist(), strict=True)]


def video_lens(model: Model, width: int | None = None, height: int | None = None) -> Camera:
    """A video's intrinsics, with the capture's field of view across the shorter side.

    A missing width is that of the capture's usual photo, and a missing height keeps that photo's aspect ratio.
    """
    cameras = [view.camera for view in model.views if photo_name(view.name) == view.name]  # faces make poor frames
    sizes = Counter([(camera.width, camera.height) for camera in cameras] or [_FILE_SIZE])
    usual_width, usual_height = max(sorted(sizes), key=lambda size: sizes[size])
    width = width or usual_width + usual_width % 2  # even, as H.264 needs
    height = height or 2 * max(1, round(width * usual_height / usual_width / 2))
    focals = [math.sqrt(x.fx * x.fy) / min(x.width, x.height) for x in cameras] or [_FILE_FOCAL]
    focal = float(np.median(focals)) * min(width, height)
    return Camera(viewmat=np.eye(4), fx=focal, fy=focal, cx=width / 2, cy=height / 2, width=width, height=height)


def by_name(model: Model) -> list[Camera]:
    """The cameras in the natural order of their names, with 9.jpg before 10.jpg."""
    views = sorted(model.views, key=lambda view: re.sub(r"\d+", lambda digits: digits[0].zfill(20), view.name))
    return [view.camera for view in views if looks_ahead(view.name)]


def looking(forwards: np.ndarray, downs: np.ndarray) -> Rotation:  # [K, 3] unit; [K, 3] or [3], roughly
    rights = unit(np.cross(downs, forwards))
    return Rotation.from_matrix(np.stack([rights, np.cross(forwards, rights), forwards], axis=1))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def interpolated(times: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:  # [T], [K], [K, C]
    return np.column_stack([np.interp(times, knots, column) for column in values.T])
