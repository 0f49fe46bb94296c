"""Cameras and points as a pose file gives them, and the checks that every pose format shares.

In these functions, `where` is the file, with the line or record, that an error message starts with.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import numpy as np

from splatapp.capture.lens import BROWN, BROWN_FISHEYE, EQUIRECTANGULAR, LENS_MODELS, Lens, LensModel
from splatapp.core.errors import InputError

# Far beyond any survey's coordinates, and small enough that squares are finite in float32.
MAX_MAGNITUDE = 1e15
_MAX_SIDE = 1_000_000


@dataclass(frozen=True)
class RegisteredImage:
    """A photo's name, lens and pose. The pose is world to camera, with x right, y down and z forward."""

    name: str  # the photo's path from the folder of photos, with forward slashes
    lens: Lens
    quaternion: tuple[float, ...]  # w x y z
    translation: tuple[float, ...]
    as_read: tuple[float, ...] = ()  # the file's own numbers, for the fingerprint, if the pose or lens is derived

    @property
    def viewmat(self) -> np.ndarray:  # [4, 4]
        w, x, y, z = np.array(self.quaternion) / math.hypot(*self.quaternion)
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        viewmat = np.eye(4)
        viewmat[:3, :3] += 2 * (w * cross + cross @ cross)
        viewmat[:3, 3] = self.translation
        return viewmat


def image_from_camera_to_world(
    name: str,
    lens: Lens,
    rotation: np.ndarray,  # [3, 3] whose columns are the camera's right, down and forward axes
    position: np.ndarray,  # [3]
    as_read: Sequence[float],
) -> RegisteredImage:
    """An image from a camera-to-world pose. `as_read` holds the file's numbers that the pose and lens came from."""
    quaternion = _nearest_quaternion(rotation.T)
    # The translation uses the quaternion's own rotation, so that a position in the millions comes back as it was.
    to_camera = RegisteredImage(name, lens, quaternion, (0.0, 0.0, 0.0)).viewmat[:3, :3]
    return RegisteredImage(name, lens, quaternion, tuple((-to_camera @ position).tolist()), tuple(as_read))


def _nearest_quaternion(r: np.ndarray) -> tuple[float, ...]:  # [3, 3] -> w x y z
    """The leading eigenvector of Davenport's matrix, which is stable at every angle."""
    axis = np.array([r[2, 1] - r[1, 2], r[0, 2] - r[2, 0], r[1, 0] - r[0, 1]])
    davenport = np.block([[np.trace(r), axis], [axis[:, None], r + r.T - np.trace(r) * np.eye(3)]])
    return tuple(np.linalg.eigh(davenport)[1][:, -1].tolist())


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """The cameras and sparse points that a pose file holds."""

    lens_file: Path  # the file to name in a message about a lens
    images: tuple[RegisteredImage, ...]
    points: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # [P, 3] float64
    colors: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))  # [P, 3] uint8
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Views, the held-out split and the fingerprint follow this order, so it must not depend on the file's.
        object.__setattr__(self, "images", tuple(sorted(self.images, key=lambda image: image.name)))


class Skipped(NamedTuple):
    """A photo or video that is not used, and why."""

    name: str
    reason: str


def damaged(where: object, cause: str) -> InputError:
    return InputError(f"{where}: {cause}.\nCopy or export the model again.")


def find_lens_model(where: str, key: int | str) -> LensModel:
    """Look a camera model up by COLMAP's id or name."""
    for model_id, model in enumerate(LENS_MODELS):
        if key in (model_id, model.name):
            return model
    if key in (17, "EQUIRECTANGULAR"):
        return EQUIRECTANGULAR
    raise InputError(
        f"{where}: unknown camera model {key!r}.\n"
        "Export the model again with one of COLMAP's perspective or fisheye cameras, such as OPENCV."
    )


def make_lens(where: str, model: LensModel, width: int, height: int, parameters: Sequence[float]) -> Lens:
    """A checked lens. `parameters` are in COLMAP's order: focal lengths, principal point, coefficients."""
    if len(parameters) != model.parameter_count:
        raise damaged(where, f"{model.name} takes {model.parameter_count} parameters, not {len(parameters)}")
    if not (0 < width <= _MAX_SIDE and 0 < height <= _MAX_SIDE):
        raise damaged(where, f"the camera's size, {width}x{height}, is impossible")
    check_finite(where, "the camera's parameters", parameters)
    if model is EQUIRECTANGULAR:
        k = {"fx": width / (2 * math.pi), "fy": height / math.pi, "cx": width / 2, "cy": height / 2}
        return Lens(model=model, width=width, height=height, coefficients=(), **k)
    fx, fy = parameters[0], parameters[model.focal_count - 1]
    if min(fx, fy) < 1 / MAX_MAGNITUDE:
        raise damaged(where, f"the focal length must be positive, but is {min(fx, fy):g}")
    cx, cy, *rest = parameters[model.focal_count :]
    return Lens(model=model, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, coefficients=tuple(rest))


def sphere_lens(where: str, width: int, height: int) -> Lens:
    return make_lens(where, EQUIRECTANGULAR, width, height, [width, height])


def brown_lens(
    where: str,
    size: tuple[int, int],
    k: Sequence[float],  # fx fy cx cy
    radial: Sequence[float] = (),
    tangential: Sequence[float] = (0.0, 0.0),  # in OpenCV's order
    *,
    prism: Sequence[float] = (0.0,) * 4,
    skew: float = 0.0,  # in pixels
    fisheye: bool = False,
) -> Lens:
    terms = [*radial, *[0.0] * (6 - len(radial)), *tangential, *prism, skew / (k[0] or 1)]
    if fisheye or any(terms):
        return make_lens(where, BROWN_FISHEYE if fisheye else BROWN, *size, [*k, *terms])
    return make_lens(where, find_lens_model(where, "PINHOLE"), *size, k)


def check_finite(where: str, what: str, values: Sequence[float]) -> None:
    for value in values:
        if not abs(value) <= MAX_MAGNITUDE:
            raise damaged(where, f"there is a NaN, infinite or absurdly large value ({value:g}) in {what}")


def relative_name(where: str, name: str) -> str:
    """A photo's name with forward slashes. One that is not text, or leaves the folder of photos, is an InputError."""
    if "\ufffd" in name or any(character < " " for character in name):
        raise InputError(
            f"{where}: the photo name {name[:80]!r} is not UTF-8 text.\n"
            "Export the model again, with names in UTF-8 or plain ASCII."
        )
    path = PurePosixPath(name.replace("\\", "/"))
    if not path.parts:
        raise damaged(where, "a photo has no name")
    if ".." in path.parts or PureWindowsPath(path).anchor:
        raise InputError(
            f"{where}: the photo name {name!r} points outside the images folder.\n"
            "Move the photos into that folder and name them relative to it."
        )
    return str(path)
