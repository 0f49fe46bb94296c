"""Aligns a scene by a length that the user knows, or by the units that its capture already has."""

import re

import numpy as np
from pyproj import CRS

from splatapp.core.errors import InputError
from splatapp.export.aligning.geodesy import LocalFrame, is_outside, place_in_words, to_geodetic
from splatapp.export.aligning.points import MATCHED, ON_SURFACE, TRIANGULATED, Found, Marker
from splatapp.export.aligning.result import Result, placed
from splatapp.export.aligning.similarity import fitted
from splatapp.export.saved.levelling import Subject, standing_alignment, subject_of
from splatapp.export.saved.opening import Edited
from splatapp.runs.edits import Alignment

_DEPTH_ERRORS, _MARK_PIXELS = {MATCHED: 0.002, ON_SURFACE: 0.015}, 1.0  # shares of the depth; and pixels
_POOR, _USELESS = 0.02, 0.2
_NEAR_ZERO = 1000.0  # Structure from motion leaves a scene there, and hardly any published system does.
_MARK = re.compile(r"(.+?):\s*(-?\d+(?:\.\d*)?)\s*,\s*(-?\d+(?:\.\d*)?)\s*(?:\+|$)")


def by_distance(opened: Edited, marker: Marker, ends: tuple[str, str], metres: float) -> Result:
    """Each end is PHOTO:X,Y, or several of those joined by a plus sign."""
    first, second = (_end(marker, text) for text in ends)
    span = second.point - first.point
    length = float(np.linalg.norm(span))
    error = float(np.hypot(_error(first, span), _error(second, span))) / max(length, 1e-30)
    if not length or error > _USELESS:
        raise InputError("--distance: the two points are too close together to give a scale. Choose a longer distance.")
    lines = [("Scale", f"1 unit is {metres / length:.5g} m, give or take {error:.1%}"), _level_line(opened)]
    advice = "Choose a longer distance, or mark each end in two photos, as A.jpg:X,Y+B.jpg:X,Y."
    warnings = [f"lengths may be {2 * error:.0%} off. {advice}"] if error > _POOR else []
    return Result(metres / length, _alignment(opened), None, lines, warnings)


def by_height(opened: Edited, metres: float) -> Result:
    if (subject := _subject(opened)) is None:
        raise InputError(
            "--height: the photos are not aimed at one thing that stands out. "
            "Crop to it in `splat view`, or use --distance."
        )
    alignment = opened.edits.alignment or standing_alignment(opened.model, subject)
    scale = metres / subject.height
    sides = np.ptp(np.quantile(subject.points @ alignment.axes()[:2].T, [0.002, 0.998], axis=0), axis=0) * scale
    lines = [
        (
            "Subject",
            f"{sides[0]:.3g} m wide, {sides[1]:.3g} m deep and {metres:g} m tall. If that is not it, crop to it.",
        ),
        ("Scale", f"1 unit is {scale:.5g} m. A soft or thin top can make that a few percent off."),
        _level_line(opened),
    ]
    return Result(scale, alignment, None, lines)


def by_own_units(opened: Edited, crs: CRS | None) -> Result:
    """For a capture that is in metres already, or in a coordinate system."""
    if crs is None:
        return Result(1.0, _alignment(opened), None, [("Scale", "1 unit is 1 m"), _level_line(opened)])
    model = opened.whole
    corners = np.median(model.gaussians.means.numpy(), axis=0) + 10 * np.vstack([np.eye(3), -np.eye(3)])
    geodetic = to_geodetic(crs, corners + model.origin)
    is_near_zero = np.abs((corners + model.origin)[:, :2]).max() < _NEAR_ZERO and crs.area_of_use is not None
    if crs.is_geographic or is_near_zero or is_outside(crs, geodetic).any() or np.abs(geodetic[:, 2]).max() > 20_000:
        raise InputError(f"--crs: the capture's coordinates are not lengths in {crs.name}.")
    frame = LocalFrame(*geodetic[2, :2].tolist())
    alignment, place = placed(model, fit := fitted(corners, frame.local(geodetic)), frame)
    if model.views and fit.rotation[2] @ (model.up or fit.rotation[2]) < 0.5:
        raise InputError(f"--crs: in {crs.name}, the cameras are not upright, so the capture is not in that system.")
    lines = [
        ("Scale", f"1 unit is {fit.scale:.6g} m, in {crs.name}"),
        ("Place", place_in_words(place.longitude, place.latitude)),
    ]
    return Result(fit.scale, alignment, place, lines)


def _subject(opened: Edited) -> Subject | None:
    kept = opened.edits.alignment
    return subject_of(opened.model, np.array(kept.up) if kept else None, opened.region, opened.whole)


def _alignment(opened: Edited) -> Alignment:
    return opened.edits.alignment or standing_alignment(opened.model, _subject(opened))


def _level_line(opened: Edited) -> tuple[str, str]:
    found = "from the floor if there is one, else from the cameras"
    return "Level", "as it was saved" if opened.edits.alignment else found


def _end(marker: Marker, text: str) -> Found:
    matches = list(_MARK.finditer(text))
    if "".join(match[0] for match in matches) != text or not matches:
        raise InputError(f"--distance {text}: a point is a photo and a pixel in it, such as IMG_0042.jpg:810,455.")
    marks = [marker.mark(f"--distance {x[0].rstrip('+')}", x[1], (float(x[2]), float(x[3]))) for x in matches]
    return marker.found(marks)


def _error(found: Found, span: np.ndarray) -> float:  # [3]
    """How far off the point may be, along the span."""
    mark = found.used[0]
    depth = float(np.linalg.norm(found.point - mark.camera.position))
    across = _MARK_PIXELS * depth / mark.camera.fx
    parallax = max(float(np.linalg.norm(np.cross(mark.direction, other.direction))) for other in found.used)
    along = across / parallax if found.how == TRIANGULATED else _DEPTH_ERRORS[found.how] * depth
    return float(np.hypot(across, along * (span @ mark.direction) / max(np.linalg.norm(span), 1e-30)))
