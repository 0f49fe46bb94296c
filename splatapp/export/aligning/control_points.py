"""Aligns a run by surveyed points, given in OpenDroneMap's gcp_list.txt."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from splatapp.capture.images.listing import some_of
from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.export.aligning.geodesy import LocalFrame, parse_crs, place_in_words
from splatapp.export.aligning.level import degrees_between, levels_without_gps
from splatapp.export.aligning.points import TRIANGULATED, Mark, Marker
from splatapp.export.aligning.result import Result, placed
from splatapp.export.aligning.similarity import Similarity, fitted, misses, robustly_fitted, spreads
from splatapp.export.aligning.tables import located, read_lines

_MOST_ROWS, _IN_A_LINE, _MEANINGLESS, _POOR = 20_000, 0.03, 0.1, 0.01  # the last three are shares of the points' spread
_OVERTURNED = 90.0  # degrees


@dataclass
class _Control:
    name: str
    geodetic: np.ndarray  # [3]
    marks: list[Mark] = field(default_factory=list)


def by_control_points(model: Model, marker: Marker, path: Path) -> Result:
    controls, warnings = _read(path, marker)
    is_fitted = np.array([not x.name.upper().startswith("CHK-") for x in controls], bool)
    if is_fitted.sum() < 3:
        raise InputError(f"{path}: {is_fitted.sum()} points are marked in posed photos, and 3 are needed.")
    geodetic, found = np.array([x.geodetic for x in controls]), [marker.found(x.marks) for x in controls]
    ours, theirs = np.array([x.point for x in found]), (frame := LocalFrame.among(geodetic)).local(geodetic)
    inliers = is_fitted.copy()
    fit, inliers[is_fitted] = robustly_fitted(ours[is_fitted], theirs[is_fitted])
    offsets, widths = theirs - fit(ours), spreads(theirs[inliers])
    rms = float(np.sqrt(np.square(offsets[inliers]).sum(1).mean()))
    if widths[1] <= _IN_A_LINE * widths[0]:
        raise InputError(f"{path}: the points lie in a line, which leaves the tilt about it open. Add one to the side.")
    _refuse_if_mirrored(path, model, fit, ours[inliers], geodetic[inliers], rms)
    if rms > _MEANINGLESS * widths[0]:
        raise InputError(
            f"{path}: the points miss their marks by {rms:.2f} m, and spread only {widths[0]:.2f} m. "
            "Check that the pixels are of these photos at this size, and that no two points are mixed up."
        )
    alignment, place = placed(model, fit, frame)

    lines = []
    for control, each, (east, north, up), is_inlier in zip(controls, found, offsets, inliers, strict=True):
        how = f"{len(each.used)} marks" if each.how == TRIANGULATED else f"1 mark, {each.how}"
        residual = f"{east:+.3f} east, {north:+.3f} north, {up:+.3f} up"
        lines.append(("Point", f"{control.name}: {residual} ({how}){'' if is_inlier else ', not fitted'}"))
        if each.how == TRIANGULATED and (slips := [x for x in control.marks if not any(x is y for y in each.used)]):
            warnings += [
                f"{x.where}: this mark is far from the other marks of its point, and is not used." for x in slips
            ]
    if left_out := [x.name for x, is_wrong in zip(controls, is_fitted & ~inliers, strict=True) if is_wrong]:
        warnings.append(f"{len(left_out)} of the points ({some_of(left_out)}) do not fit the others, and are left out.")
    count = int(inliers.sum())
    noise = rms / np.sqrt(3 * count - 7)  # of the mean, in one direction
    lines += [
        ("Residual", f"{rms:.3f} m rms, over {count} points"),
        ("Scale", f"1 unit is {fit.scale:.5g} m, give or take {noise / np.hypot(*widths[:2]):.2%}"),
        ("Level", f"give or take {np.degrees(noise / widths[1]):.2f} degrees"),
        ("Place", place_in_words(place.longitude, place.latitude)),
    ]
    if count < 5:
        warnings.append(f"with {count} points, a wrong one can hide in the fit. Five or more check each other.")
    if rms > _POOR * widths[0]:
        warnings.append("the residual is large for a survey. Check the marks; if they are right, the model is bent.")
    return Result(fit.scale, alignment, place, lines, warnings)


def _refuse_if_mirrored(
    path: Path, model: Model, fit: Similarity, ours: np.ndarray, geodetic: np.ndarray, rms: float
) -> None:
    """Mirrored points on flat ground fit perfectly, with the scene upside down. Others hardly fit."""
    mirrors = [LocalFrame.among(geodetic).local(geodetic) * (-1, 1, 1)]
    if np.abs(geodetic[:, 0]).max() <= 90:
        mirrors.append(LocalFrame.among(geodetic[:, [1, 0, 2]]).local(geodetic[:, [1, 0, 2]]))
    up = levels_without_gps(model)[0].up
    upright = [(x, y) for x in mirrors if degrees_between((y := fitted(ours, x)).rotation[2], up) < _OVERTURNED]
    better = any(3 * np.sqrt(np.square(misses(y, ours, x)).mean()) < rms for x, y in upright)
    if better or (upright and degrees_between(fit.rotation[2], up) > _OVERTURNED):
        raise InputError(
            f"{path}: these points mirror the scene, so their first two columns seem swapped. "
            "Longitude or easting comes first, and then latitude or northing."
        )


def _read(path: Path, marker: Marker) -> tuple[list[_Control], list[str]]:
    header, *lines = read_lines(path)
    crs = parse_crs(header.where, header.text.rstrip(",;"))
    if len(lines) > _MOST_ROWS:
        raise InputError(f"{path}: this has {len(lines):,} rows, and the limit is {_MOST_ROWS:,}.")
    rows = [line.words() for line in lines]
    if short := [line for line, words in zip(lines, rows, strict=True) if len(words) < 6]:
        raise InputError(f"{short[0].where}: a row is x, y and z, the pixel's x and y, and the photo's name.")
    numbers = np.array([line.numbers(words[:5]) for line, words in zip(lines, rows, strict=True)])
    controls: dict[tuple[float, ...], _Control] = {}
    unknown = []
    for line, words, row, geodetic in zip(lines, rows, numbers, located(crs, numbers[:, :3], lines), strict=True):
        # The photo's name may hold spaces, so it ends with the first word that has an extension.
        end = next((index for index in range(5, len(words)) if re.search(r"\.[a-zA-Z]\w*$", words[index])), 5) + 1
        if not marker.names.matches(photo := " ".join(words[5:end])):
            unknown.append(photo)
            continue
        name = " ".join(words[end:]) or f"number {len(controls) + 1}"
        controls.setdefault(tuple(row[:3]), _Control(name, geodetic)).marks.append(
            marker.mark(line.where, photo, row[3:])
        )
    if unknown and len(controls) < 3:
        marker.names.only(str(path), unknown[0])
    warning = f"{path}: {len(unknown)} marks are in photos that have no pose ({some_of(sorted(set(unknown)))})."
    return list(controls.values()), [warning] if unknown else []
