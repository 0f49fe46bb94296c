"""Polycam's export of raw data: keyframes with the phone's poses and depth."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatapp.capture.images.depth_maps import depth_files_in
from splatapp.capture.images.listing import child_named, has_contents, images_folder
from splatapp.capture.pose_formats import PoseFormat
from splatapp.capture.posed import PosedCapture
from splatapp.capture.reconstruction import brown_lens, damaged
from splatapp.capture.tools.common import Shot, capture_of_shots, numbers, read_json, start_of
from splatapp.config.options import Config

_KEYS = ("width", "height", "fx", "fy", "cx", "cy", *(f"t_{row}{column}" for row in range(3) for column in range(4)))
_BORDER = 0.008  # of the longer side. Corrected photos have about 5 black pixels in 1,024.


def find_polycam(root: Path) -> Path | None:
    """The folder of cameras. A long session has no corrected ones."""
    keyframes = child_named(root, "keyframes") or root
    for prefix in ("corrected_", ""):
        cameras, photos = (child_named(keyframes, prefix + name) for name in ("cameras", "images"))
        if (
            cameras
            and photos
            and has_contents(photos)
            and any(b'"t_00"' in start_of(file) for file in _camera_files(cameras)[:3])
        ):
            return cameras
    return None


def read_polycam(root: Path, cameras: Path, config: Config) -> PosedCapture:
    keyframes, is_corrected = cameras.parent, cameras.name.lower().startswith("corrected")
    photos = images_folder(root, config.images) if config.images else None
    photos = photos or child_named(keyframes, "corrected_images" if is_corrected else "images") or keyframes
    posed = capture_of_shots(cameras, [_shot(file) for file in _camera_files(cameras)], [photos], config)
    maps = (child_named(keyframes, name) for name in ("depth", "confidence"))
    return replace(
        posed,
        depths=depth_files_in(*maps, names=posed.photos.found),
        border=_BORDER * is_corrected,
        notes=("The corrected photos and poses are used, and the raw ones are not.",) * is_corrected,
        in_metres=True,
    )


POLYCAM = PoseFormat(name="polycam", title="Polycam's raw data", find=find_polycam, read=read_polycam, since=2)


def _camera_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))


def _shot(file: Path) -> Shot:
    if not isinstance(record := read_json(file), dict):
        raise damaged(file, "it holds no camera")
    read = [numbers(str(file), f"`{key}`", [record.get(key)], 1)[0] for key in _KEYS]
    lens = brown_lens(str(file), (round(read[0]), round(read[1])), read[2:6])
    return Shot(str(file), file.stem, np.reshape(read[6:], (3, 4)) * [1, -1, -1, 1], lambda _: lens, read)
