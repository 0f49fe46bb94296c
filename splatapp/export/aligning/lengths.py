"""Aligns a scene by a length that the user knows, or by the units that its capture already has."""

import re

import numpy as np
from pyproj import CRS

from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.export.aligning.geodesy import LocalFrame, place_in_words, to_geodetic
from splatapp.export.aligning.points import MATCHED, ON_SURFACE, TRIANGULATED, Found, Marker
from splatapp.export.aligning.result import Result, placed
from splatapp.export.aligning.similarity import fitted
from splatapp.export.saved.levelling import standing_alignment, subject_of
from splatapp.runs.edits import Alignment, Upright

_DEPTH_ERRORS, _MARK_PIXELS = {MATCHED: 0.002, ON_SURFACE: 0.015}, 1.0  # shares of the depth; and pixels
_POOR, _USELESS = 0.02, 0.2
_MARK = re.compile(r"(.+?):\s*(-?\d+(?:\.\d*)?)\s*,\s*(-?\d+(?:\.\d*)?)\s*(?:\+|$)")


def by_distance(model: Model, marker: Marker, ends: tuple[str, str], metres: float, kept: Alignment | None) -> Result:
    """Each end is PHOTO:X,Y, or several of those joined by a plus sign."""
    first, second = (_end(marker, text) for text in ends)
    span = second.point - first.point
    length = float(np.linalg.norm(span))
    error = float(np.hypot(_error(first, span), _error(second, span))) / max(length, 1e-30)
    if not length or error > _USELESS:
        raise InputError("--distance: the two points are too close together to give a scale. Choose a longer distance.")
    lines = [("Scale", f"1 unit is {metres / length:.5g} m, give or take {error:.1%}"), _level_line(kept)]
    advice = "Choose a longer distance, or mark each end in two photos, as A.jpg:X,Y+B.jpg:X,Y."
    warnings = [f"lengths may be {2 * error:.0%} off. {advice}"] if error > _POOR else []
    return Result(metres / length, kept or standing_alignment(model), None, lines, warnings)


def by_height(model: Model, metres: float, kept: Alignment | None, *, is_cropped: bool) -> Result:
    if (subject := subject_of(model, np.array(kept.up) if kept else None, whole=is_cropped)) is None:
        raise InputError(
            "--height: the photos are not aimed at one thing that stands out. "
            "Crop to it in `splat view`, or use --distance."
        )
    alignment = kept or standing_alignment(model)
    scale = metres / subject.height
    sides = np.ptp(np.quantile(subject.points @ alignment.axes()[:2].T, [0.002, 0.998], axis=0), axis=0) * scale
    lines = [
        (
            "Subject",
            f"{sides[0]:.3g} m wide, {sides[1]:.3g} m deep and {metres:g} m tall. If that is not it, crop to it.",
        ),
        ("Scale", f"1 unit is {scale:.5g} m. A soft or thin top can make that a few percent off."),
        _level_line(kept),
    ]
    return Result(scale, alignment, None, lines)


def by_own_units(model: Model, crs: CRS | None, kept: Alignment | None) -> Result:
    """For a capture that is in metres already, or in a coordinate system."""
    if crs is None:
        return Result(1.0, kept or standing_alignment(model), None, [("Scale", "1 unit is 1 m"), _level_line(kept)])
    corners = np.median(model.gaussians.means.numpy(), axis=0) + 10 * np.vstack([np.eye(3), -np.eye(3)])
    geodetic = to_geodetic(crs, corners + model.origin)
    if crs.is_geographic or not np.isfinite(geodetic).all() or np.abs(geodetic[:, 2]).max() > 20_000:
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


def _level_line(kept: Upright | None) -> tuple[str, str]:
    return "Level", "as it was saved" if kept else "from the floor if there is one, else from the cameras"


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
