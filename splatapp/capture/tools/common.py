"""What the readers share: numbers and matrices from text, photos by a tool's labels, and the points beside a file."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.capture.images.companions import companions_among, companions_by_name
from splatapp.capture.images.depth_maps import find_depth_files
from splatapp.capture.images.listing import images_folder, is_file, is_photo, list_photos, some_of, subfolders
from splatapp.capture.images.masks import Mask, find_masks, mask_folder
from splatapp.capture.images.matching import PhotoFiles, UnusablePosesError
from splatapp.capture.lens import Lens
from splatapp.capture.marks import PhotoNames
from splatapp.capture.posed import PosedCapture, with_files
from splatapp.capture.reconstruction import Reconstruction, check_finite, damaged, image_from_camera_to_world
from splatapp.config.options import Config
from splatapp.core.errors import InputError

LARGEST_FILE = 128_000_000  # bytes
_SNIFFED = 65_536
_FARTHEST_POINTS = 300  # times the cameras' spread


@dataclass(frozen=True)
class Shot:
    """A pose from camera to world, with x right, y down and z forward."""

    where: str
    label: str  # a photo's name, with or without its folder and extension
    matrix: np.ndarray  # [3, 4] whose rotation may be scaled
    lens: Callable[[Path], Lens]  # from the photo, since some files do not give its size
    as_read: Sequence[float]


def numbers(where: str, what: str, values: Any, count: int) -> list[float]:
    try:
        found = [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        found = []
    if len(found) != count:
        raise damaged(where, f"{what} should be {f'{count} numbers' if count > 1 else 'a number'}: {str(values)[:60]}")
    check_finite(where, what, found)
    return found


def start_of(file: Path) -> bytes:
    """In lower case, to recognise a file by. Zeros are left out, so that one in UTF-16 is recognised too."""
    if not (is_file(file) and os.access(file, os.R_OK)):
        return b""
    with file.open("rb") as opened:
        return opened.read(_SNIFFED).replace(b"\0", b"").lower()


def only_file(folder: Path, recognises: Callable[[Path], bool]) -> Path | None:
    """Of several, none is chosen. They are then named as poses that are not used."""
    found = [x for x in folder.iterdir() if not x.name.startswith(".") and recognises(x)]
    return found[0] if len(found) == 1 else None


def checked_bytes(file: Path, most: int = LARGEST_FILE) -> bytes:
    if file.stat().st_size > most:
        raise InputError(f"{file}: over {most // 10**6:,} MB, which is too large for poses.\nExport a part of them.")
    return file.read_bytes()


def read_json(file: Path, most: int = LARGEST_FILE) -> Any:
    try:
        return json.loads(checked_bytes(file, most))
    except (ValueError, RecursionError) as error:
        raise damaged(file, f"not valid JSON, or cut short ({str(error)[:100]})") from None


def capture_of_shots(file: Path, shots: Sequence[Shot], folders: Iterable[Path], config: Config) -> PosedCapture:
    """With the photos in the first of `folders` that holds half of them."""
    tried = []
    for folder in folders:
        tried.append(_labelled(folder, shots))
        if 2 * len(tried[-1][1]) >= len(shots):
            break
    photos, by_name = max(tried, key=lambda each: len(each[1]))
    photos.require_enough([*by_name, *photos.missing])
    images = []
    for name, shot in by_name.items():
        axes = shot.matrix[:, :3] / np.linalg.norm(shot.matrix[:, :3], axis=0).clip(min=1e-30)
        if np.abs(axes.T @ axes - np.eye(3)).max() > 0.01 or np.linalg.det(axes) < 0:
            raise damaged(shot.where, "the matrix is mirrored, skewed or flat, so it is not a pose")
        lens = shot.lens(photos.found[name])
        images.append(image_from_camera_to_world(name, lens, axes, shot.matrix[:, 3], shot.as_read))
    posed = _with_maps_above(with_files(Reconstruction(file, tuple(images)), photos, config), config)
    return replace(posed, warnings=(*photos.share_warnings, *posed.warnings))


def _with_maps_above(posed: PosedCapture, config: Config) -> PosedCapture:
    """If the photos are all in one subfolder, such as photos/, masks/ and depth/ may be beside that."""
    folder, names = posed.photos.folder, {name.partition("/")[2]: name for name in posed.photos.found}
    if len({name.partition("/")[0] for name in posed.photos.found}) > 1:
        return posed
    if not posed.masks and (masks := find_masks(mask_folder(folder), names)):
        posed = replace(posed, masks={names[x]: Mask(masks[x], config.masks == "empty") for x in masks}, warnings=())
    return replace(posed, depths=posed.depths or {names[x]: y for x, y in find_depth_files(folder, names).items()})


def photo_folders(root: Path, config: Config) -> Iterable[Path]:
    """The usual folder, the file's own, and then those beside that: exports often get a folder to themselves."""
    if usual := images_folder(root, config.images):
        yield usual
    if not config.images:
        yield root
        parent = root.resolve().parent
        near = [each for each in (images_folder(parent, None), *subfolders(parent), parent) if each]
        named = [x for x in near if x == parent or x.name.lower().startswith(("image", "photo", "frame", "input"))]
        yield from (folder for folder in dict.fromkeys(named) if any(is_photo(x.name) for x in folder.iterdir()))


def _labelled(folder: Path, shots: Sequence[Shot]) -> tuple[PhotoFiles, dict[str, Shot]]:
    files = list_photos(folder)
    companions = companions_by_name(files)
    names, by_name, missing = PhotoNames(file for file in files if file not in companions), dict[str, Shot](), []
    if any(len(names.matches(shot.label)) > 1 for shot in shots):  # Only then is it worth opening them.
        companions = companions_among(folder, files)
        names = PhotoNames(file for file in files if file not in companions)
    for shot in shots:
        if len(found := names.matches(shot.label)) > 1:
            raise UnusablePosesError(
                f"{shot.where}: {shot.label!r} could be any of {some_of(found)}, in {folder}.\n"
                "Give the photos names of their own and export again, or choose their folder with --set images=FOLDER."
            )
        if not found:
            missing.append(shot.label)
        elif by_name.setdefault(found[0], shot) is not shot:
            raise damaged(shot.where, f"{found[0]!r} has two poses")
    unposed = [name for name in names.names if name not in by_name]
    return PhotoFiles(folder, {name: folder / name for name in by_name}, missing, unposed), by_name


def with_points_beside(posed: PosedCapture, file: Path) -> PosedCapture:
    """With the point cloud that is named after `file`, or else the only one in its folder."""
    clouds = [x for x in sorted(file.parent.iterdir()) if x.suffix.lower() == ".ply" and not x.name.startswith(".")]
    clouds = [x for x in clouds if not re.search(b"scale_0|packed_scale", start_of(x))]  # not splat files
    if len(clouds := [x for x in clouds if x.stem == file.stem] or clouds) != 1:
        return posed
    from splatapp.capture.point_cloud import read_ply_cloud  # late, because it loads torch

    warnings = list(posed.warnings)
    try:
        cloud, reconstruction = read_ply_cloud(clouds[0], warnings.append), posed.reconstruction
    except InputError as error:  # It was only a guess that these are its points.
        text = f"{str(error).splitlines()[0]} Its points are not used."
        return replace(posed, warnings=(*warnings, text), sources=(clouds[0],))
    places = np.array([-image.viewmat[:3, :3].T @ image.viewmat[:3, 3] for image in reconstruction.images])
    spread = np.linalg.norm(np.ptp(places, axis=0))
    if len(cloud.points) and np.linalg.norm(np.median(cloud.points, 0) - places.mean(0)) < _FARTHEST_POINTS * spread:
        reconstruction = replace(reconstruction, points=cloud.points, colors=cloud.colors_or_grey)
        posed = replace(posed, notes=(*posed.notes, f"The points come from {clouds[0].name}."))
    else:
        warnings.append(
            f"{clouds[0]}: it has no points near the cameras, and is not used. Export it in their coordinates."
        )
    return replace(posed, reconstruction=reconstruction, warnings=tuple(warnings), sources=(clouds[0],))
