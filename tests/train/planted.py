"""Copies of the sample with the faults of hand-held photos."""

import shutil

import numpy as np
from PIL import ExifTags, Image

from tests.support import SAMPLE

TRAINED = [number for number in range(48) if number % 8]


def edited_sample(folder, edit, exposure_times=None):
    """`edit(number, pixels)` changes a photo [H, W, 3] in 0..1."""
    shutil.copytree(SAMPLE, folder)
    for number, path in enumerate(sorted((folder / "images").iterdir())):
        pixels, exif = edit(number, np.asarray(Image.open(path)) / 255), Image.Exif()
        if exposure_times is not None:
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ExposureTime] = float(exposure_times[number])
        Image.fromarray((255 * pixels).clip(0, 255).round().astype(np.uint8)).save(
            path, quality=98, subsampling=0, exif=exif
        )
    return folder


def vignette(pixels, corner):
    ys, xs = (np.linspace(-n, n, n) ** 2 for n in pixels.shape[:2])
    return pixels * (1 - (1 - corner) * (ys[:, None] + xs) / (ys[0] + xs[0]))[..., None]


def intruder_box(number, height, width):
    """Where a third of the photos, all of them trained on, have one. It covers a tenth of each."""
    if number % 3 != 1 or number % 8 == 0:
        return None
    top, left = np.random.default_rng(number).integers([height // 2, width * 4 // 5])
    return slice(top, top + height // 2), slice(left, left + width // 5)


def with_intruder(number, pixels):
    if box := intruder_box(number, *pixels.shape[:2]):
        rng, shape = np.random.default_rng(number), pixels[box].shape
        pixels[box] = rng.random(3) + 0.15 * np.sin(np.arange(shape[0]) / 6)[:, None, None]
    return pixels
