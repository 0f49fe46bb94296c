"""Reads COLMAP's .txt files, as COLMAP, other exporters and text editors write them.

pycolmap is not used, because it cuts names at a space, drops an image whose blank keypoint line was stripped from the
end of the file, and refuses a byte-order mark.
"""

import re
from array import array
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from splatapp.capture.colmap.records import ImageRecord, collect_points
from splatapp.capture.lens import Lens
from splatapp.capture.reconstruction import damaged, find_lens_model, make_lens
from splatapp.core.errors import InputError

_LONGEST_LINE = 20_000_000  # room for 400,000 keypoints
_STATED_COUNT = re.compile(r"#\s*Number of (?:cameras|images|points):\s*([0-9]{1,18})")


def read_cameras(path: Path) -> Iterator[tuple[str, int, Lens]]:
    for number, line in _data_lines(path):
        where = f"{path}, line {number}"
        try:
            id_field, model_name, *fields = line.split()
            camera_id, width, height = int(id_field), int(fields[0]), int(fields[1])
            parameters = [float(field) for field in fields[2:]]
        except (ValueError, IndexError):
            raise _unexpected(path, number, line, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]") from None
        model = find_lens_model(where, model_name.upper())
        yield where, camera_id, make_lens(where, model, width, height, parameters)


def read_images(path: Path) -> Iterator[ImageRecord]:
    follows_pose = False
    for number, line in _data_lines(path):
        # Exporters blank the keypoint line or leave it out, so it is known by its content, not its place.
        if follows_pose and _is_keypoints(line):
            follows_pose = False
            continue
        fields = line.split(maxsplit=9)
        try:
            pose = [float(field) for field in fields[1:8]]
            record = ImageRecord(f"{path}, line {number}", int(fields[0]), pose, int(fields[8]), fields[9])
        except (ValueError, IndexError):
            expected = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
            expected += ", or keypoints as X Y POINT3D_ID" if follows_pose else ""
            raise _unexpected(path, number, line, expected) from None
        follows_pose = True
        yield record


def read_points(path: Path) -> tuple[np.ndarray, np.ndarray]:  # [P, 3] float64, [P, 3] uint8
    ids, points, colors = array("Q"), array("d"), array("B")
    for number, line in _data_lines(path):
        try:
            point_id, x, y, z, red, green, blue, error, *_ = line.split(maxsplit=8)
            ids.append(int(point_id))
            points.extend((float(x), float(y), float(z)))
            colors.extend((int(red), int(green), int(blue)))
            float(error)
        except (ValueError, OverflowError):
            expected = "POINT3D_ID X Y Z R G B ERROR TRACK[], with colours from 0 to 255"
            raise _unexpected(path, number, line, expected) from None
    return collect_points(path, np.array(ids), np.array(points).reshape(-1, 3), np.array(colors).reshape(-1, 3))


def check_stated_count(path: Path, found: int) -> list[str]:
    """Compare with the count in COLMAP's header, the only sign that a text file was cut short.

    People also delete lines on purpose, so a file that ends with a whole line only gets a warning.
    """
    with path.open("rb") as file:
        stated = _STATED_COUNT.search(file.read(1024).decode("utf-8", errors="replace"))
        if stated is None or int(stated[1]) <= found:
            return []
        file.seek(path.stat().st_size - 1)
        ends_with_whole_line = file.read(1) in b"\r\n"
    shortfall = f"its header counts {stated[1]} records, but it holds {found}"
    if not ends_with_whole_line:
        raise damaged(path, f"the file is cut short: {shortfall}")
    return [f"{path}: {shortfall}. Unless the rest were removed on purpose, copy it again."]


def _data_lines(path: Path) -> Iterator[tuple[int, str]]:
    # Bytes that are not UTF-8 are harmless in a comment, and are refused where a field is parsed.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), start=1):
            if len(line) == _LONGEST_LINE:
                raise damaged(f"{path}, line {number}", f"the line is over {_LONGEST_LINE:,} characters long")
            line = line.strip()
            if line and line[0] != "#":
                yield number, line


def _is_keypoints(line: str) -> bool:
    fields = line.split()
    try:
        float(fields[-1])
    except ValueError:
        return False
    return len(fields) % 3 == 0


def _unexpected(path: Path, number: int, line: str, expected: str) -> InputError:
    if "\0" in line or "\ufffd" in line:
        return InputError(f"{path}, line {number}: not UTF-8 text.\nSave the file as UTF-8, or export it again.")
    excerpt = line if len(line) <= 80 else line[:77] + "..."
    return InputError(
        f"{path}, line {number}: expected {expected}, but found {excerpt!r}.\n"
        "Correct the line, or export the model again."
    )
