"""Cuts a video into windows of equal length, and takes the sharpest frame of each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from splatapp.capture.images.decode import MOST_PIXELS
from splatapp.capture.images.orientation import Size
from splatapp.capture.sfm.footage import FEWEST_PHOTOS
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress

# Playlists, which FFmpeg would follow to other files and addresses, are left out.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf"
_FRAMES_PER_SECOND, _DEFAULT_FRAMES = 3, (60, 300)
_SCORED_SIDE = 960
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them
# Cameras write tags that are not UTF-8. PyAV 18 refuses them without this option, which PyAV 19 dropped.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


@dataclass(frozen=True)
class VideoInfo:
    frames: int
    seconds: float
    size: Size  # upright, in square pixels
    is_hdr: bool

    def frames_to_take(self, wanted: int | None) -> int:
        """`wanted`, or else a default by the video's length, but no more frames than the video has."""
        fewest, most = _DEFAULT_FRAMES
        return min(self.frames, wanted or min(max(round(_FRAMES_PER_SECOND * self.seconds), fewest), most))


def probe_video(path: Path) -> VideoInfo:
    """Check and measure a video. Packets are counted, since headers often lack a count; only one frame is decoded."""
    with _opened(path) as (container, stream):
        frames, first, last, broken = 0, np.inf, -np.inf, False
        for packet in container.demux(stream):
            if packet.size and not packet.is_discard:
                frames, broken = frames + 1, packet.is_corrupt
                if packet.pts is not None:
                    first, last = min(first, packet.pts), max(last, packet.pts + (packet.duration or 0))
        tick, rate = float(stream.time_base or 0), float(stream.average_rate or 30)
        seconds = (last - first) * tick if last > first else frames / rate
        stated = (stream.duration or 0) * tick
        if broken or seconds + 2 / rate < 0.9 * stated:
            raise _damaged(path, f"the video is cut short: it ends after {seconds:.1f} of its {stated:.1f} seconds")
    if frames < FEWEST_PHOTOS:
        raise InputError(
            f"{path}: the video has {frames} frames, and at least {FEWEST_PHOTOS} are needed.\n"
            "Film for half a minute or more while you walk around the subject."
        )
    with _opened(path) as (container, stream):
        frame = next(container.decode(stream), None)
        if frame is None:
            raise _damaged(path, "none of the video's frames can be decoded")
        is_hdr = stream.codec_context.color_trc in _HDR_TRANSFERS
        return VideoInfo(frames, seconds, _upright(frame, stream).size, is_hdr)


def sharpest_frames(path: Path, video: VideoInfo, count: int, progress: Progress) -> Iterator[tuple[int, Image.Image]]:
    """Yield `count` upright frames with their numbers. Of equally sharp frames, the earliest is taken."""
    reformatter = VideoReformatter()

    def sharpness(numbered: tuple[int, av.VideoFrame]) -> float:
        """The energy of the Laplacian, at a size where sensor noise has averaged out."""
        number, frame = numbered
        progress("Taking frames", min(number + 1, video.frames), video.frames)
        scale = min(1.0, _SCORED_SIDE / max(frame.width, frame.height))
        width, height = (max(3, round(side * scale)) for side in (frame.width, frame.height))
        x = reformatter.reformat(frame, width, height, "gray", interpolation="AREA").to_ndarray().astype(np.int32)
        return float(np.square(4 * x[1:-1, 1:-1] - x[:-2, 1:-1] - x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]).mean())

    with _opened(path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        frames = enumerate(container.decode(stream))
        for _, window in groupby(frames, lambda numbered: min(numbered[0] * count // video.frames, count - 1)):
            number, frame = max(window, key=sharpness)
            yield number, _upright(frame, stream)


def _upright(frame: av.VideoFrame, stream: av.VideoStream) -> Image.Image:
    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    pixel_shape = float(stream.sample_aspect_ratio or 1)
    if pixel_shape != 1 and 0.25 <= pixel_shape <= 4:
        image = image.resize((round(image.width * pixel_shape), image.height), Image.Resampling.LANCZOS)
    return image.rotate(90 * round(frame.rotation / 90), expand=True)  # both count anticlockwise


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    options = {"format_whitelist": _CONTAINERS, "max_pixels": str(MOST_PIXELS)}
    try:
        with av.open(f"file:{path}", options=options, **_ANY_TAGS) as container:
            assert isinstance(container, InputContainer)
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise _damaged(path, "the file holds no video that can be decoded")
            yield container, stream
    except av.FFmpegError as error:
        raise _damaged(path, f"not a video, or one that is damaged or cut short ({error.strerror})") from None


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: {cause}.\nCopy it again, or export it as MP4.")
