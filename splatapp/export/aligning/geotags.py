"""Where each photo was taken, from its EXIF or from a file. Both give geodetic rows, whose height may be NaN."""

import math
import re
import struct
from pathlib import Path

import numpy as np
from PIL import ExifTags

from splatapp.capture.images.decode import exif_number, exif_of, opened
from splatapp.capture.images.listing import list_photos
from splatapp.capture.marks import PhotoNames
from splatapp.core.errors import InputError
from splatapp.export.aligning.geodesy import WGS84, parse_crs
from splatapp.export.aligning.geotag_csv import csv_rows, is_header, lacks_header
from splatapp.export.aligning.tables import Line, is_number, located, read_lines

Geotags = dict[str, np.ndarray]  # [3] by the photo's name


def geotags_of(photos: dict[str, Path]) -> Geotags:
    return {name: place for name, path in photos.items() if (place := _exif_place(path)) is not None}


def read_geotags(path: Path, names: PhotoNames) -> Geotags:
    """From OpenDroneMap's geo.txt, a CSV file with a header, or a folder of the original photos."""
    if path.is_dir():
        return geotags_of({found[0]: path / x for x in list_photos(path) if len(found := names.matches(x)) == 1})
    lines = read_lines(path, comments=True)
    header, *lines = lines[next((i for i, x in enumerate(lines) if not x.is_comment or is_header(x)), 0) :]
    lines = [line for line in lines if not line.is_comment]
    if is_header(header):
        crs, table = WGS84, csv_rows(header, lines)
    elif lacks_header(header):
        raise InputError(f"{header.where}: the file needs a header, such as name,latitude,longitude,altitude.")
    else:
        crs, table = parse_crs(header.where, header.text.rstrip(",;")), [(x, *_geo_txt_columns(x)) for x in lines]
    if not (table := [row for row in table if any(row[2][:2])]):  # A receiver without a fix gives zeros.
        raise InputError(f"{path}: no row has a position.")
    lines, given, rows = map(list, zip(*table, strict=True))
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
