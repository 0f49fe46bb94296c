"""How much light a photo's EXIF data says that the camera let in."""

import math
from pathlib import Path

from PIL import ExifTags

from splatapp.capture.images.decode import exif_details, exif_number, exif_of, opened

_TAGS = ExifTags.Base


def log_exposure(path: Path) -> float:
    """The logarithm of time x ISO / f-number squared, or NaN without a time. Phones may leave out the other two."""
    with opened(path) as image:
        details = exif_details(exif_of(image))
    iso = details.get(_TAGS.ISOSpeedRatings)
    iso = iso[0] if isinstance(iso, tuple) and iso else iso
    seconds, iso, stop = map(exif_number, (details.get(_TAGS.ExposureTime), iso, details.get(_TAGS.FNumber)))
    if seconds <= 0:
        return math.nan
    return math.log(seconds) + math.log(iso if iso > 0 else 100) - 2 * math.log(stop if stop > 0 else 2)
