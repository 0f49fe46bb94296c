"""Finds each photo's mask, if it has one, and reads it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageChops

from splatapp.capture.images.decode import opened, read_header, stored_pixels
from splatapp.capture.images.listing import child_named, is_folder, list_photos, some_of, spelling
from splatapp.capture.images.orientation import Size, apply_orientation, is_rescale, oriented_size
from splatapp.core.errors import InputError


@dataclass(frozen=True)
class Mask:
    """A mask's file, and how to read it."""

    path: Path
    empty: bool = False  # true if black means empty space, and false if it means pixels to ignore
    inverted: bool = False  # true if white marks what is left out, as in instant-ngp
    orientation: int = 1  # the EXIF orientation that fits the mask to its photo
    common: "Mask | None" = None  # one that all photos share, and that masks this photo too


def mask_folder(photo_folder: Path) -> Path | None:
    return companion_folder(photo_folder, "mask")


def companion_folder(photo_folder: Path, kind: str) -> Path | None:
    """A folder such as masks/, inside the folder of photos or next to images/. For images_4, masks_4 is preferred."""
    if photo_folder.name in ("", ".."):  # given as . or ..
        photo_folder = photo_folder.resolve()
    _, underscore, factor = photo_folder.name.partition("_")
    names = [f"{kind}s_{factor}"] * bool(underscore) + [f"{kind}s", kind]
    outer = [photo_folder.parent] * (photo_folder.name.lower().startswith("images") or photo_folder.name == "input")
    found = (child_named(parent, name) for parent in (photo_folder, *outer) for name in names)
    return next((folder for folder in found if folder), None)


def find_masks(folder: Path | None, names: Iterable[str]) -> dict[str, Path]:
    """Each photo's mask, by name. That of a/b.jpg is a/b.jpg.png, as in COLMAP, or else a/b.png, in any format."""
    if folder is None:
        return {}
    # PNG is sorted last, so that it wins over a lossy copy of the same mask.
    files = sorted(list_photos(folder), key=lambda file: file.lower().endswith(".png"))
    by_stem = {spelling(_stem(file)): folder / file for file in files}
    found = {name: by_stem.get(spelling(name)) or by_stem.get(spelling(_stem(name))) for name in names}
    return {name: path for name, path in found.items() if path}


def masks_of(photo_folder: Path, names: Collection[str], rules: int) -> dict[str, Path]:
    """`find_masks` in the usual folder, and masks such as a.jpg.mask.png and a_mask.png, there or beside the photos."""
    found, photos = find_masks(usual := mask_folder(photo_folder), names), set(map(spelling, names))
    layers = [photo_folder / name for name in (".mask", "_mask") if is_folder(photo_folder / name)]  # RealityScan's
    for folder in filter(None, (usual, *layers, photo_folder) if rules > 1 and len(found) < len(names) else ()):
        files = {spelling(_stem(x)): folder / x for x in list_photos(folder) if spelling(x) not in photos}
        for name in set(names) - found.keys():
            stems = [*(base + end for base in (name, _stem(name)) for end in (".mask", "_mask", "-mask")), name]
            if path := next(filter(None, (files.get(spelling(stem)) for stem in stems)), None):
                found[name] = path
    return found


def with_common(masks: Mapping[str, Mask], names: Iterable[str], path: Path | None, empty: bool) -> dict[str, Mask]:
    if path is None:
        return dict(masks)
    if not path.is_file():
        raise InputError(
            f"{path}: no such file.\nSet common_mask to a picture that is black where photos are left out."
        )
    common = Mask(path, empty)
    return {name: replace(masks[name], common=common) if name in masks else common for name in names}


def fitted_mask(mask: Mask, photo_size: Size, photo_orientation: int) -> Mask:
    common = mask.common and fitted_mask(mask.common, photo_size, photo_orientation)
    return replace(mask, orientation=mask_orientation(mask.path, photo_size, photo_orientation), common=common)


def unmatched_masks(photo_folder: Path, names: Iterable[str]) -> list[str]:
    """A warning if the folder of masks holds files. Call it when none of them matched a photo."""
    folder = mask_folder(photo_folder)
    if not (files := list_photos(folder) if folder else []):
        return []
    name = min(names)
    return [
        f"{folder}: none of its {len(files)} masks ({some_of(files)}) is named after a photo, so none is used. "
        f"The mask of {name} should be {name}.png or {_stem(name)}.png."
    ]


def mask_orientation(path: Path, photo_size: Size, photo_orientation: int) -> int:
    """The EXIF orientation that fits a mask to its photo, whose size after its own rotation is `photo_size`.

    Some tools paint masks on the stored pixels, and others on the upright photo.
    """
    header = read_header(path)
    for orientation in (header.orientation if photo_orientation > 1 else 1, photo_orientation, header.orientation):
        size = oriented_size(header.size, orientation)
        if is_rescale(photo_size, size) or is_rescale(size, photo_size):
            return orientation
    raise InputError(
        f"{path}: the mask is {header.size[0]}x{header.size[1]}, another shape than its photo's "
        f"{photo_size[0]}x{photo_size[1]}.\nMake the mask again from that photo, at any scale."
    )


def read_mask(mask: Mask) -> Image.Image:
    """The mask as a greyscale image that is 255 where the photo is used."""
    with opened(mask.path) as image:
        if image.mode.startswith("I"):  # labels such as 0 and 1 would round to nothing in 8 bits
            levels = np.asarray(image)
        else:
            pixels = np.asarray(stored_pixels(image, use_profile=False))  # [H, W, 3 or 4]
            is_cutout = pixels.shape[2] == 4 and pixels[..., 3].min() < 255
            red, green, blue = (pixels[..., channel] for channel in range(3))
            levels = pixels[..., 3] if is_cutout else np.maximum(np.maximum(red, green), blue)
    peak = int(levels.max())
    if levels.dtype != np.uint8 or 0 < peak < 255:
        levels = np.rint(levels * np.float32(255 / max(peak, 1))).astype(np.uint8)
    own = apply_orientation(Image.fromarray(255 - levels if mask.inverted else levels), mask.orientation)
    return ImageChops.darker(own, read_mask(mask.common).resize(own.size, Image.Resampling.BOX)) if mask.common else own


def _stem(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(""))
