"""Finds poses that were written in another convention than their file's, which would train only fog."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from splatapp.capture.images.optics import read_thumbnail
from splatapp.capture.views import View
from splatapp.core.camera import Camera, locate, spread_over, thumbnail_camera
from splatapp.core.errors import InputError
from splatapp.core.faces import looks_ahead

_FLIP = np.diag([1.0, -1.0, -1.0, 1.0])
_FACE_AWAY = (
    "the cameras face away from the scene, as they do when OpenCV's and OpenGL's axes are mixed up",
    "Negate the second and third columns of each camera-to-world matrix.",
)
_INVERTED = (
    "the poses are inverted: they are world to camera where camera to world is meant, or the other way round",
    "Invert each matrix. If it has OpenCV's axes and should have OpenGL's, then negate its second and third columns.",
)
# From the world-to-camera matrix that was read to the one that may have been meant. The first takes it as it is.
_READINGS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda m: m,
    lambda m: _FLIP @ m,
    np.linalg.inv,
    lambda m: _FLIP @ np.linalg.inv(m),
)
_PAIRS, _PIXELS, _CORNERS, _RADIUS = 6, 40_000, 300, 4
_ALIKE, _DISTINCT = 0.8, 0.6  # a correlation; and the best mismatch as a share of the next
_MISS = 1.5  # pixels
_FEWEST_MATCHES, _MUCH_BETTER = 30, 4


def refuse_wrong_convention(poses: Path, views: Sequence[View], points: np.ndarray) -> None:  # [P, 3]
    """Photos are looked at only if the points do not vouch for the cameras. Facing outwards is no fault in itself."""
    views = [view for view in views if looks_ahead(view.name)]
    cameras, points = [view.camera for view in spread_over(views, 64)], points[:: max(1, len(points) // 2000)]
    seen = [sum(locate(replace(k, viewmat=read(k.viewmat)), points)[2].sum() for k in cameras) for read in _READINGS]
    if seen[0] > 1.2 * max(seen[1:]):
        return
    pairs = _matched_pairs(views)
    fits = [sum(_agreeing(read(a.viewmat), read(b.viewmat), x, y, a.fx) for a, b, x, y in pairs) for read in _READINGS]
    matches, (cause, fix) = sum(len(x) for _, _, x, _ in pairs), _FACE_AWAY if np.argmax(fits) == 1 else _INVERTED
    if max(fits) >= max(_FEWEST_MATCHES, matches / 2, _MUCH_BETTER * fits[0]):
        raise InputError(
            f"{poses}: {cause}.\n{fix} Of {matches} matches between photos, {max(fits)} then fit, not {fits[0]}."
        )
    if matches < _FEWEST_MATCHES and seen[1] > max(20 * seen[0], max(10, len(points) / 10) * len(cameras)):
        raise InputError(f"{poses}: {_FACE_AWAY[0]}.\n{_FACE_AWAY[1]} The capture's points lie behind them.")


def _matched_pairs(views: Sequence[View]) -> list[tuple[Camera, Camera, np.ndarray, np.ndarray]]:  # rays [m, 3] each
    """A few photos, each with the one that is most like it in place and direction."""
    places = np.array([view.camera.position for view in views])
    turns = np.array([view.camera.viewmat[:3, :3].ravel() for view in views])
    spread, pairs = np.linalg.norm(places.std(0)) or 1.0, []
    for first in spread_over(range(len(views)), _PAIRS):
        apart = np.linalg.norm(places - places[first], axis=1) / spread
        unlike = np.where(apart > 0.02, apart + np.linalg.norm(turns - turns[first], axis=1), np.inf)
        both = [views[first], views[int(unlike.argmin())]]
        a, b = (thumbnail_camera(view.camera, _PIXELS) for view in both)
        if unlike.min() == np.inf or min(a.width, a.height, b.width, b.height) < 12 * _RADIUS:
            continue
        (x, ours), (y, theirs) = _corners(both[0], a), _corners(both[1], b)
        if min(len(x), len(y)) > 1:
            likeness = ours @ theirs.T
            second, best = np.sort(likeness, axis=1)[:, -2:].T
            kept = (best > _ALIKE) & (1 - best < _DISTINCT * (1 - second))
            pairs.append((a, b, _rays(a, x[kept]), _rays(b, y[likeness.argmax(1)[kept]])))
    return pairs


def _corners(view: View, k: Camera) -> tuple[np.ndarray, np.ndarray]:  # pixels [n, 2], unit patches [n, D]
    from scipy import ndimage  # it is slow to import

    grey, (rows, columns) = read_thumbnail(view.path, view.orientation), np.indices((k.height, k.width)) + 0.5
    places = np.array(view.project((columns - k.cx) / k.fx, (rows - k.cy) / k.fy))[::-1] * len(grey) / view.lens.height
    smooth = ndimage.gaussian_filter(ndimage.map_coordinates(grey, np.nan_to_num(places) - 0.5, order=1), 0.8)
    dy, dx = np.gradient(smooth)
    xx, yy, xy = (ndimage.gaussian_filter(x, 1.5) for x in (dx * dx, dy * dy, dx * dy))
    strength = xx + yy - np.hypot(xx - yy, 2 * xy)
    inner = (slice(_RADIUS, -_RADIUS),) * 2
    peaks = np.argwhere(((strength == ndimage.maximum_filter(strength, 5)) & (strength > 2))[inner])
    peaks = peaks[np.argsort(-strength[inner][tuple(peaks.T)], kind="stable")[:_CORNERS]]
    side = 2 * _RADIUS + 1
    patches = np.lib.stride_tricks.sliding_window_view(smooth, (side, side))[tuple(peaks.T)].reshape(-1, side * side)
    patches = patches - patches.mean(1, keepdims=True)
    return peaks[:, ::-1] + _RADIUS + 0.5, patches / np.linalg.norm(patches, axis=1, keepdims=True).clip(min=1e-6)


def _rays(camera: Camera, pixels: np.ndarray) -> np.ndarray:  # [n, 2] -> [n, 3] unit, in the camera's axes
    rays = np.column_stack([(pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(len(pixels))])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _agreeing(first: np.ndarray, second: np.ndarray, x: np.ndarray, y: np.ndarray, focal: float) -> int:
    """How many pairs of rays [m, 3] meet in front of the two cameras [4, 4], or at infinity."""
    relative = first @ np.linalg.inv(second)
    base, y = relative[:3, 3] / max(np.linalg.norm(relative[:3, 3]), 1e-30), y @ relative[:3, :3].T
    normals = np.cross(base, x)
    off_plane = np.abs((normals * y).sum(1)) / np.linalg.norm(normals, axis=1).clip(min=1e-9)
    parallax = np.arccos((y @ base).clip(-1, 1)) - np.arccos((x @ base).clip(-1, 1))
    same_side = (normals * np.cross(base, y)).sum(1) > 0
    return int((same_side & (off_plane * focal < _MISS) & (parallax * focal > -_MISS)).sum())
