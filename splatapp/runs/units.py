"""Whether a capture's own coordinates are known to be metres."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splatapp.core.model import Model
from splatapp.runs.load import run_of

_EARTH_RADII = (6.35e6, 6.39e6)
_UTM_EASTINGS, _UTM_NORTHINGS, _HEIGHTS = (1.6e5, 8.4e5), (1e5, 1e7), (-500, 9000)


class Units(NamedTuple):
    reason: str
    crs: str | None = None


def known_units(source: Path, model: Model) -> Units | None:
    """Structure from motion stays near zero, so coordinates like a map's, with up where a map has it, are a map's."""
    (x, y, z), distance = model.origin, math.hypot(*model.origin)
    is_utm = all(
        low <= value <= high for value, (low, high) in ((x, _UTM_EASTINGS), (y, _UTM_NORTHINGS), (z, _HEIGHTS))
    )
    if is_utm and model.up and model.up[2] > 0.9:
        return Units("its coordinates are a UTM zone's. To place it, name the zone with `splat align --crs`")
    if _EARTH_RADII[0] < distance < _EARTH_RADII[1] and model.up and np.dot(model.up, model.origin) > 0.9 * distance:
        return Units("its coordinates are Earth-centred", "EPSG:4978")
    run = run_of(source)
    metrics = run.metrics_if_intact() if run else None
    return Units("its poses come from a phone's tracking") if metrics and metrics.in_metres else None
