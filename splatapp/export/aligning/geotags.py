"""Where each photo was taken, from its EXIF or from a file. Both give geodetic rows, whose height may be NaN."""

import math
import re
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import ExifTags

from splatapp.capture.images.decode import exif_number, exif_of, opened
from splatapp.capture.images.listing import list_photos
from splatapp.capture.marks import PhotoNames
from splatapp.core.errors import InputError
from splatapp.export.aligning.geodesy import WGS84, parse_crs
from splatapp.export.aligning.tables import Line, is_number, located, read_lines

Geotags = dict[str, np.ndarray]  # [3] by the photo's name
_COLUMNS = {
    "name": "(image|photo|file|source)?(file)?(name)?|label",
    "longitude": "(gps)?(longitude|long?|lng)(deg|degrees)?",
    "latitude": "(gps)?(latitude|lat)(deg|degrees)?",
    "height": "(gps|absolute)?(altitude|alt|height|elevation)(m|metres?|meters?)?",
}


def geotags_of(photos: dict[str, Path]) -> Geotags:
    return {name: place for name, path in photos.items() if (place := _exif_place(path)) is not None}


def read_geotags(path: Path, names: PhotoNames) -> Geotags:
    """From OpenDroneMap's geo.txt, a CSV file with a header, or a folder of the original photos."""
    if path.is_dir():
        return geotags_of({found[0]: path / x for x in list_photos(path) if len(found := names.matches(x)) == 1})
    header, *lines = read_lines(path)
    if "lat" in header.text.lower() and not re.search(r"[+\[]", header.text):
        crs, split = WGS84, _csv_columns(header)
    else:
        crs, split = parse_crs(header.where, header.text.rstrip(",;")), _geo_txt_columns
    given, rows = zip(*map(split, lines), strict=True)
    geotags: Geotags = {}
    for line, name, place in zip(lines, given, located(crs, np.array(rows), lines), strict=True):
        found = names.matches(name)
        if len(found) == 1 and not np.array_equal(geotags.setdefault(found[0], place), place, equal_nan=True):
            raise InputError(f"{line.where}: {found[0]} is listed twice, at different places.")
    if not geotags:
        raise InputError(f"{path}: it names {given[0]!r}, and no posed photo such as {names.names[0]!r}.")
    return geotags


def _geo_txt_columns(line: Line) -> tuple[str, list[float]]:
    """The name may hold spaces, so it ends with the first word that has an extension."""
    words = line.words()
    end = next((index for index, word in enumerate(words) if re.search(r"\.[a-zA-Z]\w*$", word)), 0) + 1
    if len(words) < end + 2:
        raise InputError(f"{line.where}: a row is a photo's name, then x, y and perhaps z.")
    return " ".join(words[:end]), [*line.numbers(words[end : end + 3]), math.nan][:3]


def _csv_columns(header: Line) -> Callable[[Line], tuple[str, list[float]]]:
    delimiter = max("\t;,", key=header.text.count)
    titles = [re.sub("[^a-z]", "", word.lower()) for word in header.cells(delimiter)]
    found = {
        key: next((index for index, title in enumerate(titles) if title and re.fullmatch(pattern, title)), None)
        for key, pattern in _COLUMNS.items()
    }
    if missing := [key for key, index in found.items() if index is None and key != "height"]:
        raise InputError(f"{header.where}: no column is called {missing[0]}.")

    def split(line: Line) -> tuple[str, list[float]]:
        if len(cells := line.cells(delimiter)) != len(titles):
            raise InputError(f"{line.where}: this has {len(cells)} columns, and the header has {len(titles)}.")
        name, longitude, latitude, height = ("" if index is None else cells[index] for index in found.values())
        return name, [*line.numbers([longitude, latitude, height][: 2 + bool(height)]), math.nan][:3]

    return split


def _exif_place(path: Path) -> np.ndarray | None:  # [3]
    tag = ExifTags.GPS
    with opened(path) as image:
        try:
            gps = exif_of(image).get_ifd(ExifTags.IFD.GPSInfo)
            longitude = _degrees(gps[tag.GPSLongitude], gps[tag.GPSLongitudeRef], "W")
            latitude = _degrees(gps[tag.GPSLatitude], gps[tag.GPSLatitudeRef], "S")
        except (KeyError, TypeError, ValueError, SyntaxError, struct.error):
            return None
    if (longitude, latitude) == (0, 0) or abs(longitude) > 180 or abs(latitude) > 90 or gps.get(tag.GPSStatus) == "V":
        return None  # A receiver without a fix writes these.
    height = gps.get(tag.GPSAltitude)
    below_sea = gps.get(tag.GPSAltitudeRef) in (1, b"\x01")
    return np.array(
        [longitude, latitude, exif_number(height) * (-1) ** below_sea if is_number(str(height)) else np.nan]
    )


def _degrees(parts: tuple[object, ...], side: str, negative: str) -> float:
    value = sum(exif_number(part) / 60**power for power, part in enumerate(parts))
    return -value if side.strip().upper().startswith(negative) else value
