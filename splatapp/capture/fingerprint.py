"""Identifies a capture by its contents, wherever it is stored."""

import hashlib
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from splatapp.capture.images.masks import Mask
from splatapp.capture.reconstruction import Reconstruction

_SLICE_BYTES = 4096


def fingerprint(reconstruction: Reconstruction, photos: Mapping[str, Path], masks: Mapping[str, Mask]) -> str:
    """A digest of the poses, points, photos and masks. Runs store it, so what goes into it must never change.

    Only values as read are hashed, because derived floats can differ in the last bit between machines.
    """
    digest = hashlib.sha256()

    def add(data: bytes) -> None:
        digest.update(struct.pack("<Q", len(data)))
        digest.update(data)

    for image in reconstruction.images:
        if image.name in photos:
            lens = image.lens
            intrinsics = (lens.width, lens.height, lens.fx, lens.fy, lens.cx, lens.cy, *lens.coefficients)
            add(image.name.encode())
            add(lens.model.name.encode())
            add(np.array(image.as_read or [*image.quaternion, *image.translation, *intrinsics], "<f8").tobytes())
            add(file_sample(photos[image.name]))
            if image.name in masks:
                add(mask_sample(masks[image.name]))
    add(reconstruction.points.astype("<f8", copy=False).tobytes())
    add(reconstruction.colors.tobytes())
    return digest.hexdigest()


def file_sample(path: Path) -> bytes:
    """The file's size and its first, middle and last 4 KiB. The start alone may hold only metadata."""
    size = path.stat().st_size
    sample = struct.pack("<Q", size)
    with path.open("rb") as file:
        for start in (0, size // 2, max(0, size - _SLICE_BYTES)):
            file.seek(start)
            sample += file.read(_SLICE_BYTES)
    return sample


def mask_sample(mask: Mask) -> bytes:
    return b"mask" + file_sample(mask.path) + (mask_sample(mask.common) if mask.common else b"")
