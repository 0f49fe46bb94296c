"""Converts the pose and lens of a transforms.json frame to COLMAP's conventions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from splatapp.capture.images.orientation import Size
from splatapp.capture.lens import EIGHTH_ORDER, EQUIRECTANGULAR, Lens, LensModel
from splatapp.capture.reconstruction import (
    RegisteredImage,
    check_finite,
    find_lens_model,
    image_from_camera_to_world,
    make_lens,
    sphere_lens,
)
from splatapp.capture.transforms.files import Frame, invalid
from splatapp.core.errors import InputError

_NERFSTUDIO_KEYS = {"camera_model", "applied_transform", "ply_file_path", "train_filenames", "orientation_override"}
_PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV", "PERSPECTIVE")
_FISHEYE = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "FISHEYE")
_OTHER_PROJECTIONS = ("latlong", "equirectangular", "orthographic", "ftheta_p0")  # instant-ngp's
_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")  # the order of `distortion_params`
_SKEW_TOLERANCE = 0.01


class _Values:
    """Looks up a frame's keys, and records each number that is read for the fingerprint.

    In instant-ngp's files a frame's value overrides the top-level one. In nerfstudio's it is the other way round.
    """

    def __init__(self, frame: Frame) -> None:
        self.where, self.read = frame.where, list[float]()
        is_nerfstudio = _NERFSTUDIO_KEYS & frame.top_level.keys() and "aabb_scale" not in frame.top_level
        self.layers = [frame.top_level, frame.values] if is_nerfstudio else [frame.values, frame.top_level]

    def get(self, key: str) -> Any:
        return next((layer[key] for layer in self.layers if layer.get(key) is not None), None)

    def number(self, key: str, value: Any) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            raise invalid(self.where, f"`{key}` should hold numbers, not {str(value)[:40]!r}") from None
        check_finite(self.where, f"`{key}`", [number])
        self.read.append(number)
        return number

    def optional(self, key: str, default: float) -> float:
        return default if self.get(key) is None else self.number(key, self.get(key))


def make_image(name: str, frame: Frame, photo_size: Callable[[], Size]) -> RegisteredImage:
    values = _Values(frame)
    rotation, position = _pose(frame, values)
    lens = _lens(values, photo_size)
    return image_from_camera_to_world(name, lens, rotation, position, values.read)


def _pose(frame: Frame, values: _Values) -> tuple[np.ndarray, np.ndarray]:  # rotation [3, 3], position [3]
    rows = frame.values.get("transform_matrix")
    if not (isinstance(rows, list) and len(rows) in (3, 4) and all(isinstance(r, list) and len(r) == 4 for r in rows)):
        raise invalid(frame.where, "a `transform_matrix` of 4 rows of 4 numbers is needed")
    matrix = np.array([[values.number("transform_matrix", value) for value in row] for row in rows])
    if len(matrix) == 4 and np.abs(matrix[3, :3]).max() > _SKEW_TOLERANCE:
        raise invalid(frame.where, "the last row of `transform_matrix` should be 0 0 0 1; it may be transposed")
    axes = matrix[:3, :3] * [1, -1, -1]  # from y up and z backward to y down and z forward
    axes = axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-30)  # Blender's cameras can carry a scale
    if np.abs(axes.T @ axes - np.eye(3)).max() > _SKEW_TOLERANCE or np.linalg.det(axes) < 0:
        raise invalid(frame.where, "`transform_matrix` is mirrored, skewed or flat, so it is not a pose")
    return axes, matrix[:3, 3]


def _lens(values: _Values, photo_size: Callable[[], Size]) -> Lens:
    model, coefficients = _distortion(values)
    if values.get("w") is None or values.get("h") is None:
        width, height = photo_size()
    else:
        width, height = round(values.optional("w", 0)), round(values.optional("h", 0))
    if model is EQUIRECTANGULAR:
        return sphere_lens(values.where, width, height)
    fx, fy = _focal_lengths(values, width, height)
    centre = values.optional("cx", width / 2), values.optional("cy", height / 2)
    return make_lens(values.where, model, width, height, [fx, fy, *centre, *coefficients])


def _focal_lengths(values: _Values, width: int, height: int) -> tuple[float, float]:
    def along(layer: dict[str, Any], axis: str, side: int) -> float | None:
        for key in (f"{axis}_fov", f"fl_{axis}", f"camera_angle_{axis}"):
            if layer.get(key) is None:
                continue
            number = values.number(key, layer[key])
            if key.startswith("fl"):
                return number
            angle, unit = (math.radians(number), "degrees") if key.endswith("fov") else (number, "radians")
            if not 1e-6 < angle < math.pi:
                raise invalid(values.where, f"`{key}` is {number:g}, which is no field of view in {unit}")
            return side / (2 * math.tan(angle / 2))
        return None

    for layer in values.layers:
        if given := [f for f in (along(layer, "x", width), along(layer, "y", height)) if f is not None]:
            return given[0], given[-1]
    raise invalid(values.where, "there is no focal length: `fl_x` or `camera_angle_x` is needed, here or at the top")


def _distortion(values: _Values) -> tuple[LensModel, list[float]]:
    name, where = str(values.get("camera_model") or "OPENCV").upper(), values.where
    listed = values.get("distortion_params") or []
    if not isinstance(listed, list):
        raise invalid(where, "`distortion_params` should be a list of numbers")
    listed = [values.number("distortion_params", value) for value in listed]
    name = next((key.upper() for key in _OTHER_PROJECTIONS if values.get(key)), name)
    if name == "EQUIRECTANGULAR":
        return EQUIRECTANGULAR, []
    if name == "FISHEYE624":
        return find_lens_model(where, "RAD_TAN_THIN_PRISM_FISHEYE"), listed
    if name not in _PERSPECTIVE + _FISHEYE:
        raise InputError(
            f"{where}: the camera model {name[:40]} is not supported.\n"
            "Export it with the model OPENCV, OPENCV_FISHEYE or EQUIRECTANGULAR."
        )
    if len(listed) not in (0, len(_DISTORTION)):
        raise invalid(where, f"`distortion_params` should be {' '.join(_DISTORTION)}, but has {len(listed)} numbers")
    k1, k2, k3, k4, p1, p2 = listed or [values.optional(key, 0.0) for key in _DISTORTION]
    if name in _FISHEYE or values.get("is_fisheye"):
        return find_lens_model(where, "OPENCV_FISHEYE"), [k1, k2, k3, k4]
    k5, k6 = values.optional("k5", 0.0), values.optional("k6", 0.0)
    if name == "FULL_OPENCV" or k5 or k6:
        return find_lens_model(where, "FULL_OPENCV"), [k1, k2, p1, p2, k3, k4, k5, k6]
    if k3 or k4:
        return EIGHTH_ORDER, [k1, k2, p1, p2, k3, k4]
    if any((k1, k2, p1, p2)):
        return find_lens_model(where, "OPENCV"), [k1, k2, p1, p2]
    return find_lens_model(where, "PINHOLE"), []
