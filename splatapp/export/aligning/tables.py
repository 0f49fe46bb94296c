"""What geotag files and control-point files share: numbered lines of words, and a coordinate system."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyproj import CRS

from splatapp.core.errors import InputError
from splatapp.export.aligning.geodesy import is_outside, to_geodetic

_MOST_BYTES = 20_000_000


class Line(NamedTuple):
    where: str
    text: str

    @property
    def is_comment(self) -> bool:
        return self.text.startswith(("#", "sep="))  # Excel writes the second.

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


def read_lines(path: Path, *, comments: bool = False) -> list[Line]:
    """Those that are not blank. There are at least two."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path}: this is over {_MOST_BYTES // 10**6} MB, which is the limit.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as that.")
    lines = [Line(f"{path}, line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [line for line in lines if line.text.strip(",; \t") and (comments or not line.is_comment)]
    if long := [line for line in lines if len(line.text) > 10_000]:
        raise InputError(f"{long[0].where}: this is over 10,000 characters long.")
    if len(lines) < 2:
        raise InputError(f"{path}: this has no rows.")
    return lines


def located(crs: CRS, rows: np.ndarray, lines: Sequence[Line]) -> np.ndarray:  # [N, 3] -> [N, 3] geodetic
    if crs.is_projected and (np.abs(rows[:, :2]) <= 180).all() and np.ptp(rows[:, :2], axis=0).max() < 0.5:
        raise InputError(f"{lines[0].where}: these look like degrees, but {crs.name} has none. Is it EPSG:4326?")
    geodetic = to_geodetic(crs, rows)
    if (bad := is_outside(crs, geodetic)).any():
        first, second = ("longitude", "latitude") if crs.is_geographic else ("easting", "northing")
        x, y, _ = rows[bad.argmax()]
        raise InputError(
            f"{lines[int(bad.argmax())].where}: {first} {x:.12g} with {second} {y:.12g} is not a place in {crs.name}. "
            "Are they swapped, or in another coordinate system?"
        )
    return geodetic
