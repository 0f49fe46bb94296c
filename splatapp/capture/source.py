"""Finds the photos or videos of a capture that has no poses."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from splatapp.capture.images.companions import MASK, companion_videos, companions_among
from splatapp.capture.images.listing import (
    RAW_SUFFIXES,
    VIDEO_SUFFIXES,
    has_contents,
    images_folder,
    is_photo,
    list_files,
    natural_order,
    some_of,
    subfolders,
)
from splatapp.capture.images.masks import Mask, masks_of, unmatched_masks, with_common
from splatapp.capture.pose_formats import has_poses, pose_formats
from splatapp.capture.reconstruction import Skipped
from splatapp.capture.sfm.footage import FEWEST_PHOTOS, HOW_TO_STITCH, MOST_PHOTOS, Footage
from splatapp.capture.unused import unused_in
from splatapp.config.options import Config
from splatapp.core.errors import InputError

_OTHER_FILES = (".bin", ".txt", ".yaml", ".ply", ".psx", ".psz", ".rcproj", ".rsproj", ".nvm", ".npy")


def find_footage(path: Path, config: Config) -> Footage:
    """The photos or the videos at `path`, whether or not it has poses too."""
    common = None if config.masks == "off" else config.common_mask
    if path.is_file():
        if is_photo(path.name):
            raise InputError(f"{path}: one photo is not a capture.\nGive the folder that holds them all.")
        if path.suffix.lower() in (".gz", ".tgz", ".tar", ".7z", ".rar"):
            raise InputError(f"{path}: this is an archive, and only a zip is read.\nUnpack it, and give the folder.")
        if path.suffix.lower() in _OTHER_FILES:
            raise InputError(f"{path}: this file is not a capture.\nGive {_kinds_of_capture()}.")
        return Footage(path, common_mask=with_common({}, [""], common, False).get(""))
    if not path.is_dir():
        raise InputError(f"{path}: no such folder or file.\nGive {_kinds_of_capture()}.")
    folder = images_folder(path, config.images) or path
    if not config.images and not has_contents(folder):  # an empty images/, made for frames that were never extracted
        folder = path
    if folder == path and (inside := _captures_inside(path, config.capture_rules)):
        raise InputError(f"{path}: this is not a capture, but it holds {some_of(inside)}.\nGive the capture itself.")
    files = list_files(folder)
    names = [file for file in files if is_photo(file)]
    if len(names) > MOST_PHOTOS:
        raise InputError(f"{folder}: {len(names):,} photos, and the limit is {MOST_PHOTOS:,}.\nGive a part of them.")
    videos, raw = ([f for f in files if f.lower().endswith(suffixes)] for suffixes in (VIDEO_SUFFIXES, RAW_SUFFIXES))
    is_current = config.capture_rules > 1
    videos = [file for file in videos if is_current or not file.lower().endswith((".insv", ".360", ".osv"))]
    is_worth_it = is_current and len(names) >= FEWEST_PHOTOS
    companions = companions_among(folder, names, all_marked=bool(videos)) if is_worth_it else {}
    companions |= {name: MASK for name in names if common and (folder / name).resolve() == common.resolve()}
    names = [name for name in names if name not in companions]
    if odd := [x for x in names + videos * (len(videos) > 1) if re.search(r"[\\\0-\x1f\ud800-\udfff\ufffd]|^.:", x)]:
        raise InputError(f"{folder}: a COLMAP model cannot hold the name {odd[0]!a}.\nRename the file.")
    if len(names) >= FEWEST_PHOTOS:
        skipped = [Skipped(file, "a video among photos") for file in videos]
        skipped += [Skipped(file, "raw and HDR files are not read") for file in raw]
        footage = _photos(folder, names, companions, skipped, config)
    elif videos and not raw:
        footage = _videos(folder, videos, dict.fromkeys(names, "a photo among videos") | companions, config)
    else:
        passed_over = _skipped_notes(Skipped(*each) for each in sorted(companions.items()))
        raise InputError(_too_few_photos_message(folder, files, names, raw, passed_over))
    used = [folder / name for name in videos] if footage.is_video else [mask.path for mask in footage.masks.values()]
    used += [*[folder / name for name in names], *filter(None, [common, config.init])]
    unused = unused_in(path, used, with_masks=config.masks != "off" and not footage.warnings)
    return replace(footage, warnings=(*footage.warnings, *_parent_poses_warning(path), *unused.values()))


def _photos(
    folder: Path, names: list[str], companions: dict[str, str], skipped: list[Skipped], config: Config
) -> Footage:
    masks, warnings = {}, []
    if config.masks != "off":
        masks = {name: Mask(path) for name, path in masks_of(folder, names, config.capture_rules).items()}
        warnings = [] if masks else unmatched_masks(folder, names)
    used = {mask.path for mask in masks.values()}
    skipped += [Skipped(name, reason) for name, reason in sorted(companions.items()) if folder / name not in used]
    masks = with_common(masks, names, None if config.masks == "off" else config.common_mask, False)
    return Footage(folder, tuple(names), masks, tuple(skipped), _skipped_notes(skipped), tuple(warnings))


def _videos(folder: Path, files: list[str], pictures: dict[str, str], config: Config) -> Footage:
    companions = companion_videos(folder, files)
    first, *more = sorted((file for file in files if file not in companions), key=natural_order)
    skipped = tuple(Skipped(*each) for each in sorted((pictures | companions).items()))
    footage = replace(find_footage(folder / first, config), skipped=skipped, notes=_skipped_notes(skipped))
    return replace(footage, path=folder, videos=(first, *more)) if more else footage


def _skipped_notes(skipped: Iterable[Skipped]) -> tuple[str, ...]:
    by_reason = defaultdict(list)
    for name, reason in skipped:
        by_reason[reason].append(name)
    return tuple(f"Not trained on: {some_of(files)} ({reason})." for reason, files in by_reason.items())


def _kinds_of_capture() -> str:
    titles = list(dict.fromkeys(each.title for each in pose_formats()))
    return f"a folder of photos, a video, or a folder with poses: {', '.join(titles[:-1])} or {titles[-1]}"


def _captures_inside(folder: Path, rules: int) -> list[str]:
    """Posed captures one or two levels down, as when an archive unpacks into a folder of its own."""
    near = [each for child in subfolders(folder) for each in (child, *subfolders(child))]
    return [each.relative_to(folder).as_posix() for each in near if has_poses(each, rules, skip_leftovers=True)]


def _parent_poses_warning(path: Path) -> tuple[str, ...]:
    """For someone who gave a posed capture's images/ folder instead of the capture."""
    folder = path.resolve()
    if "images" in folder.name.lower() and has_poses(folder.parent):
        return (f"{folder.parent} has poses for these photos. Give that folder to use them.",)
    return ()


def _too_few_photos_message(
    folder: Path, files: list[str], names: list[str], raw: list[str], passed_over: tuple[str, ...]
) -> str:
    if raw:
        return (
            f"{folder}: raw and HDR files ({some_of(raw)}) hold linear light, and are not read.\n"
            "Export them as sRGB JPEG, PNG or TIFF, all with the same settings."
        )
    if unstitched := [file for file in files if file.lower().endswith(".insp")]:
        return f"{folder}: {some_of(unstitched)} hold two fisheye circles each.\n{HOW_TO_STITCH}"
    if names:
        cause = f"{folder}: only {some_of(names)} here, and at least {FEWEST_PHOTOS} photos are needed."
        return "\n".join([cause, *passed_over, "Take 30 or more."])
    return f"{folder}: there are no photos here.\nGive {_kinds_of_capture()}."
