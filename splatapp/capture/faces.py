"""Cuts what a 360 or fisheye photo shows into the faces of a cube. Each is a pinhole view from the photo's place."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from splatapp.capture.lens import EQUIRECTANGULAR, LENS_MODELS, Lens, Plane
from splatapp.core.faces import FACE_NAMES

_X, _Y, _Z = np.eye(3)
# From the photo's axes to each face's: the rows are the face's right, down and forward.
ROTATIONS = {
    name: np.array([right, np.cross(forward, right), forward])
    for name, right, forward in zip(FACE_NAMES, (_X, -_Z, -_X, _Z, _X, _X), (_Z, _X, -_Z, -_X, -_Y, _Y), strict=True)
}
_FOCAL_SHARE = math.pi / math.sqrt(12)  # of the lens's, which gives a cube as many pixels as its panorama
_PROBES = 128
_LEAST_SHOWN, _LEAST_SIDE = 0.04, 0.25  # shares of a face's area, and of its side
_WIDEST = 115  # degrees from the axis: no fisheye sees farther, and a calibration there is an extrapolation


class Circle(NamedTuple):
    """The part of a photo that a fisheye lights, in widths of the photo."""

    x: float
    y: float
    radius: float

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.hypot(x - self.x, y - self.y) < self.radius


@dataclass(frozen=True)
class Face:
    name: str
    reach: float = 180.0  # degrees from the lens's axis, within which it is calibrated
    circle: Circle | None = None
    tripod: float = 0.0  # degrees from straight down, within which a panorama is left out
    is_whole: bool = True  # whether the photo fills it

    @property
    def turn(self) -> np.ndarray:  # [4, 4]
        """From the photo's camera to the face's."""
        turn = np.eye(4)
        turn[:3, :3] = ROTATIONS[self.name]
        return turn

    def rays(self, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """The face's rays (x, y, 1), as x, y and z in the photo's axes."""
        return [right * x + down * y + forward for right, down, forward in ROTATIONS[self.name].T]

    def project(self, lens: Lens, x: np.ndarray, y: np.ndarray) -> Plane:
        return lens.project_rays(*self.rays(x, y))

    def holds(self, lens: Lens, x: np.ndarray, y: np.ndarray) -> np.ndarray:  # bool
        """Whether the photo shows these rays of the face."""
        rays, length = self.rays(x, y), np.sqrt(1 + x * x + y * y)
        if lens.model is EQUIRECTANGULAR:
            return rays[1] <= math.cos(math.radians(self.tripod)) * length
        u, v = lens.project_rays(*rays)
        inside = (u > 0) & (u < lens.width) & (v > 0) & (v < lens.height)
        inside &= rays[2] > math.cos(math.radians(self.reach)) * length
        return inside & self.circle.holds(u / lens.width, v / lens.width) if self.circle else inside


def cut_faces(lens: Lens, circle: Circle | None, tripod: float) -> list[tuple[Face, Lens]]:
    """Each face that the photo shows enough of, with a pinhole that is cropped to that part."""
    is_sphere, half = lens.model is EQUIRECTANGULAR, math.ceil(_FOCAL_SHARE * math.sqrt(lens.fx * lens.fy))
    slopes, faces = (np.arange(_PROBES) + 0.5) * 2 / _PROBES - 1, []
    front = Face(FACE_NAMES[0], tripod=tripod) if is_sphere else Face(FACE_NAMES[0], _reach(lens), circle)
    for face in (replace(front, name=name) for name in FACE_NAMES):
        if (held := face.holds(lens, slopes[None], slopes[:, None])).mean() < _LEAST_SHOWN:
            continue
        (left, width), (top, height) = (_span(held.max(axis), 2 * half) for axis in (0, 1))
        k = {"fx": half, "fy": half, "cx": half - left, "cy": half - top}
        pinhole = Lens(model=LENS_MODELS[1], coefficients=(), width=width, height=height, **k)
        faces.append((replace(face, is_whole=bool(held.all())), pinhole))
    return faces


def _span(held: np.ndarray, side: int) -> tuple[int, int]:  # [_PROBES] bool
    """The first pixel and the count of those that cover what is held."""
    first, last = np.flatnonzero(held)[[0, -1]] / _PROBES
    count = min(side, math.ceil(side * max(last + 1 / _PROBES - first, _LEAST_SIDE)))
    return min(int(first * side), side - count), count


def _reach(lens: Lens) -> float:
    """A polynomial turns back beyond the calibrated field, which would show parts of the photo twice."""
    angles, turns = np.radians(np.arange(_WIDEST + 1))[:, None], np.arange(8) * np.pi / 4
    u, v = lens.project_rays(np.sin(angles) * np.cos(turns), np.sin(angles) * np.sin(turns), np.cos(angles))
    outwards = (np.diff((u - lens.cx) * np.cos(turns) + (v - lens.cy) * np.sin(turns), axis=0) > 0).all(1)
    return float(np.cumprod(outwards).sum())
