"""The report's map of the scene from above, coloured by view degree: how many training photos see each Gaussian."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from splatapp.core.densify_stats import WELL_SEEN_VIEWS
from splatapp.core.faces import cameras_as_held
from splatapp.core.framing import up_from_cameras
from splatapp.core.sides import MissingSide, missing_side
from splatapp.runs.coverage import WEAK_OVERLAP, CoverageSurvey

WIDTH, HEIGHT = 640, 480
_MARGIN = 18
_MOST_DOTS, _MOST_CAMERAS = 12_000, 600
_BAND_STARTS = (0, WELL_SEEN_VIEWS, 6, 12, 24)  # the lowest view degree of each band


class DegreeBand(NamedTuple):
    """The Gaussians whose view degree is in one range."""

    label: str
    gaussians: float  # the band's share of all Gaussians
    pixels: float  # the band's share of all blend weight
    dots: str  # an SVG path


class CameraMark(NamedTuple):
    name: str
    kind: str  # trained, held-out or weak
    x: float
    y: float
    heading: float | None  # degrees clockwise from the right; None when it looks up or down


class MapFrame(NamedTuple):
    """Where the map lies in the scene."""

    axes: np.ndarray  # [2, 3] its right and down
    middle: np.ndarray  # [2] along those
    zoom: float  # its units in one of the scene's
    ceiling: float  # the height, along up, of the highest camera


@dataclass(frozen=True)
class Coverage:
    frame: MapFrame
    missing: MissingSide | None
    missing_wedge: str  # an SVG path
    median_view_degree: int
    bands: list[DegreeBand]
    cameras: list[CameraMark]
    weak_photos: list[tuple[str, float]]  # names and view overlaps, the lowest overlap first


def describe_coverage(survey: CoverageSurvey) -> Coverage | None:
    up, view_degrees = up_from_cameras(cameras_as_held(survey.views)), survey.view_degrees.numpy()
    if up is None or not len(view_degrees):
        return None
    # Sums by view degree take one pass over the Gaussians, however many bands there are.
    counts, weights = np.bincount(view_degrees), np.bincount(view_degrees, survey.visibilities.numpy())
    drawn = np.linspace(0, len(view_degrees) - 1, min(len(view_degrees), _MOST_DOTS)).astype(np.int64)
    bands = np.searchsorted(_BAND_STARTS, view_degrees[drawn], side="right") - 1
    cameras = np.array([view.camera.position for view in survey.views])
    axes = _ground_axes(np.array(up), cameras)
    dots, camera_dots = survey.means.numpy()[drawn] @ axes.T, cameras @ axes.T
    # The cameras and the bulk of the scene fill the picture; the far background may fall outside.
    first, lower, upper, last = np.nanquantile(dots, [0.02, 0.25, 0.75, 0.98], axis=0)
    corners = np.vstack([np.maximum(first, 2 * lower - upper), np.minimum(last, 2 * upper - lower), camera_dots])
    low, high, size = corners.min(0), corners.max(0), np.array([WIDTH, HEIGHT])
    zoom = ((size - 2 * _MARGIN) / np.maximum(high - low, 1e-30)).min()
    dots, camera_dots = ((x - (low + high) / 2) * zoom + size / 2 for x in (dots, camera_dots))
    inside = ((dots >= 0) & (dots <= size)).all(1)

    described = []
    for band, (start, stop) in enumerate(zip(_BAND_STARTS, (*_BAND_STARTS[1:], None), strict=True)):
        path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in dots[inside & (bands == band)].tolist())
        pixels = weights[start:stop].sum() / (weights.sum() or 1)
        label = f"{start} to {stop - 1}" if stop else f"{start} or more"
        described.append(DegreeBand(label, float(counts[start:stop].sum() / counts.sum()), float(pixels), path))

    weak = {
        name: overlap
        for name, overlap in sorted(survey.view_overlap.items(), key=lambda item: item[1])
        if overlap < WEAK_OVERLAP
    }
    marks, every = [], -(-len(survey.views) // _MOST_CAMERAS)
    for number, (view, (x, y)) in enumerate(zip(survey.views, camera_dots.round(1).tolist(), strict=True)):
        kind = "held-out" if view.held_out else "weak" if view.name in weak else "trained"
        right, down = axes @ view.camera.viewmat[2, :3]
        heading = round(float(np.degrees(np.arctan2(down, right)))) if np.hypot(right, down) > 0.3 else None
        if kind != "trained" or number % every == 0:
            marks.append(CameraMark(view.name, kind, x, y, heading))
    median = int(np.searchsorted(counts.cumsum(), len(view_degrees) / 2))
    frame = MapFrame(axes, (low + high) / 2, float(zoom), float((cameras @ up).max()))
    side = missing_side(survey.views)
    return Coverage(
        frame, side, _wedge(side, frame, camera_dots) if side else "", median, described, marks, list(weak.items())
    )


def _wedge(side: MissingSide, frame: MapFrame, cameras: np.ndarray) -> str:  # [V, 2] on the map
    centre = (frame.axes @ side.centre - frame.middle) * frame.zoom + (WIDTH / 2, HEIGHT / 2)
    radius = float(np.median(np.linalg.norm(cameras - centre, axis=1)))
    (x0, y0), (x1, y1) = (centre + radius * frame.axes @ edge for edge in (side.start, side.end))
    arc = f"A{radius:.1f} {radius:.1f} 0 {side.degrees > 180:d} 0 {x1:.1f} {y1:.1f}"
    return f"M{centre[0]:.1f} {centre[1]:.1f}L{x0:.1f} {y0:.1f}{arc}z"


def _ground_axes(up: np.ndarray, cameras: np.ndarray) -> np.ndarray:  # [3], [V, 3] -> [2, 3]
    """The map's right and down directions in the scene. The cameras spread most along the first."""
    flat = np.linalg.svd(up[None])[2][1:]  # [2, 3], both level
    spread = (cameras - cameras.mean(0)) @ flat.T
    right = np.linalg.eigh(spread.T @ spread)[1][:, -1] @ flat
    return np.stack([right, np.cross(right, up)])
