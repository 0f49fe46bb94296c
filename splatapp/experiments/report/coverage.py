"""The report's map of the scene from above, coloured by view degree: how many training photos see each Gaussian."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from splatapp.core.densify_stats import WELL_SEEN_VIEWS
from splatapp.core.framing import up_from_cameras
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


@dataclass(frozen=True)
class Coverage:
    median_view_degree: int
    bands: list[DegreeBand]
    cameras: list[CameraMark]
    weak_photos: list[tuple[str, float]]  # names and view overlaps, the lowest overlap first


def describe_coverage(survey: CoverageSurvey) -> Coverage | None:
    up, view_degrees = up_from_cameras([view.camera for view in survey.views]), survey.view_degrees.numpy()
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
    return Coverage(median, described, marks, list(weak.items()))


def _ground_axes(up: np.ndarray, cameras: np.ndarray) -> np.ndarray:  # [3], [V, 3] -> [2, 3]
    """The map's right and down directions in the scene. The cameras spread most along the first."""
    flat = np.linalg.svd(up[None])[2][1:]  # [2, 3], both level
    spread = (cameras - cameras.mean(0)) @ flat.T
    right = np.linalg.eigh(spread.T @ spread)[1][:, -1] @ flat
    return np.stack([right, np.cross(right, up)])
