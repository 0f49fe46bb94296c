"""The transforms.json pose format: its frames with their photos, masks and points."""

from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath

import numpy as np

from splatapp.capture.images.decode import read_header
from splatapp.capture.images.depth_maps import DepthFile, find_depth_files
from splatapp.capture.images.listing import (
    PHOTO_SUFFIXES,
    RAW_SUFFIXES,
    FolderIndex,
    images_folder,
    is_file,
    is_folder,
    is_photo,
    some_of,
)
from splatapp.capture.images.masks import Mask, companion_folder, find_masks, masks_of, unmatched_masks
from splatapp.capture.images.matching import PhotoFiles, match_photos
from splatapp.capture.images.orientation import Size, oriented_size
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import MAX_MAGNITUDE, Reconstruction, Skipped, relative_name
from splatapp.capture.transforms.camera import make_image
from splatapp.capture.transforms.files import Frame, find_transforms, invalid, read_frames, tidy_path
from splatapp.config.options import Config
from splatapp.core.errors import InputError


def read_transforms_capture(
    root: Path, file: Path, config: Config, photos_from: Path | None = None, masks_from: Path | None = None
) -> PosedCapture:
    """The paths of photos and masks start from `root`, unless the layout has folders that they start from."""
    every_frame = read_frames(file, config.capture_rules)
    levels = zip(*(frame.path.split("/")[:-1] for frame in every_frame), strict=False)
    common = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    original = _located(photos_from or root, common, FolderIndex())
    folder = original if is_folder(original) and not config.images else images_folder(root, config.images) or original
    frames, warnings = _by_name(every_frame, len(common), folder)
    photos = match_photos(folder, sorted(frames))
    if not (trained := [name for name, frame in frames.items() if frame.split == "train"]):
        raise invalid(file, "no frame is left to train on; `train_filenames` should repeat the frames' `file_path`")
    present = {frames[name].split for name in photos.found}
    scored = "val" if "val" in present and "test" not in present else "test"
    unused = {name: frame.split for name, frame in frames.items() if frame.split not in ("train", "test", scored)}
    photos = match_photos(folder, sorted(frames.keys() - unused)) if unused else photos
    photos.require_enough(trained)

    def size(name: str) -> Size:
        """The size to assume where the file gives none. Intrinsics in pixels refer to the photo that the file names."""
        path, frame = photos.found[name], frames[name]
        if folder != original and {"fl_x", "fl_y", "cx", "cy"} & (frame.values.keys() | frame.top_level.keys()):
            path = original / name
            if not is_file(path):
                raise invalid(frame.where, f"`w` and `h` are needed, because {path} is not there to measure")
        header = read_header(path)
        return oriented_size(header.size, header.orientation if config.exif_rotation == "apply" else 1)

    images = tuple(make_image(name, frames[name], partial(size, name)) for name in sorted(photos.found))
    points, colors, clouds = _points(file, every_frame[0], warnings)
    masks, mask_warnings = _masks(masks_from or root, frames, photos, config)
    depths = _depths(root, frames, photos, warnings)
    reasons = {"val": "in the validation split, and the test split is scored", "none": "in none of the splits"}
    return PosedCapture(
        reconstruction=Reconstruction(file, images, points, colors),
        photos=photos,
        masks=masks,
        depths=depths,
        test_names=frozenset(name for name in photos.found if frames[name].split == scored),
        skipped=tuple(Skipped(name, reasons[split]) for name, split in sorted(unused.items())),
        warnings=(*warnings, *(() if config.masks == "off" else mask_warnings)),
        sources=(*clouds, *{frame.file for frame in every_frame}),
        in_metres=_is_from_a_phone(every_frame[0]),
    )


def _is_from_a_phone(frame: Frame) -> bool:
    """By what Polycam's converter and NeRFCapture write. A lens's distortion shows that photogrammetry made them."""
    keys, top = frame.values.keys() | frame.top_level.keys(), frame.top_level
    tracked = "fl_x" in frame.values and (top.get("orientation_override") == "none" or "integer_depth_scale" in top)
    return tracked and not keys & {"k1", "colmap_im_id", "applied_transform", "applied_scale"}


TRANSFORMS = PoseFormat(
    name="transforms",
    title="transforms.json",
    find=find_transforms,
    accepts_file=lambda file: file.suffix.lower() == ".json",
    read=read_transforms_capture,
)


def _located(root: Path, parts: list[str], folders: FolderIndex) -> Path:
    """The folder that these parts name. An absolute path from another machine is matched by its longest ending."""
    is_absolute = bool(parts) and (parts[0] == "" or parts[0].endswith(":"))
    for start in range(len(parts) if is_absolute else 1):
        folder: Path | None = root
        for part in parts[start:]:
            folder = folders.child_named(folder, part) if folder and part else None
        if folder:
            return folder
    return root / "/".join(parts)


def _by_name(frames: list[Frame], common: int, folder: Path) -> tuple[dict[str, Frame], list[str]]:
    """The frames by name, and warnings. A name is relative to the photos' common folder, as in a COLMAP model."""
    named: dict[str, Frame] = {}
    repeated = []
    listed_for_test = set(map(tidy_path, frames[0].top_level.get("test_filenames") or []))
    for frame in frames:
        name = relative_name(frame.where, "/".join(frame.path.split("/")[common:]))
        if name.lower().endswith(RAW_SUFFIXES):
            raise InputError(f"{frame.where}: {name} holds linear light, and is not read.\nExport the photos as sRGB.")
        if not is_photo(name):  # Blender leaves the extension out
            name += next((suffix for suffix in (*PHOTO_SUFFIXES, "") if is_file(folder / (name + suffix))), ".png")
        if name not in named:
            named[name] = frame
            if frame.split == "train" and frame.path in listed_for_test:
                repeated.append(name)
        elif named[name].top_level is frame.top_level:
            raise invalid(frame.where, f"{name!r} is listed twice")
        elif named[name].split == "train":
            repeated.append(name)
    warning = f"{folder}: {len(repeated)} photos ({some_of(repeated)}) are in two splits, and are only trained on."
    return named, [warning] if repeated else []


def _named_file(root: Path, where: str, key: str, value: object, folders: FolderIndex) -> Path:
    """The file that the path in `key` refers to."""
    if not isinstance(value, str):
        raise invalid(where, f"`{key}` should be a file path")
    *parents, name = tidy_path(value).split("/")
    return _located(root, parents, folders) / name


def _masks(
    root: Path, frames: dict[str, Frame], photos: PhotoFiles, config: Config
) -> tuple[dict[str, Mask], list[str]]:
    empty, usual = config.masks == "empty", masks_of(photos.folder, photos.found, config.capture_rules)
    masks = {name: Mask(path, empty) for name, path in usual.items()}
    missing, folders = [], FolderIndex()
    for name, photo in photos.found.items():
        frame, dynamic = frames[name], photo.with_name(f"dynamic_mask_{PurePosixPath(name).stem}.png")
        if stated := frame.values.get("mask_path"):
            if is_file(path := _named_file(root, frame.where, "mask_path", stated, folders)):
                masks[name] = Mask(path, empty)
            elif name not in masks:
                missing.append(stated)
        elif is_file(dynamic):
            masks[name] = Mask(dynamic, inverted=True)
    if missing:
        return masks, [f"{root}: {len(missing)} masks are missing ({some_of(missing)}). Their photos are used whole."]
    return masks, [] if masks else unmatched_masks(photos.folder, photos.found)


def _depths(root: Path, frames: dict[str, Frame], photos: PhotoFiles, warnings: list[str]) -> dict[str, DepthFile]:
    """By nerfstudio's keys or instant-ngp's. A value of another kind was never an error, so it counts as absent."""
    depths, missing, folders = find_depth_files(photos.folder, photos.found), [], FolderIndex()
    confidences = find_masks(companion_folder(photos.folder, "confidence"), photos.found)

    def named(frame: Frame, *keys: str) -> Path | None:
        key = next((key for key in keys if frame.values.get(key) and isinstance(frame.values[key], str)), None)
        path = _named_file(root, frame.where, key, frame.values[key], folders) if key else None
        if path and not is_file(path):
            missing.append(path.name)
            return None
        return path

    for name in photos.found:
        frame = frames[name]
        if path := named(frame, "depth_file_path", "depth_path"):
            units = (frame.top_level.get(key) for key in ("depth_unit_scale_factor", "integer_depth_scale"))
            unit = next((float(x) for x in units if isinstance(x, int | float) and 0 < x < MAX_MAGNITUDE), None)
            confidence = named(frame, "confidence_file_path", "confidence_path") or confidences.get(name)
            depths[name] = DepthFile(path, confidence, unit)
    if missing:
        warnings.append(f"{root}: {len(missing)} maps of depth or its confidence are missing ({some_of(missing)}).")
    return depths


def _points(file: Path, frame: Frame, warnings: list[str]) -> tuple[np.ndarray, np.ndarray, list[Path]]:
    """The points and colours [P, 3] of `ply_file_path`, and its file. They have had `applied_transform` already."""
    if stated := frame.top_level.get("ply_file_path"):
        if is_file(path := _named_file(file.parent, str(file), "ply_file_path", stated, FolderIndex())):
            from splatapp.capture.point_cloud import read_ply_cloud  # late, because it loads torch

            cloud = read_ply_cloud(path, warnings.append)
            return cloud.points, cloud.colors_or_grey, [path]
        warnings.append(f"{path}: the point cloud that {file.name} names is missing.")
    return np.zeros((0, 3)), np.zeros((0, 3), np.uint8), []
