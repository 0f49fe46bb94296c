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

_FLIP, _HALF_TURN = np.diag([1.0, -1.0, -1.0, 1.0]), np.diag([-1.0, 1.0, -1.0, 1.0])
_FACE_AWAY = (
    "the cameras face away from the scene, as they do when OpenCV's and OpenGL's axes are mixed up.\n"
    "Negate the second and third columns of each camera-to-world matrix."
)
_INVERTED = (
    "the poses are inverted: they are world to camera where camera to world is meant, or the other way round.\n"
    "Invert each matrix. If it has OpenCV's axes and should have OpenGL's, then negate its second and third columns."
)
_TURNED = "the cameras face away from the scene.\nNegate the first and third columns of each camera-to-world matrix."
_TRANSPOSED = "the cameras are in place, but their rotations are transposed.\nTranspose each 3x3 rotation."


def _transposed(viewmat: np.ndarray) -> np.ndarray:  # [4, 4]
    to_world = np.linalg.inv(viewmat)
    to_world[:3, :3] = viewmat[:3, :3]
    return np.linalg.inv(to_world)


# From the world-to-camera matrix that was read to the one that may have been meant. The first takes it as it is.
_SLIPS: tuple[tuple[Callable[[np.ndarray], np.ndarray], str], ...] = (
    (lambda m: m, ""),
    (lambda m: _FLIP @ m, _FACE_AWAY),
    (np.linalg.inv, _INVERTED),
    (lambda m: _FLIP @ np.linalg.inv(m), _INVERTED),
    (lambda m: _HALF_TURN @ m, _TURNED),
    (lambda m: _FLIP @ _transposed(_FLIP @ m), _TRANSPOSED),
    (_transposed, _TRANSPOSED),
)
_READINGS = [read for read, _ in _SLIPS]
_PAIRS, _PIXELS, _CORNERS, _RADIUS = 6, 40_000, 300, 4
_ALIKE, _DISTINCT = 0.8, 0.6  # a correlation; and the best mismatch as a share of the next
_MISS = 1.5  # pixels
_FEWEST_MATCHES, _MUCH_BETTER = 30, 4
_MANY, _HARDLY_ANY = 0.25, 0.05  # shares of the matches, many of which are wrong where photos are far apart


def check_facing(poses: Path, views: Sequence[View], points: np.ndarray) -> list[str]:  # [P, 3]
    """Refuses a known slip, and warns of poses that fit in no reading. Facing outwards is no fault in itself.

    Photos are looked at only if the points do not vouch for the cameras.
    """
    views = [view for view in views if looks_ahead(view.name)]
    cameras, points = [view.camera for view in spread_over(views, 64)], points[:: max(1, len(points) // 2000)]
    seen = [sum(locate(replace(k, viewmat=read(k.viewmat)), points)[2].sum() for k in cameras) for read in _READINGS]
    if seen[0] > 1.2 * max(seen[1:]):
        return []
    pairs = _matched_pairs(views)
    fits = [sum(_agreeing(read(a.viewmat), read(b.viewmat), x, y, a.fx) for a, b, x, y in pairs) for read in _READINGS]
    matches, best = sum(len(x) for _, _, x, _ in pairs), int(np.argmax(fits))
    counted = f"Of {matches} matches between photos, {fits[best]}"
    if fits[best] >= max(_FEWEST_MATCHES, _MANY * matches, _MUCH_BETTER * fits[0]):
        raise InputError(f"{poses}: {_SLIPS[best][1]} {counted} then fit, not {fits[0]}.")
    if matches < _FEWEST_MATCHES and seen[1] > max(20 * seen[0], max(10, len(points) / 10) * len(cameras)):
        raise InputError(f"{poses}: {_FACE_AWAY} The capture's points lie behind them.")
    if fits[best] < _HARDLY_ANY * matches and matches > _MUCH_BETTER * _FEWEST_MATCHES:
        return [f"{poses}: the poses may be of other photos, or in unknown axes. {counted} fit them."]
    return []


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
