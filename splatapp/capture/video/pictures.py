"""Turns a decoded frame into the picture that a player would show: upright, in square pixels and in sRGB."""

import struct

import av
from av.sidedata.sidedata import Type
from av.video.reformatter import Interpolation
from PIL import Image

from splatapp.capture.images.color import differs_from_srgb, to_srgb
from splatapp.capture.images.orientation import apply_orientation

# EXIF's orientation for the signs of a display matrix's a, b, c and d, which take (x, y) to (ax + cy, bx + dy).
_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
MIRRORED = (2, 4, 5, 7)
_EXACT = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def picture(frame: av.VideoFrame, stream: av.VideoStream) -> Image.Image:
    if differs_from_srgb(*(signal := signal_of(stream))):
        image = to_srgb(frame.to_ndarray(format="rgb48le", interpolation=_EXACT), *signal)
    else:
        image = Image.fromarray(frame.to_ndarray(format="rgb24"))
    pixel_shape = float(stream.sample_aspect_ratio or 1)
    if pixel_shape != 1 and 0.25 <= pixel_shape <= 4:
        image = image.resize((round(image.width * pixel_shape), image.height), Image.Resampling.LANCZOS)
    return apply_orientation(image, orientation_of(frame))


def signal_of(stream: av.VideoStream) -> tuple[int, int]:
    """Its transfer and primaries."""
    return int(stream.codec_context.color_trc), int(stream.codec_context.color_primaries)


def orientation_of(frame: av.VideoFrame) -> int:
    a, b, _, c, d = side_numbers(frame, Type.DISPLAYMATRIX, 5) or (1, 0, 0, 0, 1)
    return _ORIENTATIONS[max(_ORIENTATIONS, key=lambda k: k[0] * a + k[1] * b + k[2] * c + k[3] * d)]


def side_numbers(frame: av.VideoFrame, kind: Type, count: int) -> tuple[int, ...] | None:
    """The first 32-bit numbers of the frame's side data of that kind."""
    data = frame.side_data.get(kind)
    return None if data is None else struct.unpack_from(f"{count}i", bytes(data))
