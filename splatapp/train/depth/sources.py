"""Chooses the known depths of a run, and checks that depth maps fit its poses."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from splatapp.capture.capture import Capture
from splatapp.capture.point_cloud import Cloud
from splatapp.capture.views import View
from splatapp.config.options import Config
from splatapp.core.camera import spread_over, unproject
from splatapp.core.errors import InputError
from splatapp.core.progress import Warn
from splatapp.train.depth.samples import Samples, from_map, from_map_if_intact, from_points
from splatapp.train.init.given import read_init

_CHECKED_MAPS, _FEWEST_COMPARISONS, _MOST_POINTS = 12, 100, 300_000
_TOLERANCE, _LEAST_AGREEMENT = 0.03, 0.3  # in log depth, and the share of comparisons; the rest may be hidden
_NEARLY = 0.9
_SAME_PLACE = 0.008  # of the photo's side


def depth_source(config: Config, capture: Capture, train_views: Sequence[int], warn: Warn) -> str:
    """The value of `depth_from`. One that was asked for and is not there is an InputError."""
    wanted, mapped = config.depth_from, [capture.views[view] for view in train_views if capture.views[view].depth]
    if wanted == "maps" or (wanted is None and mapped):
        try:
            _require_intact(mapped, warn)
            map_scale(capture, train_views)
            return "maps"
        except InputError as error:
            if wanted:
                raise
            warn(f"the depth maps are not used. {error}")
    if wanted == "init" or (wanted is None and config.surfaces):
        if len(known_points("init", config, capture)):
            return "init"
        if wanted:
            raise InputError("depth_from is init, but no point cloud is given with --init.")
    if wanted == "points" and not len(capture.points):
        raise InputError(f"{capture.root}: depth_from is points, but the capture has none.")
    return wanted or ("points" if config.surfaces and len(capture.points) else "off")


def known_points(source: str, config: Config, capture: Capture) -> np.ndarray:  # [P, 3] in the capture's coordinates
    points = capture.points
    if source == "init":
        given = read_init(config.init, lambda _: None) if config.init else None  # seeding gives its warnings
        points = given.points if isinstance(given, Cloud) else points[:0]
    return points[:: 1 + len(points) // _MOST_POINTS]


def map_scale(capture: Capture, train_views: Sequence[int]) -> float:
    """The factor that brings the depth maps to the poses' units. Maps that no factor makes fit are an InputError."""
    views = [capture.views[view] for view in train_views if capture.views[view].depth]
    if not views:
        raise InputError(f"{capture.root}: depth_from is maps, but no training photo has a depth map.")
    points, read = capture.points[:: 1 + len(capture.points) // _MOST_POINTS], cache(from_map_if_intact)
    fit = _fit(views, points, read)
    along_rays = _fit(views, points, lambda view: _as_if_along_rays(view, read(view)))
    if fit.agreement < max(_LEAST_AGREEMENT, _NEARLY * along_rays.agreement):
        raise InputError(
            f"{capture.root}: its depth maps do not agree with {fit.witness}.\nThey must hold depth along the camera's "
            "axis, in one unit, such as millimetres beside poses in metres. Distance along each ray, and relative or "
            "inverse depth, do not do."
        )
    return float(np.exp(fit.shift))


class _Fit(NamedTuple):
    agreement: float  # the share of the comparisons
    shift: float  # in log depth
    witness: str


def _fit(views: Sequence[View], points: np.ndarray, read: Callable[[View], Samples]) -> _Fit:
    checked = spread_over(views, _CHECKED_MAPS)
    ratios = np.sort(np.concatenate([_log_ratios(from_points(x.camera, points), read(x)) for x in checked]))
    shift, witness = 0.0, "its points"
    if len(ratios) >= _FEWEST_COMPARISONS:  # SfM has no scale, so the commonest ratio to its points is taken
        first = (np.searchsorted(ratios, ratios + _TOLERANCE) - np.arange(len(ratios))).argmax()
        shift = float(np.median(ratios[np.abs(ratios - ratios[first] - _TOLERANCE / 2) < _TOLERANCE]))
    else:
        ratios = np.concatenate([np.zeros(0), *_between_maps(checked, views, read)])
        witness = "each other under its poses"
    return _Fit(float((np.abs(ratios - shift) < _TOLERANCE).sum() / max(len(ratios), 1)), shift, witness)


def _as_if_along_rays(view: View, samples: Samples) -> Samples:
    """Distances from the camera are right in the middle of a photo, and so could pass for depths."""
    k = view.camera
    slopes = (samples.places * (k.width, k.height) - (k.cx, k.cy)) / (k.fx, k.fy)
    return Samples(samples.places, samples.depths / np.sqrt(1 + np.square(slopes).sum(1)))


def _require_intact(views: Sequence[View], warn: Warn) -> None:
    """A few damaged maps are left out. Training would otherwise meet them only when it came to their photos."""
    errors = []
    for view in views:
        try:
            from_map(view)
        except InputError as error:
            errors.append(error)
    if 2 * len(errors) > len(views):
        raise errors[0]
    if errors:
        warn(f"{len(errors)} of {len(views)} depth maps are not used. {errors[0]}")


def _between_maps(
    checked: Sequence[View], views: Sequence[View], read: Callable[[View], Samples]
) -> Iterator[np.ndarray]:
    """Against a photo that is a few places away, since with no parallax any scale would fit."""
    positions = np.array([view.camera.position for view in views])
    for view in checked if len(views) > 1 else ():
        nearest = np.linalg.norm(positions - view.camera.position, axis=1).argsort(kind="stable")
        other, (places, depths) = views[nearest[min(max(2, len(views) // 20), len(views) - 1)]], read(view)
        points = unproject(view.camera, places * (view.camera.width, view.camera.height), depths)
        yield _log_ratios(from_points(other.camera, points), read(other))


def _log_ratios(first: Samples, second: Samples) -> np.ndarray:
    if not (len(first.depths) and len(second.depths)):
        return np.zeros(0)
    gaps, nearest = KDTree(second.places).query(first.places)
    return np.log(first.depths / second.depths[nearest])[gaps < _SAME_PLACE]
