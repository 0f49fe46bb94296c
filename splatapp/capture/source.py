"""Works out what kind of capture a path is."""

import re
from pathlib import Path

from splatapp.capture.images.listing import (
    RAW_SUFFIXES,
    VIDEO_SUFFIXES,
    has_contents,
    images_folder,
    is_photo,
    list_files,
    some_of,
    subfolders,
)
from splatapp.capture.images.masks import find_masks, mask_folder, unmatched_masks
from splatapp.capture.pose_formats import FoundPoses, find_poses, has_poses, pose_formats
from splatapp.capture.reconstruction import Skipped
from splatapp.capture.sfm.footage import FEWEST_PHOTOS, MOST_PHOTOS, Footage
from splatapp.capture.sfm.record import read_record
from splatapp.config.options import Config
from splatapp.core.errors import InputError


def identify(path: Path, config: Config) -> FoundPoses | Footage:
    """The poses at `path` that take precedence; if there are none, its photos or video."""
    if path.is_dir() and (record := read_record(path)) and not record.mapper:
        raise InputError(f"{path}: preparing this capture did not finish.\nRun the same `splat prepare` again.")
    return next(find_poses(path), None) or find_footage(path, config)


def find_footage(path: Path, config: Config) -> Footage:
    """The photos or the video at `path`, whether or not it has poses too."""
    if path.is_file():
        if is_photo(path.name):
            raise InputError(f"{path}: one photo is not a capture.\nGive the folder that holds them all.")
        if path.suffix.lower() in (".zip", ".gz", ".tar", ".7z", ".rar"):
            raise InputError(f"{path}: this is an archive.\nUnpack it, and give the folder.")
        if path.suffix.lower() in (".bin", ".txt", ".yaml", ".ply"):
            raise InputError(f"{path}: this file is not a capture.\nGive {_kinds_of_capture()}.")
        return Footage(path)
    if not path.is_dir():
        raise InputError(f"{path}: no such folder or file.\nGive {_kinds_of_capture()}.")
    folder = images_folder(path, config.images) or path
    if not config.images and not has_contents(folder):  # an empty images/, made for frames that were never extracted
        folder = path
    if folder == path and (inside := _captures_inside(path)):
        raise InputError(f"{path}: this is not a capture, but it holds {some_of(inside)}.\nGive the capture itself.")
    files = list_files(folder)
    names = [file for file in files if is_photo(file)]
    videos, raw = ([f for f in files if f.lower().endswith(suffixes)] for suffixes in (VIDEO_SUFFIXES, RAW_SUFFIXES))
    if len(names) < FEWEST_PHOTOS:
        if len(videos) == 1 and not raw:
            return Footage(folder / videos[0])
        raise InputError(_too_few_photos_message(folder, names, videos, raw))
    if len(names) > MOST_PHOTOS:
        raise InputError(f"{folder}: {len(names):,} photos, and the limit is {MOST_PHOTOS:,}.\nGive a part of them.")
    if odd := [name for name in names if re.search(r"[\\\0-\x1f\ud800-\udfff\ufffd]|^.:", name)]:
        raise InputError(f"{folder}: a COLMAP model cannot hold the name {odd[0]!a}.\nRename the photo.")
    skipped = [Skipped(file, "a video among photos") for file in videos]
    skipped += [Skipped(file, "raw and HDR files are not read") for file in raw]
    masks = {} if config.masks == "off" else find_masks(mask_folder(folder), names)
    warnings = [] if masks or config.masks == "off" else unmatched_masks(folder, names)
    return Footage(folder, tuple(names), masks, tuple(skipped), _parent_poses_note(path), tuple(warnings))


def _kinds_of_capture() -> str:
    return f"a folder of photos, a video, or a folder with {' or '.join(each.title for each in pose_formats())}"


def _captures_inside(folder: Path) -> list[str]:
    """Posed captures one or two levels down, as when an archive unpacks into a folder of its own."""
    near = [each for child in subfolders(folder) for each in (child, *subfolders(child))]
    return [each.relative_to(folder).as_posix() for each in near if has_poses(each, skip_leftovers=True)]


def _parent_poses_note(path: Path) -> tuple[str, ...]:
    """The note for someone who gave a posed capture's images/ folder instead of the capture."""
    folder = path.resolve()
    if folder.name.lower().startswith("images") and has_poses(folder.parent):
        return (f"{folder.parent} has poses for these photos. Give that folder to use them.",)
    return ()


def _too_few_photos_message(folder: Path, names: list[str], videos: list[str], raw: list[str]) -> str:
    """The error message for a folder with too few photos."""
    if raw:
        return (
            f"{folder}: raw and HDR files ({some_of(raw)}) hold linear light, and are not read.\n"
            "Export them as sRGB JPEG, PNG or TIFF, all with the same settings."
        )
    if videos:
        return f"{folder}: there are {len(videos)} videos here ({some_of(videos)}).\nGive one of them."
    if names:
        return (
            f"{folder}: only {some_of(names)} here, and at least {FEWEST_PHOTOS} photos are needed.\nTake 30 or more."
        )
    return f"{folder}: there are no photos here.\nGive {_kinds_of_capture()}."
