"""Looks footage over before any long work: what its videos hold, and which kind of lens took each picture."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from splatapp.capture.faces import Circle
from splatapp.capture.images.decode import Header, read_header
from splatapp.capture.images.listing import some_of
from splatapp.capture.images.optics import SAMPLES, find_circle, is_dual_fisheye, read_thumbnail, wraps_round
from splatapp.capture.images.orientation import Size, is_two_to_one, oriented_size
from splatapp.capture.sfm.footage import FEWEST_PHOTOS, HOW_TO_STITCH, Footage
from splatapp.capture.video.frames import VideoInfo, frames_to_take, probe_video, video_thumbnails
from splatapp.config.options import Config
from splatapp.core.camera import spread_over
from splatapp.core.errors import InputError


@dataclass(frozen=True)
class Optics:
    kind: Literal["ordinary", "fisheye", "360"] = "ordinary"
    circle: Circle | None = None


@dataclass
class Survey:
    """By the names of photos, or of videos."""

    headers: dict[str, Header] = field(default_factory=dict)  # without the photos that cannot be used
    videos: dict[str, VideoInfo] = field(default_factory=dict)
    frames: dict[str, int] = field(default_factory=dict)  # how many to take
    optics: dict[str, Optics] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.headers) or sum(self.frames.values())

    @property
    def is_plain(self) -> bool:
        """Whether the first release prepared such footage rightly."""
        plain = [x.profile != "other" for x in self.headers.values()] + [x.is_plain for x in self.videos.values()]
        return all(plain) and set(self.optics.values()) == {Optics()}


def survey_footage(footage: Footage, config: Config) -> Survey:
    lens = config.lens if config.capture_rules > 1 else "ordinary"
    survey = _survey_videos(footage, lens, config.frames) if footage.is_video else _survey_photos(footage, lens, config)
    sizes = {oriented_size(x.size, x.orientation) for x in survey.headers.values()}
    sizes |= {video.size for video in survey.videos.values()}
    if lens == "360" and (odd := [f"{size[0]}x{size[1]}" for size in sorted(sizes) if not is_two_to_one(size)]):
        survey.warnings.append(
            f"{footage.path}: pictures of {some_of(odd)} are not 2:1, yet are taken as whole spheres."
        )
    return survey


def _survey_videos(footage: Footage, lens: str, frames: int | None) -> Survey:
    survey = Survey(videos={name: probe_video(path) for name, path in footage.video_paths.items()})
    survey.frames = dict(zip(survey.videos, frames_to_take(list(survey.videos.values()), frames), strict=True))
    for name, path in footage.video_paths.items():
        video = survey.videos[name]
        kind = "360" if video.is_sphere and lens == "auto" else lens
        survey.optics[name] = _optics(path, kind, video.size, partial(video_thumbnails, path))
        if video.other_tracks:
            survey.warnings.append(
                f"{path}: it has {video.other_tracks + 1} video tracks, and only the main one is used."
            )
    return survey


def _survey_photos(footage: Footage, lens: str, config: Config) -> Survey:
    survey, groups, parts = Survey(), defaultdict(list), []
    for name in footage.names:
        header = read_header(footage.path / name)
        if header.panorama == "part" and lens == "auto":
            parts.append(name)
            continue
        survey.headers[name] = header = replace(header, orientation=1) if config.exif_rotation == "ignore" else header
        kind = "360" if header.panorama and lens == "auto" else lens
        groups[kind, oriented_size(header.size, header.orientation)].append(name)
    if parts:
        text = f"{footage.path}: {len(parts)} photos ({some_of(parts)}) are panoramas of only part of the sphere"
        if len(survey.headers) < FEWEST_PHOTOS:
            raise InputError(
                f"{text}.\nExport whole ones, twice as wide as high. If they are flat, add --set lens=ordinary."
            )
        survey.warnings.append(f"{text}, and are left out.")
    for (kind, size), names in groups.items():
        turns = {footage.path / name: survey.headers[name] for name in spread_over(names, SAMPLES)}
        # What is transparent is often black, and one or two photos cannot tell a dark surround from a dark scene.
        is_telling = is_two_to_one(size) or (len(names) >= FEWEST_PHOTOS and not survey.headers[names[0]].has_alpha)
        greys = (
            [read_thumbnail(x, turns[x].orientation) for x in turns]
            if is_telling and kind in ("auto", "fisheye")
            else []
        )
        survey.optics |= dict.fromkeys(names, _optics(footage.path / names[0], kind, size, greys.copy))
    return survey


def _optics(where: Path, kind: str, size: Size, thumbnails: Callable[[], Sequence[np.ndarray]]) -> Optics:
    if kind in ("360", "ordinary"):
        return Optics("360" if kind == "360" else "ordinary")
    greys = [grey for grey in thumbnails() if min(grey.shape) > 48]
    if greys and size[0] > 1.7 * size[1] and is_dual_fisheye(greys):
        raise InputError(f"{where}: this shows two fisheye circles side by side.\n{HOW_TO_STITCH}")
    if kind == "auto" and is_two_to_one(size) and 2 * sum(map(wraps_round, greys)) > len(greys):
        return Optics("360")
    circle = find_circle(greys) if greys else None
    return Optics("fisheye", circle) if circle or kind == "fisheye" else Optics()
