"""Identifies a capture by its contents, wherever it is stored."""

import hashlib
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from splatapp.capture.images.masks import Mask
from splatapp.capture.model import Model

_SLICE_BYTES = 4096


def fingerprint(model: Model, photos: Mapping[str, Path], masks: Mapping[str, Mask]) -> str:
    """Only values as read are hashed: derived floats can differ in the last bit between machines."""
    digest = hashlib.sha256()

    def add(data: bytes) -> None:
        digest.update(struct.pack("<Q", len(data)))
        digest.update(data)

    for shot in model.shots:
        if shot.name in photos:
            lens = shot.lens
            intrinsics = (lens.width, lens.height, lens.fx, lens.fy, lens.cx, lens.cy, *lens.coefficients)
            add(shot.name.encode())
            add(lens.model.name.encode())
            add(np.array(shot.as_read or [*shot.quaternion, *shot.translation, *intrinsics], "<f8").tobytes())
            add(file_sample(photos[shot.name]))
            if shot.name in masks:
                add(b"mask" + file_sample(masks[shot.name].path))
    add(model.points.astype("<f8", copy=False).tobytes())
    add(model.colors.tobytes())
    return digest.hexdigest()


def file_sample(path: Path) -> bytes:
    """The file's size, start, middle and end. The start alone can be nothing but metadata."""
    size = path.stat().st_size
    sample = struct.pack("<Q", size)
    with path.open("rb") as file:
        for start in (0, size // 2, max(0, size - _SLICE_BYTES)):
            file.seek(start)
            sample += file.read(_SLICE_BYTES)
    return sample
