"""The reconstruction.json of OpenSfM, which OpenDroneMap keeps in opensfm/."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.capture.images.listing import is_folder
from splatapp.capture.images.matching import UnusablePosesError
from splatapp.capture.lens import Lens
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import MAX_MAGNITUDE, brown_lens, damaged, sphere_lens
from splatapp.capture.tools.common import Shot, capture_of_shots, numbers, photo_folders, read_json, start_of
from splatapp.config.options import Config

LARGEST_FILE = 1_000_000_000  # bytes, or about three million points
_PERSPECTIVE = ("perspective", "brown", "radial", "simple_radial")
_FISHEYES = ("fisheye", "fisheye_opencv", "fisheye62", "fisheye624")


def find_opensfm(root: Path) -> Path | None:
    return next(filter(_recognises, (folder / "reconstruction.json" for folder in (root, root / "opensfm"))), None)


def _recognises(file: Path) -> bool:
    is_named = file.name.lower().startswith("reconstruction") and file.suffix.lower() == ".json"
    return is_named and file.is_file() and b"transform_matrix" not in start_of(file)


def read_opensfm(root: Path, file: Path, config: Config) -> PosedCapture:
    pieces = read_json(file, LARGEST_FILE)
    if not (isinstance(pieces, list) and pieces):
        raise damaged(file, "it holds no list of reconstructions")
    counts = [len(_records(file, piece, "shots")) for piece in pieces]
    piece = pieces[counts.index(max(counts))]
    if not max(counts):
        raise damaged(file, "it holds no shots")
    cameras = _records(file, piece, "cameras")
    shots = [_shot(file, name, shot, cameras) for name, shot in _records(file, piece, "shots").items()]
    posed = capture_of_shots(file, shots, _folders(root, file, config), config)
    try:
        rows = [[*point["coordinates"], *point["color"]] for point in _records(file, piece, "points").values()]
        table = np.array(rows, float).reshape(len(rows), 6)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise damaged(file, "each point needs three `coordinates` and a `color` of three numbers") from None
    if not (np.abs(table) <= MAX_MAGNITUDE).all():
        raise damaged(file, "a point has a NaN, infinite or absurdly large value")
    points, colors = table[:, :3].copy(), table[:, 3:].clip(0, 255).astype(np.uint8)
    others = sum(counts) - len(shots)
    return replace(
        posed,
        reconstruction=replace(posed.reconstruction, points=points, colors=colors),
        warnings=(
            *posed.warnings,
            *[f"{file}: {others} shots are in separate reconstructions, and are left out."] * bool(others),
        ),
        sources=(file.with_name("reconstruction.topocentric.json"),),  # OpenDroneMap's copy, before it placed it
    )


OPENSFM = PoseFormat(
    name="opensfm",
    title="an OpenSfM or OpenDroneMap project",
    find=find_opensfm,
    read=read_opensfm,
    accepts_file=_recognises,
    recognises=_recognises,
    needs_images_folder=True,
    since=2,
)


def _folders(root: Path, file: Path, config: Config) -> Iterator[Path]:
    """OpenSfM looks where image_list.txt says. OpenDroneMap writes paths there that hold only inside its container."""
    if (listing := file.with_name("image_list.txt")).is_file() and not config.images:
        with listing.open(encoding="utf-8-sig", errors="replace") as lines:
            if is_folder(folder := (file.parent / lines.readline(4096).strip()).parent):
                yield folder
    yield from photo_folders(root, config)


def _records(file: Path, piece: Any, key: str) -> dict[str, dict[str, Any]]:
    records = piece.get(key, {}) if isinstance(piece, dict) else None
    if not (isinstance(records, dict) and all(isinstance(record, dict) for record in records.values())):
        raise damaged(file, f"`{key}` should hold a record for each name")
    return records


def _shot(file: Path, name: str, shot: dict[str, Any], cameras: dict[str, dict[str, Any]]) -> Shot:
    from scipy.spatial.transform import Rotation  # it is slow to import

    where = f"{file}, shot {name[:80]!r}"
    if (camera := cameras.get(str(shot.get("camera")))) is None:
        raise damaged(where, "its camera is not in the file")
    turn, shift = (numbers(where, f"`{key}`", shot.get(key), 3) for key in ("rotation", "translation"))
    to_world, read = Rotation.from_rotvec(turn).as_matrix().T, turn + shift
    lens = _lens(where, camera, read)
    return Shot(where, name, np.column_stack([to_world, -to_world @ shift]), lambda _: lens, read)


def _lens(where: str, camera: dict[str, Any], read: list[float]) -> Lens:
    """Its lengths are in units of the photo's longer side, from the middle. Each number is added to `read`."""

    def value(key: str, default: Any = 0.0) -> float:
        read.extend(numbers(where, f"its camera's `{key}`", [camera.get(key, default)], 1))
        return read[-1]

    kind, size = camera.get("projection_type", "perspective"), (round(value("width")), round(value("height")))
    if kind in ("spherical", "equirectangular"):
        return sphere_lens(where, *size)
    if kind not in _PERSPECTIVE + _FISHEYES:
        raise UnusablePosesError(
            f"{where}: the camera type {str(kind)[:40]} is not supported.\nRun it with brown or fisheye."
        )
    fx, fy = (max(size) * value(key, camera.get("focal")) for key in ("focal_x", "focal_y"))
    k = [fx, fy, size[0] / 2 + max(size) * value("c_x"), size[1] / 2 + max(size) * value("c_y")]
    radial, prism = [value(f"k{order}") for order in range(1, 7)], [value(f"s{order}") for order in range(4)]
    return brown_lens(where, size, k, radial, (value("p1"), value("p2")), prism=prism, fisheye=kind in _FISHEYES)
