"""Reads photo files with Pillow, as the pixels are stored: COLMAP's poses ignore EXIF rotation."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from splatapp.core.errors import InputError

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM")
# Pillow's decoders report damage in all of these ways.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, OverflowError, struct.error)
_UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@contextmanager
def quiet_pillow() -> Iterator[None]:
    """Hide warnings about unused metadata and large photos. Filters are global: enter outside threads."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def photo_size(path: Path) -> tuple[int, int]:
    """Width and height, from the header alone."""
    with _opened(path) as image:
        return _stored_size(image)


def decode_photo(path: Path, stored_size: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    """The photo at `size`, as [H, W, 3] uint8."""
    with _opened(path) as image:
        if _stored_size(image) != stored_size:
            raise InputError(f"{path}: the photo changed size after the capture was opened.\nStart again.")
        # JPEG can shrink while decoding. Stopping at twice the size leaves the antialiasing to Lanczos.
        draft = image.draft(None, (2 * size[0], 2 * size[1]))
        rgb = _to_rgb(path, _stored_pixels(image))
        if size != stored_size:
            rgb = rgb.resize(size, Image.Resampling.LANCZOS, box=draft[1] if draft else None)
        return np.asarray(rgb)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path}: the header claims more pixels than can safely be decoded.\n"
            "If the photo really is that large, scale it down."
        ) from None
    except UnidentifiedImageError:
        raise InputError(
            f"{path}: not a JPEG, PNG, TIFF, BMP, WebP or PPM photo, or its header is damaged.\n"
            "Copy it again, or remove it to train without it."
        ) from None
    except _DAMAGE as error:
        raise InputError(
            f"{path}: the photo cannot be read ({getattr(error, 'strerror', None) or error}).\n"
            "Copy it again, or remove it to train without it."
        ) from None


def _stored_size(image: Image.Image) -> tuple[int, int]:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    return image.size


def _stored_pixels(image: Image.Image) -> Image.Image:
    """TIFF is the one format that Pillow turns upright unasked."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        undo = _UNDO_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        if undo is not None:
            return image.transpose(undo)
    return image


def _to_rgb(path: Path, image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # Pillow's own conversion clips at 255 instead of scaling.
        image = Image.fromarray(((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise InputError(
            f"{path}: 32-bit, signed and floating-point pixels have no known white level.\n"
            "Export the photos as 8-bit or 16-bit sRGB."
        )
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size)
        image.paste(rgba, mask=rgba)
    return image if image.mode == "RGB" else image.convert("RGB")
