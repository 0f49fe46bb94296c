"""Footage is the input of SfM: photos or videos that have no poses yet."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from splatapp.capture.fingerprint import file_sample, mask_sample
from splatapp.capture.images.masks import Mask
from splatapp.capture.reconstruction import Skipped

FEWEST_PHOTOS = 3
MOST_PHOTOS = 100_000
HOW_TO_STITCH = "Export it as equirectangular (2:1) with the camera's own app, such as Insta360 Studio or GoPro Player."


@dataclass(frozen=True)
class Footage:
    path: Path  # the video, or the folder that the names are relative to
    names: tuple[str, ...] = ()  # the photos; empty for a video
    masks: Mapping[str, Mask] = field(default_factory=dict)
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    videos: tuple[str, ...] = ()  # if there are several
    common_mask: Mask | None = None  # of a video's frames

    @property
    def video_paths(self) -> dict[str, Path]:
        """By the folder that each one's frames go in."""
        return {name: self.path / name for name in self.videos} or {"": self.path}

    @property
    def is_video(self) -> bool:
        return not self.names

    @property
    def kind(self) -> str:
        """The value of `format` in `splat inspect --json`."""
        return "video" if self.is_video else "photos"

    def digest(self) -> str:
        """A digest of the files' names and contents, which stays the same when the footage is moved."""
        digest = hashlib.sha256()
        for name, path in self.video_paths.items() if self.is_video else ():
            digest.update(
                name.encode() + file_sample(path) + (mask_sample(self.common_mask) if self.common_mask else b"")
            )
        for name in self.names:
            digest.update(name.encode() + b"\0" + file_sample(self.path / name))
            if name in self.masks:
                digest.update(mask_sample(self.masks[name]))
        return digest.hexdigest()
