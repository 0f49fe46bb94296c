"""Opens photo files with Pillow, and gives their pixels as stored. The caller decides on EXIF rotation."""

import math
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pi_heif
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from splatapp.capture.images.color import ADOBE, Conversion, profile_conversion, signal_conversion, srgb_of_linear
from splatapp.capture.images.orientation import Size, is_two_to_one, undo_orientation
from splatapp.core.errors import InputError

MOST_PIXELS = 250_000_000  # phone cameras reach 200 million
_JPEG_PIXELS_PER_BYTE = 512  # an upper bound, because each 8x8 block takes at least a bit
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM", "HEIF")
# The decoders report damage in all of these ways.
_DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError),
    *(OverflowError, RuntimeError, struct.error),
)
_UNCALIBRATED, _ADOBE_INDEX = 0xFFFF, "R03"  # how a camera's EXIF says Adobe RGB, without a profile

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS // 2)  # Pillow refuses at twice this
# Pillow warns of large photos and odd metadata. Photos load on threads, so the filter cannot be a temporary one.
warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass(frozen=True)
class Header:
    size: Size  # as stored
    orientation: int  # EXIF's, from 1 to 8
    has_alpha: bool
    linear: bool  # the file says that its values are linear light
    profile: Literal["srgb", "other", "damaged"] = "srgb"
    panorama: Literal["whole", "part"] | None = None  # of the sphere, by its XMP


def read_header(path: Path) -> Header:
    with opened(path) as image:
        return header_of(image)


def header_of(image: Image.Image) -> Header:
    size = image.size
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    header = Header(
        size, _orientation(image), image.has_transparency_data, _is_linear(image), panorama=_panorama(image)
    )
    try:
        return replace(header, profile="other") if _conversion(image) else header
    except ValueError:
        return replace(header, profile="damaged")


@contextmanager
def opened(path: Path, *, any_range: bool = False) -> Iterator[Image.Image]:
    """Open a photo. Damage becomes an InputError, whether it is found on opening or inside the `with` block."""
    try:
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            size = path.stat().st_size
            # The decoder would fill the missing part with grey, however large it is.
            if image.format in ("JPEG", "MPO") and image.width * image.height > _JPEG_PIXELS_PER_BYTE * size:
                raise ValueError(f"its header claims {image.width}x{image.height} pixels, too many for {size:,} bytes")
            is_wide = image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM"))
            if is_wide and not any_range:
                raise InputError(
                    f"{path}: 32-bit, signed and floating-point pixels have no known white level.\n"
                    "Export the photos as 8-bit or 16-bit sRGB."
                )
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: the header claims more pixels than the limit of {MOST_PIXELS // 10**6} million.\n"
            "If the photo really is that large, scale it down."
        ) from None
    except UnidentifiedImageError:
        raise InputError(
            f"{path}: not a JPEG, PNG, TIFF, WebP, HEIC, BMP or PPM photo, or its header is damaged.\n"
            "Copy it again, or remove it to train without it."
        ) from None
    except _DAMAGE as error:
        raise InputError(
            f"{path}: the photo cannot be read ({str(getattr(error, 'strerror', None) or error).strip()}).\n"
            "Copy it again, or remove it to train without it."
        ) from None


def exif_of(image: Image.Image) -> Image.Exif:
    """The photo's EXIF data. Damaged EXIF counts as none, because the pixels may still be good."""
    try:
        return Image.Image.getexif(image)  # PNG's own method would decode the whole photo to search after it
    except _DAMAGE:
        return Image.Exif()


def exif_details(exif: Image.Exif) -> dict[int, Any]:
    """The tags about the lens and the exposure, or none if they are damaged."""
    try:
        return exif.get_ifd(ExifTags.IFD.Exif)
    except _DAMAGE:
        return {}


def exif_number(value: Any) -> float:
    """The value as a float, or 0 if it is absent or not a finite number."""
    try:
        return float(value) if math.isfinite(float(value)) else 0.0
    except (TypeError, ValueError, ZeroDivisionError):
        return 0.0


def stored_pixels(image: Image.Image, *, use_profile: bool = True) -> Image.Image:
    """The pixels as 8-bit sRGB, in mode RGB or RGBA, without EXIF rotation."""
    linear, mode, convert = _is_linear(image), "RGBA" if image.has_transparency_data else "RGB", None
    with suppress(ValueError):  # The header reports a damaged profile.
        convert = _conversion(image) if use_profile else None
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # the only format that Pillow rotates by itself
        image = undo_orientation(image, _orientation(image))
    if image.mode.startswith("I"):
        # Pillow's own conversion clips at 255 instead of scaling.
        image = Image.fromarray(((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8))
    if convert:
        alpha = [image.convert("RGBA").getchannel("A")] if mode == "RGBA" else []
        image = Image.merge(mode, [*convert(image).split(), *alpha])
    image = image if image.mode == mode else image.convert(mode)
    if linear:
        curve = np.rint(255 * srgb_of_linear(np.arange(256) / 255)).astype(int).tolist()
        image = image.point(3 * curve + list(range(256)) * (mode == "RGBA"))
    image.load()
    return image


def _conversion(image: Image.Image) -> Conversion | None:
    if isinstance(icc := image.info.get("icc_profile"), bytes) and icc:
        return profile_conversion(icc, "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode))
    if signal := image.info.get("nclx_profile"):  # HEIF's
        return signal_conversion(signal["transfer_characteristics"], signal["color_primaries"])
    if exif_details(exif := exif_of(image)).get(ExifTags.Base.ColorSpace) == _UNCALIBRATED:
        with suppress(*_DAMAGE):
            if exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == _ADOBE_INDEX:
                return signal_conversion(ADOBE, ADOBE)
    return None


def _panorama(image: Image.Image) -> Literal["whole", "part"] | None:
    """A flat view that was cut from a panorama often keeps its tags, so a whole one must have its shape too."""
    xmp = image.info.get("xmp")
    tags = dict(re.findall(rb"GPano:(\w+)\s*(?:=\s*[\"']|>)\s*([\w.]+)", xmp)) if isinstance(xmp, bytes) else {}
    if b"ProjectionType" not in tags:
        return None
    shown, whole = (
        np.array([exif_number(tags.get(b"%s%sPixels" % (area, side))) for side in (b"Width", b"Height")])
        for area in (b"CroppedAreaImage", b"FullPano")
    )
    if tags[b"ProjectionType"].lower() != b"equirectangular" or ((shown > 0) & (shown < 0.99 * whole)).any():
        return "part"
    return "whole" if is_two_to_one(image.size) else None


def _orientation(image: Image.Image) -> int:
    tag = exif_of(image).get(ExifTags.Base.Orientation)
    return tag if isinstance(tag, int) and 1 <= tag <= 8 else 1


def _is_linear(image: Image.Image) -> bool:
    return image.info.get("gamma") == 1 and not {"srgb", "icc_profile"} & image.info.keys()
