"""Reads a view's pixels at a given size: oriented, masked and resized, but not yet undistorted."""

import math

import numpy as np
from PIL import Image, ImageChops

from splatapp.capture.images.decode import header_of, opened, stored_pixels
from splatapp.capture.images.masks import read_mask
from splatapp.capture.images.orientation import Size, apply_orientation, oriented_box, oriented_size
from splatapp.capture.views import View
from splatapp.core.errors import InputError


def read_pixels(view: View, size: Size) -> tuple[np.ndarray, np.ndarray | None]:
    """The photo [3 or 4, H, W] uint8, as RGB or premultiplied RGBA, and its mask [H, W] uint8 if it has one.

    The mask's level is the share of each pixel that is not masked out.
    """
    stored_size = oriented_size((view.lens.width, view.lens.height), view.orientation)
    with opened(view.path) as file:
        if header_of(file).size != stored_size:
            raise InputError(f"{view.path}: the photo changed size after the capture was opened.\nStart again.")
        # JPEG can shrink while decoding. Stopping at twice the size leaves the antialiasing to Lanczos.
        draft = file.draft(None, oriented_size((2 * size[0], 2 * size[1]), view.orientation))
        box = oriented_box(draft[1], file.size, view.orientation) if draft else None
        image = apply_orientation(stored_pixels(file, use_profile=view.use_profile), view.orientation)
    mask = None
    if view.mask and view.mask.empty:
        cover = read_mask(view.mask).resize(image.size, Image.Resampling.BILINEAR)
        alpha = ImageChops.multiply(image.getchannel("A"), cover) if image.mode == "RGBA" else cover
        image = Image.merge("RGBA", (*image.split()[:3], alpha))
    elif view.mask:
        binary = read_mask(view.mask).point(lambda level: 255 * (level > 127))
        mask = np.asarray(binary.resize(size, Image.Resampling.BOX))
    if edge := math.ceil(view.border * max(size)):
        inner = np.zeros(size[::-1], np.uint8)
        inner[edge:-edge, edge:-edge] = 255
        mask = inner if mask is None else mask & inner
    if image.mode == "RGBA":
        image = image.convert("RGBa")  # so that the colour of what is transparent cannot bleed into edges
    if size != (view.lens.width, view.lens.height):
        image = image.resize(size, Image.Resampling.LANCZOS, box)
    return np.asarray(image).transpose(2, 0, 1), mask
