"""Aligns a run by where its photos were taken.

GPS heights are far worse than its positions, so the two are fitted apart, and level may come from elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np

from splatapp.capture.images.listing import natural_order, some_of
from splatapp.core.errors import InputError
from splatapp.core.faces import photo_name
from splatapp.core.model import Model
from splatapp.export.aligning.geodesy import LocalFrame, place_in_words
from splatapp.export.aligning.geotags import Geotags
from splatapp.export.aligning.level import Level, degrees_between, level_axes, levels_without_gps, tilt_error, tipped
from splatapp.export.aligning.result import Result, placed
from splatapp.export.aligning.similarity import (
    Similarity,
    independent_count,
    misses,
    robust_plane,
    robustly_fitted,
    spreads,
)
from splatapp.runs.edits import Alignment

_FEWEST, _LEAST_SPREAD = 5, 2.0  # fixes; and their spread in median residuals
_POOR_SCALE, _USELESS_SCALE = 0.02, 0.2  # standard errors
_POOR_METRES, _POOR_LEVEL, _AT_ODDS = 10.0, 2.0, 4.0  # the last is in standard errors
_IN_A_LINE = 0.15  # the cameras' breadth over their length


class _Plan(NamedTuple):
    """The fit seen from above."""

    fit: Similarity  # in 3D, with heights not yet shifted
    inliers: np.ndarray  # [N] bool
    misses: np.ndarray  # [N] metres
    spread: float  # of the cameras, in metres

    @property
    def clarity(self) -> float:
        return self.spread / max(float(np.median(self.misses)), 1e-9)


def by_gps(model: Model, geotags: Geotags, source: str, kept: Alignment | None = None) -> Result:
    """`kept` is a levelling to use in place of any other."""
    if len(geotags) < _FEWEST:
        raise InputError(
            f"{source}: {len(geotags) or 'none'} of the {len(model.views)} posed photos have GPS, and {_FEWEST} are "
            "needed. If the originals have it, give their folder with --geotags. Or use --distance or --height."
        )
    cameras, names = (
        {photo_name(view.name): view.camera.position for view in model.views},
        sorted(geotags, key=natural_order),
    )
    ours, geodetic = np.array([cameras[name] for name in names]), np.array([geotags[name] for name in names])
    if len(set(geodetic[np.isfinite(geodetic[:, 2]), 2])) == 1 and not np.nanmax(np.abs(geodetic[:, 2])):
        geodetic[:, 2] = np.nan  # Zeros stand in for heights that are not known.
    theirs = (frame := LocalFrame.among(geodetic)).local(geodetic)
    other = Level(np.array(kept.up), 0.0, "the saved levelling") if kept else levels_without_gps(model)[0]
    plan = _plan(ours, theirs, other.up)
    doubts = _check_mirroring(source, plan, ours, geodetic, other.up)
    is_measured = len(set(geodetic[np.isfinite(geodetic[:, 2]), 2])) > 1
    level, warnings = _surer_level(ours, theirs, plan, other) if is_measured and not kept else (other, [])
    warnings += doubts
    plan = _plan(ours, theirs, level.up)
    offsets = (theirs - plan.fit(ours))[plan.inliers]
    turn_error = float(np.sqrt(np.square(offsets[:, :2]).mean() / independent_count(offsets[:, :2]))) / (
        plan.spread + 1e-9
    )
    usual = float(np.median(plan.misses))
    if plan.clarity < _LEAST_SPREAD or turn_error > _USELESS_SCALE:
        raise InputError(
            f"{source}: the GPS cannot size this scene. It misses the cameras by {usual:.1f} m, and they spread only "
            f"{plan.spread:.1f} m. Use --distance, --height or --control-points."
        )
    rises = offsets[np.isfinite(offsets[:, 2]), 2]
    fit = plan.fit._replace(shift=plan.fit.shift + np.array([0, 0, np.median(rises) if len(rises) else 0]))
    alignment, place = placed(model, fit, frame, has_height=len(rises) > 0)

    left_out = [name for name, is_inlier in zip(names, plan.inliers, strict=True) if not is_inlier]
    lines = [
        ("GPS", f"{len(names)} of {len(cameras)} photos"),
        ("Residual", f"median {usual:.2f} m across, largest {plan.misses.max():.1f} m"),
        *[("Left out", f"{len(left_out)} far from the fit: {some_of(left_out)}")] * bool(left_out),
        ("Scale", f"1 unit is {fit.scale:.5g} m, give or take {turn_error:.1%}"),
        ("North", f"give or take {math.degrees(turn_error):.1f} degrees"),
        ("Level", f"from {level.source}{'' if kept else f', give or take {level.degrees:.1f} degrees'}"),
        ("Place", f"{place_in_words(place.longitude, place.latitude)}. An error that all fixes share cannot be seen."),
    ]
    if place.height is None:
        warnings.append("the GPS has no heights, so a map's heights are measured from the ground.")
    else:
        low, high = np.quantile(rises - np.median(rises), [0.02, 0.98])
        lines.append(
            ("Height", f"the ground is at {place.height:.1f} m; residuals run from {low:+.1f} to {high:+.1f} m")
        )
        if high - low > 4 * _POOR_METRES:
            warnings.append(f"the GPS height wanders by {high - low:.0f} m, so the scene's may be tens of metres off.")
    if usual > _POOR_METRES or turn_error > _POOR_SCALE:
        warnings.append(f"this GPS is poor, so lengths may be {2 * turn_error:.0%} off. A --distance corrects that.")
    if level.degrees > _POOR_LEVEL:
        warnings.append("nothing fixes the level well. Set the floor in `splat view`, and add --keep-level.")
    return Result(fit.scale, alignment, place, lines, warnings)


def _plan(ours: np.ndarray, theirs: np.ndarray, up: np.ndarray) -> _Plan:  # [N, 3], [N, 3], [3]
    across = ours @ (axes := level_axes(up))[:2].T
    flat, inliers = robustly_fitted(across, theirs[:, :2])
    fit = Similarity(flat.scale, np.vstack([flat.rotation @ axes[:2], up]), np.append(flat.shift, 0))
    return _Plan(fit, inliers, misses(flat, across, theirs[:, :2]), flat.scale * math.hypot(*spreads(across[inliers])))


def _check_mirroring(source: str, plan: _Plan, ours: np.ndarray, geodetic: np.ndarray, up: np.ndarray) -> list[str]:
    """Swapped columns or a lost sign mirror the cameras, which no rotation undoes unless they are in a line."""
    clear = max(2 * plan.clarity, _LEAST_SPREAD)
    swapped = geodetic[:, [1, 0, 2]]
    if np.abs(swapped[:, 1]).max() <= 90 and _plan(ours, LocalFrame.among(swapped).local(swapped), up).clarity > clear:
        raise InputError(f"{source}: latitude and longitude seem swapped, since the cameras fit far better so.")
    mirrored = _plan(ours, LocalFrame.among(geodetic).local(geodetic) * (-1, 1, 1), up).clarity
    if mirrored > clear:
        raise InputError(f"{source}: these places mirror the cameras. Are x and y swapped, or is a minus sign missing?")
    width, breadth = spreads(ours[plan.inliers] @ level_axes(up)[:2].T)
    if breadth > _IN_A_LINE * width:
        return []
    return ["the fixes are nearly in a line, so swapped columns or a missing minus would not show. Check the place."]


def _surer_level(ours: np.ndarray, theirs: np.ndarray, plan: _Plan, other: Level) -> tuple[Level, list[str]]:
    rows, level = plan.inliers & np.isfinite(theirs[:, 2]), other
    if rows.sum() < _FEWEST or not plan.spread:
        return other, []
    for _ in range(3):
        fitted = plan.fit(ours[rows])
        plane = robust_plane(fitted[:, :2], fitted[:, 2] - theirs[rows, 2])
        error = tilt_error(fitted[plane.inliers, :2], plane.residuals[plane.inliers])
        level = Level(tipped(plan.fit.rotation, plane.slopes), error, "the GPS heights")
        if error >= other.degrees:
            return other, []
        plan = _plan(ours, theirs, level.up)
    apart = degrees_between(level.up, other.up)
    if apart > _AT_ODDS * math.hypot(level.degrees, other.degrees):
        # A height that drifts steadily looks like a tilt, and fits well.
        return other, [f"the GPS heights would tilt the scene by {apart:.0f} degrees, so they are not used for level."]
    return level, []
