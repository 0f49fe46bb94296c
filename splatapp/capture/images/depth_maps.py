"""Finds each photo's depth map, if it has one, and samples it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from splatapp.capture.images.decode import opened
from splatapp.capture.images.masks import companion_folder, find_masks
from splatapp.capture.images.orientation import Size, apply_orientation, is_rescale
from splatapp.core.errors import InputError

MILLIMETRE = 1e-3  # what phones and nerfstudio store, beside poses in metres
_LEAST_CONFIDENCE = 0.75  # of the map's highest, which leaves only the best of ARKit's three levels


@dataclass(frozen=True)
class DepthFile:
    path: Path
    confidence: Path | None = None
    unit: float | None = None  # of its values, in the poses' units, if the capture says


def find_depth_files(photo_folder: Path, names: Iterable[str]) -> dict[str, DepthFile]:
    """By the photo's name, from folders `depth` and `confidence` that are placed and named as masks are."""
    return depth_files_in(*(companion_folder(photo_folder, kind) for kind in ("depth", "confidence")), names=names)


def depth_files_in(depth: Path | None, confidence: Path | None, *, names: Iterable[str]) -> dict[str, DepthFile]:
    names = list(names)
    depths = find_masks(depth, names)
    confidences = find_masks(confidence, names) if depths else {}
    return {name: DepthFile(path, confidences.get(name)) for name, path in depths.items()}


def sample_depths(file: DepthFile, places: np.ndarray, size: Size, orientation: int) -> np.ndarray:  # [n, 2] -> [n]
    """Camera z at `places`, from 0 to 1 across and down a photo of `size`; NaN where it is unknown or doubtful."""
    values = _read(file.path)
    if values.dtype == np.uint8:
        raise InputError(f"{file.path}: a depth map of 8 bits is only a picture of depth. Export it with 16.")
    unit = file.unit or (1.0 if values.dtype.kind == "f" else MILLIMETRE)
    depths = unit * _at(values, file.path, places, size, orientation).astype(float)
    known = np.isfinite(depths) & (depths > 0)
    if file.confidence:
        levels = _read(file.confidence)
        known &= _at(levels, file.confidence, places, size, orientation) >= _LEAST_CONFIDENCE * max(levels.max(), 1)
    return np.where(known, depths, np.nan)


def _read(path: Path) -> np.ndarray:  # [h, w]
    if path.suffix.lower() == ".npy":
        try:
            values = np.squeeze(np.load(path, mmap_mode="r"))
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path}: this is not a whole NumPy array ({error}). Export it again.") from None
    else:
        with opened(path, any_range=True) as image:
            values = np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("L"))
    if values.ndim != 2 or values.dtype.kind not in "uif" or not values.size:
        raise InputError(f"{path}: this should have one number for each pixel, but has the shape {list(values.shape)}.")
    return values


def _at(values: np.ndarray, path: Path, places: np.ndarray, size: Size, orientation: int) -> np.ndarray:  # [n]
    """The nearest pixel's, since a mean of two depths is on neither surface. A map is turned as its photo is."""
    image = Image.fromarray(values.astype(np.float32))
    for turned in (apply_orientation(image, orientation), image):
        if is_rescale(size, turned.size) or is_rescale(turned.size, size):
            across, down = (places.clip(0, 1 - 1e-9) * turned.size).astype(int).T
            return np.asarray(turned)[down, across]
    raise InputError(
        f"{path}: this is {image.width}x{image.height}, another shape than its photo's {size[0]}x{size[1]}."
    )
