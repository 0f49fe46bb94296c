"""Cuts a video into windows of equal length, and takes the sharpest frame of each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import Image

from splatapp.capture.images.color import differs_from_srgb
from splatapp.capture.images.decode import MOST_PIXELS
from splatapp.capture.images.optics import SAMPLES, grey_thumbnail
from splatapp.capture.images.orientation import Size
from splatapp.capture.sfm.footage import FEWEST_PHOTOS, HOW_TO_STITCH
from splatapp.capture.video.pictures import MIRRORED, orientation_of, picture, side_numbers, signal_of
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress

# Playlists, which FFmpeg would follow to other files and addresses, are left out.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,mxf"
_FRAMES_PER_SECOND, _DEFAULT_FRAMES = 3, (60, 300)
_SCORED_SIDE = 960
_EQUIRECTANGULAR, _FLAT = 0, 4  # FFmpeg's numbers for these projections
# Cameras write tags that are not UTF-8. PyAV 18 refuses them without this option, which PyAV 19 dropped.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


@dataclass(frozen=True)
class VideoInfo:
    frames: int
    seconds: float
    size: Size  # upright, in square pixels
    is_sphere: bool = False  # by its tags
    is_plain: bool = True  # whether it is neither HDR, nor of a wide gamut, nor mirrored
    other_tracks: int = 0


def frames_to_take(videos: Sequence[VideoInfo], wanted: int | None) -> list[int]:
    """`wanted` in all, or else a default by their length. Each gives a share by its own, but no more than it has."""
    (fewest, most), seconds = _DEFAULT_FRAMES, sum(video.seconds for video in videos)
    total = wanted or min(max(round(_FRAMES_PER_SECOND * seconds), fewest), most)
    return [min(video.frames, max(FEWEST_PHOTOS, round(total * video.seconds / seconds))) for video in videos]


def probe_video(path: Path) -> VideoInfo:
    """Check and measure a video. Packets are counted, since headers often lack a count; only one frame is decoded."""
    with _opened(path) as (container, stream):
        others = _other_tracks(path, container, stream)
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
        projection, stereo = (side_numbers(frame, kind, 1) or (None,) for kind in (Type.SPHERICAL, Type.STEREO3D))
        if projection[0] not in (None, _EQUIRECTANGULAR, _FLAT) or (stereo[0] and projection[0] is not None):
            raise InputError(f"{path}: this is a stereo, half-sphere or cube-map video.\n{HOW_TO_STITCH}")
        is_plain = not differs_from_srgb(*signal_of(stream)) and orientation_of(frame) not in MIRRORED
        return VideoInfo(
            frames, seconds, picture(frame, stream).size, projection[0] == _EQUIRECTANGULAR, is_plain, others
        )


def _other_tracks(path: Path, container: InputContainer, main: av.VideoStream) -> int:
    """Not counting cover pictures. One of the main track's size is a second lens."""
    tracks = [
        x for x in container.streams.video if x.index != main.index and not x.disposition & Disposition.attached_pic
    ]
    if any(x.codec_context and (x.width, x.height) == (main.width, main.height) for x in tracks):
        raise InputError(
            f"{path}: it has a video track for each of two lenses, as a 360 camera writes.\n{HOW_TO_STITCH}"
        )
    return len(tracks)


def video_thumbnails(path: Path) -> list[np.ndarray]:  # [h, w] each
    """Of a few keyframes from all along it."""
    greys = []
    with _opened(path) as (container, stream), suppress(av.FFmpegError):  # Some files cannot be sought in.
        for number in range(1, SAMPLES + 1):
            greys += [grey_thumbnail(picture(frame, stream)) for frame in islice(container.decode(stream), 1)]
            container.seek((container.start_time or 0) + (container.duration or 0) * number // SAMPLES)
    return greys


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
            yield number, picture(frame, stream)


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
