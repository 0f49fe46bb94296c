"""Footage is the input of SfM: photos or a video that have no poses yet."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from splatapp.capture.fingerprint import file_sample
from splatapp.capture.reconstruction import Skipped

FEWEST_PHOTOS = 3
MOST_PHOTOS = 100_000


@dataclass(frozen=True)
class Footage:
    path: Path  # the video, or the folder that the names are relative to
    names: tuple[str, ...] = ()  # the photos; empty for a video
    masks: Mapping[str, Path] = field(default_factory=dict)
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def is_video(self) -> bool:
        return not self.names

    @property
    def kind(self) -> str:
        """The value of `format` in `splat inspect --json`."""
        return "video" if self.is_video else "photos"

    def digest(self) -> str:
        """A digest of the files' names and contents, which stays the same when the footage is moved."""
        digest = hashlib.sha256(file_sample(self.path) if self.is_video else b"")
        for name in self.names:
            digest.update(name.encode() + b"\0" + file_sample(self.path / name))
            if name in self.masks:
                digest.update(b"mask" + file_sample(self.masks[name]))
        return digest.hexdigest()
