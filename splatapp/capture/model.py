"""What a reader of poses returns, and the checks that hold whatever the file format.

`where` is the file, with the line or record, that an error message starts with.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import numpy as np

from splatapp.capture.lens import LENS_MODELS, Lens, LensModel
from splatapp.core.errors import InputError

# Far beyond any survey's coordinates, and small enough that squares are finite in float32.
_MAX_MAGNITUDE = 1e15
_MAX_SIDE = 1_000_000


@dataclass(frozen=True)
class Shot:
    """A photo as the model describes it. The pose is world to camera."""

    name: str
    lens: Lens
    quaternion: tuple[float, ...]  # w x y z
    translation: tuple[float, ...]
    as_read: tuple[float, ...] = ()  # the file's own numbers, where the pose and the lens are derived from them

    @property
    def viewmat(self) -> np.ndarray:  # [4, 4]
        w, x, y, z = np.array(self.quaternion) / math.hypot(*self.quaternion)
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        viewmat = np.eye(4)
        viewmat[:3, :3] += 2 * (w * cross + cross @ cross)
        viewmat[:3, 3] = self.translation
        return viewmat


@dataclass(frozen=True, eq=False)
class Model:
    lens_file: Path
    shots: tuple[Shot, ...]
    points: np.ndarray  # [P, 3] float64
    colors: np.ndarray  # [P, 3] uint8
    warnings: tuple[str, ...] = ()


class Skipped(NamedTuple):
    name: str
    reason: str


def damaged(where: object, cause: str) -> InputError:
    return InputError(f"{where}: {cause}.\nCopy or export the model again.")


def find_lens_model(where: str, key: int | str) -> LensModel:
    """Look a model up by COLMAP's id or name."""
    for model_id, model in enumerate(LENS_MODELS):
        if key in (model_id, model.name):
            return model
    if key in (17, "EQUIRECTANGULAR"):
        raise InputError(
            f"{where}: EQUIRECTANGULAR cameras are not supported.\n"
            "Cut the panoramas into perspective views and run COLMAP on those."
        )
    raise InputError(
        f"{where}: unknown camera model {key!r}.\n"
        "Export the model again with one of COLMAP's perspective or fisheye cameras, such as OPENCV."
    )


def make_lens(where: str, model: LensModel, width: int, height: int, parameters: Sequence[float]) -> Lens:
    if len(parameters) != model.parameter_count:
        raise damaged(where, f"{model.name} takes {model.parameter_count} parameters, not {len(parameters)}")
    if not (0 < width <= _MAX_SIDE and 0 < height <= _MAX_SIDE):
        raise damaged(where, f"the camera's size, {width}x{height}, is impossible")
    check_finite(where, "the camera's parameters", parameters)
    fx, fy = parameters[0], parameters[model.focal_count - 1]
    if min(fx, fy) < 1 / _MAX_MAGNITUDE:
        raise damaged(where, f"the focal length must be positive, but is {min(fx, fy):g}")
    cx, cy, *rest = parameters[model.focal_count :]
    return Lens(model=model, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, coefficients=tuple(rest))


def collect_lenses(records: Iterable[tuple[str, int, Lens]]) -> dict[int, Lens]:
    """Index (where, camera id, lens) records by id."""
    lenses: dict[int, Lens] = {}
    for where, camera_id, lens in records:
        if camera_id in lenses:
            raise damaged(where, f"camera id {camera_id} is used twice")
        lenses[camera_id] = lens
    return lenses


@dataclass(frozen=True)
class ImageRecord:
    where: str
    image_id: int
    pose: Sequence[float]  # qw qx qy qz tx ty tz
    camera_id: int
    name: str


def collect_shots(records: Iterable[ImageRecord], lenses: Mapping[int, Lens]) -> tuple[Shot, ...]:
    """Check the records and sort them by name."""
    shots: dict[str, Shot] = {}
    image_ids: set[int] = set()
    for record in records:
        where, name, pose = record.where, relative_name(record.where, record.name), tuple(record.pose)
        if record.image_id in image_ids:
            raise damaged(where, f"image id {record.image_id} is used twice")
        if name in shots:
            raise damaged(where, f"the name {name!r} is used twice")
        if record.camera_id not in lenses:
            raise damaged(where, f"{name!r} uses camera {record.camera_id}, which the cameras file lacks")
        check_finite(where, f"the pose of {name!r}", pose)
        if math.hypot(*pose[:4]) < 1e-8:
            raise damaged(where, f"the rotation of {name!r} is a zero quaternion")
        image_ids.add(record.image_id)
        shots[name] = Shot(name, lenses[record.camera_id], pose[:4], pose[4:])
    return tuple(shots[name] for name in sorted(shots))


def collect_points(
    path: Path,
    ids: np.ndarray,  # [P] uint64
    points: np.ndarray,  # [P, 3] float64
    colors: np.ndarray,  # [P, 3] uint8
) -> tuple[np.ndarray, np.ndarray]:
    """Check the points and sort them by id, because COLMAP writes them in no fixed order."""
    with np.errstate(invalid="ignore"):
        sound = (np.abs(points) <= _MAX_MAGNITUDE).all(axis=1)
    if not sound.all():
        raise damaged(path, f"point {ids[sound.argmin()]} has a NaN, infinite or absurdly large coordinate")
    order = np.argsort(ids)
    ids = ids[order]
    repeated = ids[1:][ids[1:] == ids[:-1]]
    if len(repeated):
        raise damaged(path, f"point id {repeated[0]} is used twice")
    return points[order], colors[order]


def check_finite(where: str, what: str, values: Sequence[float]) -> None:
    for value in values:
        if not abs(value) <= _MAX_MAGNITUDE:
            raise damaged(where, f"there is a NaN, infinite or absurdly large value ({value:g}) in {what}")


def relative_name(where: str, name: str) -> str:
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
