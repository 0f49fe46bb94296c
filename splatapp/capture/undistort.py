"""Chooses the pinhole camera that a distorted photo is resampled to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from splatapp.capture.lens import LENS_MODELS, Lens, Plane

# A wider pinhole spends most of its pixels on the stretched edges, and leaves few for the centre.
MAX_FIELD_OF_VIEW_DEGREES = 110.0
_MAX_ZOOM = 8.0
_BISECTIONS = 18
_SAMPLES_PER_SIDE = 48
_SAMPLES_PER_SPOKE = 8


@dataclass(frozen=True)
class PinholeFit:
    pinhole: Lens
    coverage: float  # the share of the photo's area that the pinhole sees


def fit_pinhole(lens: Lens) -> PinholeFit | None:
    """The widest pinhole of the photo's size with no blank pixel, or None if the calibration has none.

    Both focal lengths change by one factor, so square pixels stay square.
    """
    if lens.is_pinhole:
        return PinholeFit(lens, 1.0)
    with np.errstate(all="ignore"):
        return _search_zoom(lens)


def _search_zoom(lens: Lens) -> PinholeFit | None:
    """Bisect for the smallest zoom at which the pinhole's whole outline projects inside the photo."""
    size, focal = np.array([lens.width, lens.height]), np.array([lens.fx, lens.fy])
    anchor, anchor_ray = _anchor(lens)
    spokes = (_outline() * size - anchor) / focal  # [N, 2]
    reach = np.linspace(0, 1, _SAMPLES_PER_SPOKE + 1)[:, None, None]

    def project_spokes(zoom: float) -> np.ndarray:  # [S, N, 2] pixels along each line from the anchor to the outline
        rays = anchor_ray + reach * (spokes / zoom)
        return np.stack(lens.project(rays[..., 0], rays[..., 1]), axis=-1)

    def is_filled(zoom: float) -> bool:
        pixels = project_spokes(zoom)
        # A polynomial turns back beyond the calibrated field, which would show parts of the photo twice.
        outwards = (np.diff(pixels, axis=0) * spokes).sum(axis=-1) > 0
        return bool(outwards.all() and (pixels[-1] >= 0).all() and (pixels[-1] <= size).all())

    wide = float((size / focal).max()) / (2 * math.tan(math.radians(MAX_FIELD_OF_VIEW_DEGREES) / 2))
    narrow = max(wide, _MAX_ZOOM)
    if not is_filled(narrow):
        return None
    for _ in range(_BISECTIONS):
        middle = math.sqrt(wide * narrow)
        wide, narrow = (wide, middle) if is_filled(middle) else (middle, narrow)

    fx, fy = (focal * narrow).tolist()
    cx, cy = (anchor - anchor_ray * focal * narrow).tolist()
    pinhole = replace(lens, model=LENS_MODELS[1], fx=fx, fy=fy, cx=cx, cy=cy, coefficients=())
    return PinholeFit(pinhole, _area(project_spokes(narrow)[-1] / size))


def _anchor(lens: Lens) -> tuple[np.ndarray, np.ndarray]:  # [2] pixel, [2] ray
    """The pixel that stays fixed while zooming, and its ray: the principal point, unless that is near an edge."""
    size, principal = np.array([lens.width, lens.height]), np.array([lens.cx, lens.cy])
    if (np.abs(principal / size - 0.5) <= 0.4).all():
        return principal, np.zeros(2)
    return size / 2, ray_through(lens.project, size / 2)


def ray_through(
    project: Callable[[np.ndarray, np.ndarray], Plane], pixel: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:  # [2], [2] -> [2]
    """Invert a projection by Newton's method."""
    step = 1e-6
    ray = np.zeros(2) if start is None else start
    for _ in range(20):
        x, y = project(ray[0] + np.array([0, step, 0]), ray[1] + np.array([0, 0, step]))
        (a, b), (c, d) = (x[1:] - x[0]) / step, (y[1:] - y[0]) / step
        ray = ray + np.array([[d, -b], [-c, a]]) @ (pixel - [x[0], y[0]]) / (a * d - b * c)
    return ray


def _outline() -> np.ndarray:  # [N, 2]
    """Points in order along the edges of the unit square."""
    along = np.arange(_SAMPLES_PER_SIDE) / _SAMPLES_PER_SIDE
    x = np.concatenate([along, np.ones_like(along), 1 - along, np.zeros_like(along)])
    return np.stack([x, np.roll(x, _SAMPLES_PER_SIDE)], axis=-1)


def _area(polygon: np.ndarray) -> float:  # [N, 2]
    x, y = polygon.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)
