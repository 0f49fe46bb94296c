"""Finds each photo's mask, if it has one, and reads it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from splatapp.capture.images.decode import opened, read_header, stored_pixels
from splatapp.capture.images.listing import child_named, list_photos, some_of, spelling
from splatapp.capture.images.orientation import Size, is_rescale, turned, turned_size
from splatapp.core.errors import InputError


@dataclass(frozen=True)
class Mask:
    path: Path
    empty: bool = False  # whether black means that nothing is there, rather than that the pixel does not count
    inverted: bool = False  # instant-ngp paints what is to be left out
    orientation: int = 1


def mask_folder(photo_folder: Path) -> Path | None:
    """masks/ beside images/, or inside a folder of plain photos. For images_4, masks_4 comes first."""
    if photo_folder.name in ("", ".."):  # given as . or ..
        photo_folder = photo_folder.resolve()
    _, underscore, factor = photo_folder.name.partition("_")
    names = [f"masks_{factor}"] * bool(underscore) + ["masks", "mask"]
    beside = [photo_folder.parent] * (photo_folder.name.lower().startswith("images") or photo_folder.name == "input")
    found = (child_named(parent, name) for parent in (photo_folder, *beside) for name in names)
    return next((folder for folder in found if folder), None)


def find_masks(folder: Path | None, names: Iterable[str]) -> dict[str, Path]:
    """The mask of a/b.jpg is a/b.jpg.png, as COLMAP has it, or else a/b.png; in any photo format."""
    if folder is None:
        return {}
    # PNG comes last, and so wins over a lossy twin.
    files = sorted(list_photos(folder), key=lambda file: file.lower().endswith(".png"))
    by_stem = {spelling(_stem(file)): folder / file for file in files}
    found = {name: by_stem.get(spelling(name)) or by_stem.get(spelling(_stem(name))) for name in names}
    return {name: path for name, path in found.items() if path}


def unmatched_masks(photo_folder: Path, names: Iterable[str]) -> list[str]:
    """The warning for when no photo found a mask, if there are some that were meant for them."""
    folder = mask_folder(photo_folder)
    if not (files := list_photos(folder) if folder else []):
        return []
    name = min(names)
    return [
        f"{folder}: none of its {len(files)} masks ({some_of(files)}) is named after a photo, so none is used. "
        f"The mask of {name} should be {name}.png or {_stem(name)}.png."
    ]


def mask_orientation(path: Path, photo_size: Size, photo_orientation: int) -> int:
    """How to turn a mask onto its photo, which has `photo_size` once turned. Tools paint either way up."""
    header = read_header(path)
    for orientation in (header.orientation if photo_orientation > 1 else 1, photo_orientation, header.orientation):
        size = turned_size(header.size, orientation)
        if is_rescale(photo_size, size) or is_rescale(size, photo_size):
            return orientation
    raise InputError(
        f"{path}: the mask is {header.size[0]}x{header.size[1]}, another shape than its photo's "
        f"{photo_size[0]}x{photo_size[1]}.\nMake the mask again from that photo, at any scale."
    )


def read_mask(mask: Mask) -> Image.Image:
    """In mode L, and 255 where the photo is kept."""
    with opened(mask.path) as image:
        if image.mode.startswith("I"):  # labels such as 0 and 1 would round to nothing in 8 bits
            levels = np.asarray(image)
        else:
            pixels = np.asarray(stored_pixels(image))  # [H, W, 3 or 4]
            is_cutout = pixels.shape[2] == 4 and pixels[..., 3].min() < 255
            red, green, blue = (pixels[..., channel] for channel in range(3))
            levels = pixels[..., 3] if is_cutout else np.maximum(np.maximum(red, green), blue)
    peak = int(levels.max())
    if levels.dtype != np.uint8 or 0 < peak < 255:
        levels = np.rint(levels * np.float32(255 / max(peak, 1))).astype(np.uint8)
    return turned(Image.fromarray(255 - levels if mask.inverted else levels), mask.orientation)


def _stem(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(""))
