"""Writes frames as an MP4 that browsers play, or as a folder of PNGs. Either appears whole or not at all."""

import re
import shutil
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from splatapp.core.errors import InputError
from splatapp.export.encoders import Stream, working_encoder
from splatapp.runs.ownership import begins_with
from splatapp.system.atomic import PARTIAL_SUFFIX, atomic_path, failures_naming, sync_folder
from splatapp.system.claims import claimed

_FRAME_NAME = re.compile(r"frame-\d{5,}\.png")
# Ours are 8-bit RGB or RGBA with no metadata, at a fast zlib level.
# FFmpeg, OpenCV, Blender and Pillow's default all differ.
_OUR_FRAME = rb"\x89PNG.{20}\x08[\x02\x06].{11}IDAT\x78\x5e"


def is_video(path: Path) -> bool:
    """True if `path` names an MP4, and false if it names a folder of frames. Any other suffix is an InputError."""
    if path.suffix.lower() == ".mp4":
        return True
    if path.is_dir() or not re.fullmatch(r"\.[a-zA-Z][a-zA-Z0-9]{1,4}", path.suffix):
        return False
    raise InputError(f"{path}: give a name that ends in .mp4, or a folder for the frames, with no extension.")


def write_mp4(path: Path, frames: Iterable[np.ndarray], width: int, height: int, fps: float) -> str:
    """`frames` are [height, width, 3] uint8 sRGB. Returns the name of the codec."""
    codec, encode = working_encoder(Stream(width, height, Fraction(fps).limit_denominator(1001)))
    with claimed(path), atomic_path(path) as partial:
        encode(partial, frames)
    return codec


def write_frame_folder(folder: Path, frames: Iterable[np.ndarray]) -> None:
    """Write numbered PNGs. Earlier frames in the folder are replaced, and a folder with other files is refused."""
    folder = folder.resolve()
    _require_only_frames(folder)
    if folder.is_dir() and (foreign := [x for x in _frames_in(folder) if not begins_with(x, _OUR_FRAME)]):
        raise InputError(f"{min(foreign)}: splatapp did not write this. Give a new or empty folder for the frames.")
    # A folder that exists stays: it may be a shell's working directory, or a mount whose parent cannot be written.
    exists = folder.exists()
    partial = folder / f".frames{PARTIAL_SUFFIX}" if exists else folder.with_name(folder.name + PARTIAL_SUFFIX)
    with claimed(folder / _frame_name(0) if exists else folder), failures_naming(folder):
        _require_only_frames(partial)
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir()
            for index, pixels in enumerate(frames):
                Image.fromarray(pixels).save(partial / _frame_name(index), compress_level=2)
            if folder.exists():
                _replace_frames(folder, partial)
            else:
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    sync_folder(folder if exists else folder.parent)


def _replace_frames(folder: Path, partial: Path) -> None:
    names = {path.name for path in _frames_in(partial)}

    def move() -> None:
        for new in _frames_in(partial):
            new.replace(folder / new.name)
        for old in _frames_in(folder):
            if old.name not in names:
                old.unlink()

    try:
        move()
    except (KeyboardInterrupt, SystemExit):  # stopping halfway would leave a mix of two videos
        move()
        raise


def _frame_name(index: int) -> str:
    return f"frame-{index:05d}.png"


def _frames_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _FRAME_NAME.fullmatch(path.name)]


def _require_only_frames(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder}: this is a file. Give a new folder for the frames, or a name that ends in .mp4.")
    if folder.is_dir() and len(_frames_in(folder)) < sum(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"{folder}: this folder holds other files. Give a new or empty one for the frames.")
