"""The masks that cut a subject out of the undistorted photos."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image


class Cutout(NamedTuple):
    """Greyscale PNGs. They are small, and held in memory so that ranks on other machines can have them."""

    subject: bytes  # white where the photo shows the subject
    hidden: bytes  # white where something covers it, or may; empty if nowhere


def encoded(levels: np.ndarray) -> bytes:  # [h, w] uint8
    Image.fromarray(levels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def decoded(png: bytes, size: tuple[int, int]) -> np.ndarray:  # [h, w] uint8
    return np.asarray(Image.open(io.BytesIO(png)).resize(size, Image.Resampling.BILINEAR))


def cut_out(planes: np.ndarray, mask: np.ndarray | None, cutout: Cutout) -> tuple[np.ndarray, np.ndarray | None]:
    """From a photo [3 or 4, H, W] and its mask [H, W]: premultiplied RGBA, and a mask that also ignores the hidden."""
    _, height, width = planes.shape
    rgba = planes if len(planes) == 4 else np.concatenate([planes, np.full_like(planes[:1], 255)])
    rgba = ((rgba.astype(np.uint16) * decoded(cutout.subject, (width, height)) + 127) // 255).astype(np.uint8)
    if not cutout.hidden:
        return rgba, mask
    shown = 255 - decoded(cutout.hidden, (width, height))
    return rgba, shown if mask is None else np.minimum(mask, shown)
