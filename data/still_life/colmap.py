"""Writes COLMAP's binary model. It shares no code with splatapp, whose reader it helps to test."""

import struct
from pathlib import Path

from scipy.spatial.transform import Rotation

from .cameras import FOCAL, HEIGHT, PRINCIPAL_POINT, WIDTH, View
from .sparse import SparsePoint

CAMERA_ID, PINHOLE = 1, 1


def _counted(records: list[bytes]) -> bytes:
    return struct.pack("<Q", len(records)) + b"".join(records)


def write_model(folder: Path, views: list[View], points: list[SparsePoint]) -> None:
    keypoints: list[list[bytes]] = [[] for _ in views]
    point_records = []
    for point_id, point in enumerate(points, start=1):
        track = []
        for index, keypoint in point.track.items():
            track.append(struct.pack("<II", index + 1, len(keypoints[index])))
            keypoints[index].append(struct.pack("<2dQ", *keypoint, point_id))
        head = struct.pack("<Q3d3Bd", point_id, *point.position, *point.colour, 0.0)  # no reprojection error
        point_records.append(head + _counted(track))

    image_records = []
    for index, view in enumerate(views):
        x, y, z, w = Rotation.from_matrix(view.rotation).as_quat(canonical=True)
        head = struct.pack("<I7dI", index + 1, w, x, y, z, *(-view.rotation @ view.eye), CAMERA_ID)
        image_records.append(head + view.name.encode() + b"\0" + _counted(keypoints[index]))

    camera_record = struct.pack("<IiQQ4d", CAMERA_ID, PINHOLE, WIDTH, HEIGHT, *FOCAL, *PRINCIPAL_POINT)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cameras.bin").write_bytes(_counted([camera_record]))
    (folder / "images.bin").write_bytes(_counted(image_records))
    (folder / "points3D.bin").write_bytes(_counted(point_records))
