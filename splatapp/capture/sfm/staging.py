"""Fills a prepared capture's images/ and masks/, and makes the small working copies that COLMAP reads.

The working copies are upright, numbered JPEGs. So COLMAP needs no HEIC decoder, cannot disagree with us about EXIF, and
never meets a name with a space, which its lists of pairs cannot hold.
"""

import math
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from splatapp.capture.faces import Circle
from splatapp.capture.images.decode import exif_of, opened, stored_pixels
from splatapp.capture.images.listing import natural_order, spelling
from splatapp.capture.images.masks import fitted_mask, read_mask
from splatapp.capture.images.orientation import Size, apply_orientation, oriented_size
from splatapp.capture.sfm.exif import camera_from_exif
from splatapp.capture.sfm.footage import Footage
from splatapp.capture.sfm.lenses import FISHEYE, ORDINARY, SPHERE, fisheye_focal
from splatapp.capture.sfm.survey import Optics, Survey
from splatapp.capture.video.frames import sharpest_frames
from splatapp.core.progress import Progress

_WORKING_SIDE = 1600
_JPEG: dict[str, Any] = {"format": "JPEG", "quality": 96, "subsampling": 0}
_PNG: dict[str, Any] = {"format": "PNG", "icc_profile": None}
_WITHIN_RIM = 0.95


@dataclass(frozen=True)
class StagedPhoto:
    name: str  # under images/
    size: Size
    copy: str  # under the working folder's photos/
    copy_size: Size
    camera: str  # photos that have the same one share their intrinsics
    focal: float | None  # in the copy's pixels, where EXIF or the kind of lens gives it
    model: str = ORDINARY
    centre: tuple[float, float] | None = None  # of a fisheye's circle, likewise


class Stager:
    def __init__(self, footage: Footage, survey: Survey, tripod: float, out: Path, work: Path) -> None:
        self._footage, self._survey, self._tripod, self._out, self._work = footage, survey, tripod, out, work

    def stage_videos(self, progress: Progress) -> list[StagedPhoto]:
        staged: list[StagedPhoto] = []
        mask = self._footage.common_mask
        for folder, path in self._footage.video_paths.items():
            video, optics = self._survey.videos[folder], self._survey.optics[folder]
            usable = read_mask(fitted_mask(mask, video.size, 1)) if mask else None
            for number, image in sharpest_frames(path, video, self._survey.frames[folder], progress):
                name = f"{folder}/{number:06}.jpg".lstrip("/")
                image.save(_with_parent(self._out / "images" / name), **_JPEG)
                staged.append(self._copied(len(staged), name, image, image.size, usable, optics, folder, None))
        return staged

    def stage_photos(self, threads: int, progress: Progress) -> list[StagedPhoto]:
        """In the natural order of their names. All are decoded, so damage shows before SfM starts."""
        names, staged = sorted(self._survey.headers, key=natural_order), []
        converted = _converted_names(names)
        with ThreadPoolExecutor(threads) as pool:
            for photo in pool.map(self._stage_photo, range(len(names)), names, map(converted.get, names)):
                staged.append(photo)
                progress("Reading photos", len(staged), len(names))
        return staged

    def _stage_photo(self, number: int, name: str, converted: str) -> StagedPhoto:
        source, header, optics = self._footage.path / name, self._survey.headers[name], self._survey.optics[name]
        size, mask = oriented_size(header.size, header.orientation), self._footage.masks.get(name)
        with opened(source) as image:
            camera, focal = camera_from_exif(exif_of(image), size)
            copy_file = header.orientation == 1 and image.format != "HEIF"
            if copy_file:
                image.draft(None, _copy_size(size, optics))
            pixels = apply_orientation(stored_pixels(image), header.orientation)
        if copy_file:
            shutil.copyfile(source, _with_parent(self._out / "images" / name))
        else:
            lossy = (name := converted).lower().endswith((".jpg", ".jpeg")) and pixels.mode == "RGB"
            pixels.save(_with_parent(self._out / "images" / name), **(_JPEG if lossy else _PNG))
        usable = read_mask(fitted_mask(mask, size, header.orientation)) if mask else None
        return self._copied(number, name, pixels, size, usable, optics, camera, focal)

    def _copied(
        self,
        number: int,
        name: str,
        image: Image.Image,
        size: Size,
        mask: Image.Image | None,
        optics: Optics,
        camera: str,
        focal: float | None,  # in longer sides
    ) -> StagedPhoto:
        """Writes the photo's mask and its working copy."""
        copy, copy_size, circle = f"{number:06}.jpg", _copy_size(size, optics), optics.circle
        if optics.kind == "360" and self._tripod:
            mask = mask.copy() if mask else Image.new("L", copy_size, 255)
            mask.paste(0, (0, round(mask.height * (1 - self._tripod / 180)), *mask.size))
        if mask:
            mask.save(_with_parent(self._out / "masks" / f"{name}.png"))
        _write_copy(image, mask, circle, copy_size, self._work, copy)
        photo = StagedPhoto(
            name, size, copy, copy_size, f"{size} {optics.kind} {camera}", focal and focal * max(copy_size)
        )
        if optics.kind != "fisheye":
            return replace(photo, model=SPHERE, focal=copy_size[0] / math.tau) if optics.kind == "360" else photo
        if circle is None:
            return replace(photo, model=FISHEYE, focal=fisheye_focal(copy_size, None))
        x, y, radius = (copy_size[0] * each for each in circle)
        return replace(photo, model=FISHEYE, focal=fisheye_focal(copy_size, radius), centre=(x, y))


def _copy_size(size: Size, optics: Optics) -> Size:
    scale = min(1.0, _WORKING_SIDE * (2 if optics.kind == "360" else 1) / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _write_copy(
    image: Image.Image, mask: Image.Image | None, circle: Circle | None, size: Size, work: Path, name: str
) -> None:
    """Write the working copy, and a mask that keeps features out of transparent and masked parts, and off the rim."""
    image = image.resize(size, Image.Resampling.LANCZOS)
    usable = [mask.resize(size, Image.Resampling.BOX)] if mask else []
    if image.mode == "RGBA":
        usable.append(alpha := image.getchannel("A"))
        image = Image.composite(image, Image.new("RGB", size), alpha).convert("RGB")
    if circle:
        down, across = np.ogrid[: size[1], : size[0]]
        inner = circle._replace(radius=_WITHIN_RIM * circle.radius)
        usable.append(Image.fromarray(inner.holds(across / size[0], down / size[0]) * np.uint8(255)))
    image.save(_with_parent(work / "photos" / name), **_JPEG)
    if usable:
        binary = reduce(ImageChops.darker, usable).point(lambda level: 255 * (level > 127))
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
