"""Fills a prepared capture's images/ and masks/, and makes the small working copies that COLMAP reads.

The working copies are upright, numbered JPEGs. So COLMAP needs no HEIC decoder, cannot disagree with us about EXIF, and
never meets a name with a space, which its lists of pairs cannot hold.
"""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image, ImageChops, ImageFilter

from splatapp.capture.images.decode import exif_of, header_of, opened, stored_pixels
from splatapp.capture.images.listing import natural_order, spelling
from splatapp.capture.images.masks import Mask, mask_orientation, read_mask
from splatapp.capture.images.orientation import Size, apply_orientation, oriented_size
from splatapp.capture.sfm.exif import camera_from_exif
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.video.frames import VideoInfo, sharpest_frames
from splatapp.core.progress import Progress

_WORKING_SIDE = 1600
_JPEG: dict[str, Any] = {"format": "JPEG", "quality": 96, "subsampling": 0}


@dataclass(frozen=True)
class StagedPhoto:
    name: str  # under images/
    size: Size
    copy: str  # under the working folder's photos/
    copy_size: Size
    camera: str  # photos that have the same one share their intrinsics
    focal: float | None  # in the copy's pixels, where EXIF gives it


def stage_video(
    path: Path, video: VideoInfo, count: int, out: Path, work: Path, progress: Progress
) -> list[StagedPhoto]:
    staged = []
    for number, image in sharpest_frames(path, video, count, progress):
        name = f"{number:06}.jpg"
        image.save(_with_parent(out / "images" / name), **_JPEG)
        copy_size = _copy_size(image.size)
        _write_copy(image, None, copy_size, work, name)
        staged.append(StagedPhoto(name, image.size, name, copy_size, str(image.size), None))
    return staged


def stage_photos(
    footage: Footage, upright: bool, out: Path, work: Path, threads: int, progress: Progress
) -> list[StagedPhoto]:
    """Stage the photos in the natural order of their names. All are decoded, so damage shows before SfM starts."""
    names = sorted(footage.names, key=natural_order)
    converted = _converted_names(names)

    def stage(number: int) -> StagedPhoto:
        name, source = names[number], footage.path / names[number]
        with opened(source) as image:
            header, exif = header_of(image), exif_of(image)
            orientation = header.orientation if upright else 1
            size = oriented_size(header.size, orientation)
            camera, focal = camera_from_exif(exif, size)
            copy_file = orientation == 1 and image.format != "HEIF"
            if copy_file:
                image.draft(None, _copy_size(size))
            pixels = apply_orientation(stored_pixels(image), orientation)
        if copy_file:
            shutil.copyfile(source, _with_parent(out / "images" / name))
        else:
            name = converted[name]
            lossy = name.lower().endswith((".jpg", ".jpeg")) and pixels.mode == "RGB"
            pixels.save(_with_parent(out / "images" / name), **(_JPEG if lossy else {"format": "PNG"}))
        mask = None
        if path := footage.masks.get(names[number]):
            mask = read_mask(Mask(path, orientation=mask_orientation(path, size, orientation)))
            mask.save(_with_parent(out / "masks" / f"{name}.png"))
        copy, copy_size = f"{number:06}.jpg", _copy_size(size)
        _write_copy(pixels, mask, copy_size, work, copy)
        return StagedPhoto(name, size, copy, copy_size, f"{size} {camera}", focal and focal * max(copy_size))

    staged = []
    with ThreadPoolExecutor(threads) as pool:
        for photo in pool.map(stage, range(len(names))):
            staged.append(photo)
            progress("Reading photos", len(staged), len(names))
    return staged


def _copy_size(size: Size) -> Size:
    scale = min(1.0, _WORKING_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _write_copy(image: Image.Image, mask: Image.Image | None, size: Size, work: Path, name: str) -> None:
    """Write the working copy, and a mask that keeps features out of transparent and masked parts."""
    image = image.resize(size, Image.Resampling.LANCZOS)
    usable = mask.resize(size, Image.Resampling.BOX) if mask else None
    if image.mode == "RGBA":
        alpha = image.getchannel("A")
        usable = ImageChops.darker(usable, alpha) if usable else alpha
        image = Image.composite(image, Image.new("RGB", size), alpha).convert("RGB")
    image.save(_with_parent(work / "photos" / name), **_JPEG)
    if usable:
        binary = usable.point(lambda level: 255 * (level > 127))
        binary.filter(ImageFilter.MinFilter(3)).save(_with_parent(work / "masks" / f"{name}.png"))


def _converted_names(names: Sequence[str]) -> dict[str, str]:
    """A unique name for each photo, to use if it has to be converted to JPEG or PNG."""
    taken, converted = {spelling(name) for name in names}, {}
    for name in names:
        path = PurePosixPath(name)
        if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
            converted[name] = name
            continue
        suffix = ".jpg" if path.suffix.lower() in (".heic", ".heif") else ".png"
        stem = str(path.with_suffix(""))
        while spelling(stem + suffix) in taken:
            stem += path.suffix
        converted[name] = stem + suffix
        taken.add(spelling(stem + suffix))
    return converted


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
