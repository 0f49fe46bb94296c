"""Reads what a photo's EXIF data says about the camera that took it."""

import math

from PIL import ExifTags, Image

from splatapp.capture.images.decode import exif_details, exif_number
from splatapp.capture.images.orientation import Size

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}  # by EXIF's code
_PLAUSIBLE_FOCAL = (0.2, 20.0)


def camera_from_exif(exif: Image.Exif, size: Size) -> tuple[str, float | None]:
    """A label shared by photos from one camera at one zoom, and the focal length divided by the longer side or None."""
    tag, details = ExifTags.Base, exif_details(exif)
    millimetres, equivalent = (
        exif_number(details.get(tag.FocalLength)),
        exif_number(details.get(tag.FocalLengthIn35mmFilm)),
    )
    focal = equivalent / _FULL_FRAME_DIAGONAL_MM * math.hypot(*size) / max(size)
    # The sensor's resolution is that of the photo as it was taken, which may have been scaled since.
    taken = max(exif_number(details.get(tag.ExifImageWidth)), exif_number(details.get(tag.ExifImageHeight)))
    unit = _MM_PER_UNIT.get(round(exif_number(details.get(tag.FocalPlaneResolutionUnit, 2))))
    if not focal and taken and unit:
        focal = millimetres * exif_number(details.get(tag.FocalPlaneXResolution)) / unit / taken
    label = f"{exif.get(tag.Make)!a} {exif.get(tag.Model)!a} {millimetres:g} {equivalent:g}"
    return label, focal if _PLAUSIBLE_FOCAL[0] < focal < _PLAUSIBLE_FOCAL[1] else None
