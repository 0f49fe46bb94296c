"""Coordinate systems, and local east-north-up coordinates.

A geodetic row is longitude and latitude in degrees on WGS 84, then height in metres. Heights are never converted
between datums, so a map's are in the datum of the GPS or the control points.
"""

import re
from dataclasses import dataclass

import numpy as np
from pyproj import CRS, Proj, Transformer
from pyproj.exceptions import ProjError

from splatapp.core.errors import InputError

WGS84 = CRS.from_epsg(4326)
_EARTH_RADIUS = 6_371_000.0
_OUTSIDE_DEGREES = 4.0  # Surveys do stray over the edge of their zone.


def parse_crs(where: str, text: str) -> CRS:
    """An EPSG code, a PROJ string, WKT, or OpenDroneMap's `WGS84 UTM 17N`."""
    try:
        if (utm := re.fullmatch(r"WGS\s*84\s+UTM\s+(\d\d?)\s*([NS])", text.strip(), re.I)) and 1 <= int(utm[1]) <= 60:
            return CRS.from_epsg((32600 if utm[2] in "Nn" else 32700) + int(utm[1]))
        if re.match(r"\s*(\+|\w+:+\d|\d+\s*$|\w+\[)", text):  # PROJ would guess at any other word
            crs = CRS.from_user_input(text.strip())
            if crs.is_geographic or crs.is_projected or crs.is_geocentric:
                return crs
    except ProjError:
        pass
    raise InputError(
        f"{where}: {text.strip()[:80]!r} is not a known coordinate system. "
        "Give an EPSG code such as EPSG:32617, a PROJ string, or a zone such as WGS84 UTM 17N."
    )


def utm_of(longitude: float, latitude: float) -> CRS:
    if not -80 <= latitude <= 84:
        return CRS.from_epsg(5041 if latitude > 0 else 5042)  # UTM leaves the poles to these.
    return CRS.from_epsg((32600 if latitude >= 0 else 32700) + int((longitude + 180) % 360 // 6) + 1)


def to_geodetic(crs: CRS, rows: np.ndarray) -> np.ndarray:  # [N, 3] easting or longitude first -> [N, 3]
    """A row that the system does not hold becomes infinite. Without an axis of their own, heights are in its unit."""
    if crs.is_geocentric:
        return np.column_stack(Transformer.from_crs(crs, WGS84.to_3d(), always_xy=True).transform(*rows.T))
    across = np.array(Transformer.from_crs(crs.to_2d(), WGS84, always_xy=True).transform(*rows.T[:2]))
    across[:, (np.abs(across[0]) > 360) | (np.abs(across[1]) > 90)] = np.inf
    return np.column_stack([*across, height_unit(crs) * rows[:, 2]])


def height_unit(crs: CRS) -> float:
    """In metres."""
    return crs.axis_info[-1].unit_conversion_factor if crs.is_projected or len(crs.axis_info) == 3 else 1.0


def is_outside(crs: CRS, geodetic: np.ndarray) -> np.ndarray:  # [N, 2 or 3] -> [N] bool
    """Whether each is nowhere, or far from the area that a projection is made for."""
    outside = ~np.isfinite(geodetic[:, :2]).all(1)
    if crs.is_projected and (area := crs.to_2d().area_of_use or crs.area_of_use) and not outside.any():
        span, (longitudes, latitudes) = (area.east - area.west) % 360 or 360, geodetic.T[:2]
        outside = (longitudes - area.west + _OUTSIDE_DEGREES) % 360 > span + 2 * _OUTSIDE_DEGREES
        outside |= (latitudes < area.south - _OUTSIDE_DEGREES) | (latitudes > area.north + _OUTSIDE_DEGREES)
    return outside


@dataclass(frozen=True)
class LocalFrame:
    """Metres east, north and up from a place. Its axes are straight, so the Earth falls away below them."""

    longitude: float
    latitude: float
    height: float = 0.0

    @staticmethod
    def among(geodetic: np.ndarray) -> "LocalFrame":  # [N, 3]
        """At sea level under the middle one of them, which is sound across the date line too."""
        middle = geodetic[np.abs(geodetic[:, :2] - np.median(geodetic[:, :2], axis=0)).sum(1).argmin()]
        return LocalFrame(float(middle[0]), float(middle[1]))

    def local(self, geodetic: np.ndarray) -> np.ndarray:  # [N, 3] -> [N, 3]
        east, north = self._projection()(*geodetic.T[:2])
        return np.column_stack([east, north, geodetic[:, 2] - self.height - _drop(east, north)])

    def geodetic(self, local: np.ndarray) -> np.ndarray:  # [N, 3] -> [N, 3]
        east, north, up = local.T
        return np.column_stack([*self._projection()(east, north, inverse=True), up + self.height + _drop(east, north)])

    def _projection(self) -> Proj:
        return Proj(proj="aeqd", lon_0=self.longitude, lat_0=self.latitude, ellps="WGS84")


def _drop(east: np.ndarray, north: np.ndarray) -> np.ndarray:
    return (east**2 + north**2) / (2 * _EARTH_RADIUS)


def place_in_words(longitude: float, latitude: float) -> str:
    return f"{abs(latitude):.5f} {'NS'[latitude < 0]}, {abs(longitude):.5f} {'EW'[longitude < 0]}"
