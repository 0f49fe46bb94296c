"""Moves a point along its ray to where the photos agree, since a rendered surface may be a percent or two off."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import map_coordinates

from splatapp.capture.images.decode import opened, stored_pixels
from splatapp.capture.images.orientation import apply_orientation
from splatapp.capture.views import View
from splatapp.core.camera import locate

_REACH, _DEPTHS = 0.03, 121  # a share of the depth, each way
_RADIUS, _PATCH_SIDE = 5, 1000  # pixels, of a photo that is reduced to about this side
_NEIGHBOURS, _PARALLAX = 6, np.radians([3, 35])
_SLANTS = (-1.4, -0.6, 0.0, 0.6, 1.4)  # tangents: the surface's slope is searched too
_ALIKE, _SHARP, _TEXTURE = 0.8, 2.0, 2.0  # a correlation; a ratio of mismatches; and grey levels


def matched(point: np.ndarray, own: View, others: Sequence[View]) -> np.ndarray | None:  # [3] -> [3]
    """None where the photos show no texture, or do not agree. The views' cameras are in the point's coordinates."""
    ray = point - own.camera.position
    if len(neighbours := _neighbours(point, ray, others)) < 2:
        return None
    right, down, forward = own.camera.viewmat[:3, :3]
    steps = np.indices((2 * _RADIUS + 1,) * 2).reshape(2, -1).T - _RADIUS  # [P, 2]
    offsets = steps * _reduction(own) / own.camera.fx
    rays = ray + (ray @ forward) * (offsets @ np.array([right, down]))
    weights = np.exp(-np.square(steps).sum(1) / _RADIUS**2)
    patch, contrast = _normalised(_greys(own, own.camera.position + rays), weights / weights.sum())
    if not contrast > _TEXTURE:
        return None
    slants = np.array([(x, y) for x in _SLANTS for y in _SLANTS])
    factors = np.linspace(1 - _REACH, 1 + _REACH, _DEPTHS)
    planes = factors[:, None, None] / (1 - slants @ offsets.T)  # [D, S, P]
    candidates = own.camera.position + planes[..., None] * rays
    likeness = [_normalised(_greys(view, candidates), weights / weights.sum())[0] @ patch for view in neighbours]
    # The better half vote, since the others may have something in the way.
    scores = np.sort(np.nan_to_num(likeness, nan=-1), axis=0)[-max(2, len(neighbours) // 2) :].mean(0).max(1)
    best = int(scores.argmax())
    # An edge that runs the way the cameras moved matches at any depth.
    is_sharp = 1 - max(scores[0], scores[-1]) > _SHARP * (1 - scores[best]) + 0.01
    return own.camera.position + factors[best] * ray if scores[best] > _ALIKE and is_sharp else None


def _neighbours(point: np.ndarray, ray: np.ndarray, views: Sequence[View]) -> list[View]:
    def parallax(view: View) -> float:
        other = point - view.camera.position
        return float(np.arctan2(np.linalg.norm(np.cross(ray, other)), ray @ other))

    showing = [x for x in views if _PARALLAX[0] < parallax(x) < _PARALLAX[1] and locate(x.camera, point[None])[2][0]]
    return sorted(showing, key=parallax)[:_NEIGHBOURS]


def _reduction(view: View) -> int:
    return max(1, max(view.lens.width, view.lens.height) // _PATCH_SIDE)


def _greys(view: View, points: np.ndarray) -> np.ndarray:  # [..., 3] -> [...], NaN outside the photo
    with opened(view.path) as image:
        grey = apply_orientation(stored_pixels(image), view.orientation).convert("L").reduce(_reduction(view))
    x, y, z = np.moveaxis(points @ view.camera.viewmat[:3, :3].T + view.camera.viewmat[:3, 3], -1, 0)
    places = np.array(view.project(x / z, y / z))[::-1] / _reduction(view) - 0.5
    return map_coordinates(np.asarray(grey, np.float32), np.nan_to_num(places, nan=-9), order=1, cval=np.nan)


def _normalised(greys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [..., P], [P]
    """Patches whose dot products are weighted correlations, and their standard deviations."""
    centred = (greys - (greys @ weights)[..., None]) * np.sqrt(weights)
    deviations = np.linalg.norm(centred, axis=-1)
    return centred / deviations.clip(min=1e-6)[..., None], deviations
