"""Reads COLMAP's .bin files. Unlike pycolmap, it checks every count against the bytes left, so damage is noticed."""

import mmap
import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from splatapp.capture.colmap.records import ImageRecord, collect_points
from splatapp.capture.lens import Lens
from splatapp.capture.reconstruction import damaged, find_lens_model, make_lens

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # id, model, width, height; then the parameters
_IMAGE = struct.Struct("<I7dI")  # id, pose, camera; then the name and the keypoints
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8")])  # then the track
_KEYPOINT_BYTES = 24
_TRACK_ENTRY_BYTES = 8
_MAX_NAME_BYTES = 4096


class _Cursor:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file, self.size = path, file, path.stat().st_size

    @property
    def bytes_left(self) -> int:
        return self.size - self.file.tell()

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        data = self.file.read(layout.size)
        if len(data) < layout.size:
            raise damaged(self.path, f"the file is cut short: it ends inside a record, at byte {self.size}")
        return layout.unpack(data)

    def count(self, what: str, min_bytes_each: int) -> int:
        (count,) = self.unpack(_COUNT)
        if count * min_bytes_each > self.bytes_left:
            raise damaged(
                self.path,
                f"the file is cut short or damaged: {count} {what} do not fit in the {self.bytes_left} bytes left",
            )
        return count

    def name(self) -> str:
        start = self.file.tell()
        name, terminator, _ = self.file.read(_MAX_NAME_BYTES).partition(b"\0")
        if not terminator:
            raise damaged(self.path, f"the file is cut short or damaged: the name at byte {start} has no end")
        self.file.seek(start + len(name) + 1)
        return name.decode("utf-8", errors="replace")

    def skip(self, byte_count: int) -> None:
        self.file.seek(self.file.tell() + byte_count)


@contextmanager
def _whole_file(path: Path) -> Iterator[_Cursor]:
    with path.open("rb") as file:
        cursor = _Cursor(path, file)
        if cursor.size == 0:
            raise damaged(path, "the file is empty")
        yield cursor
        if cursor.bytes_left:
            raise damaged(path, f"{cursor.bytes_left} unexpected bytes follow the last record")


def read_cameras(path: Path) -> Iterator[tuple[str, int, Lens]]:
    with _whole_file(path) as cursor:
        for _ in range(cursor.count("cameras", _CAMERA.size)):
            camera_id, model_id, width, height = cursor.unpack(_CAMERA)
            where = f"{path}, camera {camera_id}"
            model = find_lens_model(where, model_id)
            parameters = cursor.unpack(struct.Struct(f"<{model.parameter_count}d"))
            yield where, camera_id, make_lens(where, model, width, height, parameters)


def read_images(path: Path) -> Iterator[ImageRecord]:
    with _whole_file(path) as cursor:
        for _ in range(cursor.count("images", _IMAGE.size + 1 + _COUNT.size)):
            image_id, *pose, camera_id = cursor.unpack(_IMAGE)
            name = cursor.name()
            cursor.skip(cursor.count("keypoints", _KEYPOINT_BYTES) * _KEYPOINT_BYTES)
            yield ImageRecord(f"{path}, image {image_id}", image_id, pose, camera_id, name)


def read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:  # [P, 3] float64, [P, 3] uint8
    with _whole_file(path) as cursor:
        count = cursor.count("points", _POINT.itemsize + _COUNT.size)
        # Mapped, so that a huge damaged file is refused without being read.
        data = memoryview(mmap.mmap(cursor.file.fileno(), 0, access=mmap.ACCESS_READ))[_COUNT.size :]
        cursor.skip(len(data))
    starts = _point_starts(path, data, count)
    # Records start at any byte, so view one at every byte and pick the real ones in a single gather.
    at_every_byte = np.ndarray(max(0, len(data) - _POINT.itemsize + 1), f"V{_POINT.itemsize}", data, strides=(1,))
    records = at_every_byte[starts].view(_POINT)
    return collect_points(path, records["id"], records["xyz"].astype(np.float64), records["rgb"])


def _point_starts(path: Path, data: memoryview, count: int) -> np.ndarray:  # [P] int64
    """The offset of each point's record. The loop runs millions of times, so it only skips over the tracks."""
    starts = array("q")
    track_length_at, head_bytes = _COUNT.unpack_from, _POINT.itemsize
    fixed_bytes, size, offset = head_bytes + _COUNT.size, len(data), 0
    for _ in range(count):
        if offset + fixed_bytes > size:
            break
        starts.append(offset)
        offset += fixed_bytes + track_length_at(data, offset + head_bytes)[0] * _TRACK_ENTRY_BYTES
    if len(starts) < count or offset > size:
        raise damaged(path, f"the file is cut short or damaged: it ends at point {len(starts)} of {count}")
    if offset < size:
        raise damaged(path, f"{size - offset} unexpected bytes follow the last record")
    return np.array(starts, dtype=np.int64)
