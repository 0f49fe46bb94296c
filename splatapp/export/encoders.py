"""Finds a video encoder that works on this machine and is not under the GPL, as x264 is."""

import shutil
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from splatapp.core.errors import SplatError
from splatapp.simd.threads import thread_count

H264, VP9 = "H.264", "VP9"
# The system's, Cisco's, and those of NVIDIA, Intel and AMD cards.
_H264_ENCODERS = ("h264_videotoolbox", "h264_mf", "libopenh264", "h264_nvenc", "h264_qsv", "h264_amf")
_H264_BITS_PER_PIXEL = 0.25
_VP9_ENCODER = "libvpx-vp9"
_VP9_OPTIONS = {"crf": "24", "b": "0", "deadline": "good", "cpu-used": "5", "row-mt": "1"}
_BT709, _SRGB_TRANSFER = 1, 13
_SECONDS_PER_KEY_FRAME = 2


class Stream(NamedTuple):
    width: int
    height: int
    rate: Fraction

    @property
    def key_frames(self) -> int:
        return max(1, round(_SECONDS_PER_KEY_FRAME * self.rate))

    @property
    def h264_bit_rate(self) -> int:
        return round(_H264_BITS_PER_PIXEL * self.width * self.height * self.rate)


Encoder = Callable[[Path, Iterable[np.ndarray]], None]  # writes an MP4 of frames [H, W, 3] uint8 sRGB


def working_encoder(stream: Stream) -> tuple[str, Encoder]:
    """The name of the codec, and its encoder. H.264 plays in the most places, but needs even sides."""
    if not (stream.width % 2 or stream.height % 2):
        if name := next((name for name in _H264_ENCODERS if _pyav_has(name, stream)), None):
            return H264, partial(_with_pyav, name, stream)
        if program := _ffmpeg_with_openh264():
            return H264, partial(_with_ffmpeg, program, stream)
    if _pyav_has(_VP9_ENCODER, stream):
        return VP9, partial(_with_pyav, _VP9_ENCODER, stream)
    size = f"{stream.width}x{stream.height}"
    raise SplatError(f"PyAV has no encoder for a {size} MP4. Choose another size, or a folder of frames.")


def _pyav_has(name: str, stream: Stream) -> bool:
    with suppress(ValueError, av.FFmpegError):  # not in this build, or not for this machine or size
        trial: Any = av.CodecContext.create(name, "w")
        _configure(trial, stream)
        black = np.zeros((stream.height, stream.width, 3), np.uint8)
        return bool(trial.encode(_video_frame(black, 0, trial.pix_fmt)) + trial.encode())
    return False


def _with_pyav(name: str, stream: Stream, path: Path, frames: Iterable[np.ndarray]) -> None:
    # faststart puts the index first, so that a browser can play the file while it downloads.
    with av.open(str(path.absolute()), "w", "mp4", {"movflags": "+faststart"}) as file:
        track: Any = file.add_stream(name, stream.rate)
        _configure(track.codec_context, stream)
        for index, pixels in enumerate(frames):
            file.mux(track.encode(_video_frame(pixels, index, track.codec_context.pix_fmt)))
        file.mux(track.encode())


def _configure(codec: Any, stream: Stream) -> None:
    codec.width, codec.height = stream.width, stream.height
    codec.pix_fmt = "nv12" if codec.name == "h264_qsv" else "yuv420p"
    codec.framerate, codec.time_base = stream.rate, 1 / stream.rate
    codec.gop_size, codec.thread_count = stream.key_frames, min(thread_count(), 16)
    # Untagged video is left to each player's guess, which shifts its colours.
    codec.colorspace, codec.color_primaries, codec.color_trc = _BT709, _BT709, _SRGB_TRANSFER
    codec.color_range = ColorRange.MPEG
    if codec.name == _VP9_ENCODER:
        codec.options = dict(_VP9_OPTIONS)
    else:
        codec.bit_rate = stream.h264_bit_rate


def _video_frame(pixels: np.ndarray, index: int, layout: str) -> av.VideoFrame:
    frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
        format=layout, dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
    )
    frame.pts = index
    return frame


def _ffmpeg_with_openh264() -> str | None:
    """Some systems list the encoder but have only a stub of it, so it is tried."""
    if (program := shutil.which("ffmpeg")) is None:
        return None
    trial = [
        program,
        "-f",
        "lavfi",
        "-i",
        "color=size=64x64",
        "-frames:v",
        "1",
        "-c:v",
        "libopenh264",
        "-f",
        "null",
        "-",
    ]
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=True)
        return program
    return None


def _with_ffmpeg(program: str, stream: Stream, path: Path, frames: Iterable[np.ndarray]) -> None:
    tags = "setparams=colorspace=bt709:color_primaries=bt709:color_trc=iec61966-2-1:range=tv"
    options = (
        f"-y -v error -f rawvideo -pix_fmt yuv420p -s {stream.width}x{stream.height} -r {stream.rate} -i - -vf {tags} "
        f"-c:v libopenh264 -b:v {stream.h264_bit_rate} -g {stream.key_frames} -movflags +faststart -f mp4"
    )
    command = [program, *options.split(), f"file:{path.absolute()}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdin is not None
        with suppress(BrokenPipeError):  # its own message says why
            for pixels in frames:
                process.stdin.write(_video_frame(pixels, 0, "yuv420p").to_ndarray().tobytes())
        complaint = process.communicate()[1].decode(errors="replace").strip()
    if process.returncode:
        raise SplatError(f"{program} could not write the video: {complaint or f'exit status {process.returncode}'}")
