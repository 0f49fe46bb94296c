"""Checks the records of a COLMAP model, whether they came from binary or text files."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatapp.capture.lens import Lens
from splatapp.capture.reconstruction import MAX_MAGNITUDE, RegisteredImage, check_finite, damaged, relative_name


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


def collect_images(records: Iterable[ImageRecord], lenses: Mapping[int, Lens]) -> tuple[RegisteredImage, ...]:
    """Check the records, and give each image its lens."""
    images: dict[str, RegisteredImage] = {}
    image_ids: set[int] = set()
    for record in records:
        where, name, pose = record.where, relative_name(record.where, record.name), tuple(record.pose)
        if record.image_id in image_ids:
            raise damaged(where, f"image id {record.image_id} is used twice")
        if name in images:
            raise damaged(where, f"the name {name!r} is used twice")
        if record.camera_id not in lenses:
            raise damaged(where, f"{name!r} uses camera {record.camera_id}, which the cameras file lacks")
        check_finite(where, f"the pose of {name!r}", pose)
        if math.hypot(*pose[:4]) < 1e-8:
            raise damaged(where, f"the rotation of {name!r} is a zero quaternion")
        image_ids.add(record.image_id)
        images[name] = RegisteredImage(name, lenses[record.camera_id], pose[:4], pose[4:])
    return tuple(images.values())


def collect_points(
    path: Path,
    ids: np.ndarray,  # [P] uint64
    points: np.ndarray,  # [P, 3] float64
    colors: np.ndarray,  # [P, 3] uint8
) -> tuple[np.ndarray, np.ndarray]:
    """Check the points and sort them by id, because COLMAP writes them in no fixed order."""
    with np.errstate(invalid="ignore"):
        finite = (np.abs(points) <= MAX_MAGNITUDE).all(axis=1)
    if not finite.all():
        raise damaged(path, f"point {ids[finite.argmin()]} has a NaN, infinite or absurdly large coordinate")
    order = np.argsort(ids)
    ids = ids[order]
    repeated = ids[1:][ids[1:] == ids[:-1]]
    if len(repeated):
        raise damaged(path, f"point id {repeated[0]} is used twice")
    return points[order], colors[order]
