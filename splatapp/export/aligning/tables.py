"""What geotag files and control-point files share: numbered lines of words, and a coordinate system."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyproj import CRS

from splatapp.core.errors import InputError
from splatapp.export.aligning.geodesy import to_geodetic

_MOST_BYTES = 20_000_000
_OUTSIDE_DEGREES = 4.0  # Surveys do stray over the edge of their zone.


class Line(NamedTuple):
    where: str
    text: str

    def cells(self, delimiter: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([self.text], delimiter=delimiter, skipinitialspace=True))]

    def words(self) -> list[str]:
        """Split at semicolons or commas if those part it, and else at any white space."""
        for cells in (self.cells(";"), self.cells(",")):
            if len(cells) > 2 and (";" in self.text or is_number(cells[1])):
                return [cell for cell in cells if cell]
        return self.text.split()

    def numbers(self, words: Sequence[str]) -> list[float]:
        if bad := [word for word in words if not is_number(word)]:
            advice = " Write decimals with a point." if "," in bad[0] else ""
            raise InputError(f"{self.where}: {bad[0][:40]!r} is not a number.{advice}")
        return [float(word) for word in words]


def is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False


def read_lines(path: Path) -> list[Line]:
    """Those that are not blank or comments. There are at least two."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path}: this is over {_MOST_BYTES // 10**6} MB, which is the limit.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as that.")
    lines = [Line(f"{path}, line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [line for line in lines if line.text.strip(",; \t") and not line.text.startswith("#")]
    if long := [line for line in lines if len(line.text) > 10_000]:
        raise InputError(f"{long[0].where}: this is over 10,000 characters long.")
    if len(lines) < 2:
        raise InputError(f"{path}: this has no rows.")
    return lines


def located(crs: CRS, rows: np.ndarray, lines: Sequence[Line]) -> np.ndarray:  # [N, 3] -> [N, 3] geodetic
    geodetic = to_geodetic(crs, rows)
    bad = ~np.isfinite(geodetic[:, :2]).all(1)
    if crs.is_projected and (area := crs.area_of_use) and not bad.any():
        span = (area.east - area.west) % 360 or 360
        bad = (geodetic[:, 0] - area.west + _OUTSIDE_DEGREES) % 360 > span + 2 * _OUTSIDE_DEGREES
        bad |= np.abs(geodetic[:, 1] - (area.north + area.south) / 2) > (area.north - area.south) / 2 + _OUTSIDE_DEGREES
    if bad.any():
        first, second = ("longitude", "latitude") if crs.is_geographic else ("easting", "northing")
        x, y, _ = rows[bad.argmax()]
        raise InputError(
            f"{lines[bad.argmax()].where}: {first} {x:.12g} with {second} {y:.12g} is not a place in {crs.name}. "
            "Are they swapped, or in another coordinate system?"
        )
    return geodetic
