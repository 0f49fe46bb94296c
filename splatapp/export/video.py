"""Writes frames as an MP4 that browsers play, or as a folder of PNGs. Either appears whole or not at all."""

import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from splatapp.core.errors import InputError, SplatError
from splatapp.runs.ownership import begins_with
from splatapp.simd.threads import thread_count
from splatapp.system.atomic import PARTIAL_SUFFIX, atomic_path, failures_naming, sync_folder
from splatapp.system.claims import claimed

# H.264 plays in the most places, but x264 is GPL: only these encoders of it are used, where one is present.
_H264_ENCODERS = ("h264_videotoolbox", "h264_mf", "libopenh264")
_H264_BITS_PER_PIXEL = 0.25
_VP9 = "libvpx-vp9"
_VP9_OPTIONS = {"crf": "24", "b": "0", "deadline": "good", "cpu-used": "5", "row-mt": "1"}
_BT709, _SRGB_TRANSFER = 1, 13
_SECONDS_PER_KEY_FRAME = 2
_FRAME_NAME = re.compile(r"frame-\d{5,}\.png")
# Ours are 8-bit RGB with no metadata, at a fast zlib level. FFmpeg, OpenCV, Blender and Pillow's default all differ.
_OUR_FRAME = rb"\x89PNG.{20}\x08\x02.{11}IDAT\x78\x5e"


def is_video(path: Path) -> bool:
    """True if `path` names an MP4, and false if it names a folder of frames. Any other suffix is an InputError."""
    if path.suffix.lower() == ".mp4":
        return True
    if path.is_dir() or not re.fullmatch(r"\.[a-zA-Z][a-zA-Z0-9]{1,4}", path.suffix):
        return False
    raise InputError(f"{path}: give a name that ends in .mp4, or a folder for the frames, with no extension.")


def write_mp4(path: Path, frames: Iterable[np.ndarray], width: int, height: int, fps: float) -> str:
    """`frames` are [height, width, 3] uint8 sRGB. Returns the name of the codec."""
    rate = Fraction(fps).limit_denominator(1001)
    encoder = _working_encoder(width, height, rate)
    # faststart puts the index first, so that a browser can play the file while it downloads.
    with (
        claimed(path),
        atomic_path(path) as partial,
        av.open(str(partial.absolute()), "w", "mp4", {"movflags": "+faststart"}) as file,
    ):
        stream: Any = file.add_stream(encoder, rate)
        _configure(stream.codec_context, width, height, rate)
        for index, pixels in enumerate(frames):
            file.mux(stream.encode(_video_frame(pixels, index)))
        file.mux(stream.encode())
    return "VP9" if encoder == _VP9 else "H.264"


def _working_encoder(width: int, height: int, rate: Fraction) -> str:
    for name in (*(() if width % 2 or height % 2 else _H264_ENCODERS), _VP9):
        with suppress(ValueError, av.FFmpegError):  # not in this build, or not for this machine or size
            trial: Any = av.CodecContext.create(name, "w")
            _configure(trial, width, height, rate)
            if trial.encode(_video_frame(np.zeros((height, width, 3), np.uint8), 0)) + trial.encode():
                return name
    raise SplatError(f"PyAV has no encoder for a {width}x{height} MP4. Choose another size, or a folder of frames.")


def _configure(codec: Any, width: int, height: int, rate: Fraction) -> None:
    codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
    codec.framerate, codec.time_base = rate, 1 / rate
    codec.gop_size, codec.thread_count = max(1, round(_SECONDS_PER_KEY_FRAME * rate)), min(thread_count(), 16)
    # Untagged video is left to each player's guess, which shifts its colours.
    codec.colorspace, codec.color_primaries, codec.color_trc = _BT709, _BT709, _SRGB_TRANSFER
    codec.color_range = ColorRange.MPEG
    if codec.name == _VP9:
        codec.options = dict(_VP9_OPTIONS)
    else:
        codec.bit_rate = round(_H264_BITS_PER_PIXEL * width * height * rate)


def _video_frame(pixels: np.ndarray, index: int) -> av.VideoFrame:
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
        format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
    )
    frame.pts = index
    return frame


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
