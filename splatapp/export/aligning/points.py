"""Points of the scene that are marked in photos."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splatapp.capture.capture import Capture
from splatapp.capture.marks import PhotoNames, rays_through, views_by_photo
from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.export.aligning.matching import matched
from splatapp.export.picking import surface_point
from splatapp.render.renderer import Renderer

_LEAST_PARALLAX = np.radians(3)
_STRAY = 0.01  # of a photo's longer side: a mark that is further from the others' point is a slip
_MOST_PAIRS = 200
TRIANGULATED, MATCHED, ON_SURFACE = "triangulated", "matched in the photos near it", "on the rendered surface"


class Mark(NamedTuple):
    where: str  # for messages
    photo: str
    camera: Camera  # at the photo's full size, in the model's coordinates
    slopes: np.ndarray  # [2] x/z and y/z

    @property
    def direction(self) -> np.ndarray:  # [3] unit
        ray = np.append(self.slopes, 1) @ self.camera.viewmat[:3, :3]
        return ray / np.linalg.norm(ray)

    def miss(self, point: np.ndarray) -> float:  # [3] -> pixels
        x, y, z = self.camera.viewmat[:3] @ np.append(point, 1)
        return float(np.hypot(x / z - self.slopes[0], y / z - self.slopes[1]) * self.camera.fx) if z > 0 else np.inf

    def fits(self, point: np.ndarray) -> bool:  # [3]
        return self.miss(point) < _STRAY * max(self.camera.width, self.camera.height)


class Found(NamedTuple):
    point: np.ndarray  # [3] in the model's coordinates
    used: list[Mark]
    how: str


class Marker:
    def __init__(self, capture: Capture, renderer: Renderer) -> None:
        self._renderer, self._trained = renderer, {view.name: view.camera for view in renderer.model.views}
        self._views = {
            view.name: replace(view, camera=replace(view.camera, viewmat=self._trained[view.name].viewmat))
            for view in capture.views
            if view.name in self._trained
        }
        self._photos = views_by_photo(self._views.values())
        self.names = PhotoNames(self._photos)

    def mark(self, where: str, photo: str, pixel: Sequence[float]) -> Mark:
        view, rays = rays_through(where, self._photos[self.names.only(where, photo)], np.array([pixel]))
        return Mark(where, view.name, view.camera, rays[0])

    def found(self, marks: Sequence[Mark]) -> Found:
        """Where the rays that agree meet; or, if they are all one ray or nearly, where that meets the surface."""
        apart = (
            x for x in itertools.combinations(marks, 2) if x[0].direction @ x[1].direction < np.cos(_LEAST_PARALLAX)
        )
        if pairs := list(itertools.islice(apart, _MOST_PAIRS)):
            used = max(([mark for mark in marks if mark.fits(point)] for point in map(_meeting, pairs)), key=len)
            if len(used) < 2:
                raise InputError(
                    f"{marks[0].where}: the marks in {pairs[0][0].photo} and {pairs[0][1].photo} are not of one point."
                )
            return Found(_meeting(used), used, TRIANGULATED)
        rendered = self.on_surface(mark := marks[0])
        better = matched(rendered, self._views[mark.photo], list(self._views.values()))
        return Found(rendered, [mark], ON_SURFACE) if better is None else Found(better, [mark], MATCHED)

    def on_surface(self, mark: Mark) -> np.ndarray:  # [3]
        camera = self._trained[mark.photo]
        across, down = (mark.slopes * (camera.fx, camera.fy) + (camera.cx, camera.cy)) / (camera.width, camera.height)
        if (point := surface_point(self._renderer, None, camera, (across, down))) is None:
            raise InputError(f"{mark.where}: the model has no surface there. Mark the point in a second photo too.")
        return camera.position + mark.direction * ((point - camera.position) @ mark.direction)


def _meeting(marks: Sequence[Mark]) -> np.ndarray:  # [3]
    """The point nearest to all the rays."""
    across = np.array([np.eye(3) - np.outer(mark.direction, mark.direction) for mark in marks])
    positions = np.array([mark.camera.position for mark in marks])
    return np.linalg.lstsq(across.sum(0), np.einsum("nij,nj->i", across, positions), rcond=None)[0]
