"""What lies under the pointer: a point of the scene's surface, and the plane round it."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from splatapp.core.camera import Camera, unproject
from splatapp.render.renderer import Renderer
from splatapp.render.surfaces import median_depth

_REACH = 6  # pixels; a click may just miss a thin thing
_FLOOR_SIDE, _FLOOR_WINDOW = 200, 0.15  # pixels, and a share of that
_PLANES_TRIED, _ON_PLANE = 300, 0.005  # a share of the distance to the point


def surface_point(
    renderer: Renderer, shown: Tensor | None, camera: Camera, at: tuple[float, float]
) -> np.ndarray | None:
    """The point [3] that is seen `at` a share of the way across and down the picture, if there is one."""
    x, y, side = at[0] * camera.width, at[1] * camera.height, 2 * _REACH + 1
    window = replace(camera, cx=camera.cx - x + side / 2, cy=camera.cy - y + side / 2, width=side, height=side)
    points, pixels = _surface(renderer, shown, window)
    return points[np.square(pixels - side / 2).sum(1).argmin()] if len(points) else None


def floor_at(
    renderer: Renderer, shown: Tensor | None, camera: Camera, at: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray] | None:
    """A point [3] of the plane that is seen there, and its unit normal [3] on the camera's side.

    Points near the click propose planes, and the whole picture votes, so a floor is as true as it is wide.
    """
    if (clicked := surface_point(renderer, shown, camera, at)) is None:
        return None
    zoom = _FLOOR_SIDE / max(camera.width, camera.height)
    width, height = max(1, round(camera.width * zoom)), max(1, round(camera.height * zoom))
    small = replace(camera, fx=camera.fx * zoom, fy=camera.fy * zoom, cx=width / 2, cy=height / 2)
    points, pixels = _surface(renderer, shown, replace(small, width=width, height=height))
    points -= clicked
    near = points[np.hypot(*(pixels - np.multiply(at, (width, height))).T) < _FLOOR_WINDOW * _FLOOR_SIDE]
    if len(near) < 10:
        return None
    span = np.linalg.norm(clicked - camera.position) * min(1.0, max(camera.width, camera.height) / camera.fx)
    a, b, c = near[np.random.default_rng(0).integers(len(near), size=(3, _PLANES_TRIED))]
    normals = np.cross(b - a, c - a)
    lengths = np.linalg.norm(normals, axis=1)
    normals /= lengths.clip(min=1e-300)[:, None]
    offsets, tolerance = (normals * a).sum(1), _ON_PLANE * span
    votes = (np.abs(points[::4] @ normals.T - offsets) < tolerance).sum(0)
    votes[(lengths == 0) | (np.abs(offsets) > 3 * tolerance)] = 0
    if not votes.any():
        return None
    normal, offset = normals[votes.argmax()], offsets[votes.argmax()]
    for _ in range(3):
        on_plane = points[np.abs(points @ normal - offset) < tolerance]
        normal = np.linalg.svd(on_plane - on_plane.mean(0), full_matrices=False)[2][-1]
        offset = on_plane.mean(0) @ normal
    return clicked + offset * normal, normal if normal @ (camera.position - clicked) > 0 else -normal


def _surface(renderer: Renderer, shown: Tensor | None, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The points [P, 3] that the camera sees, and their pixels [P, 2]."""
    frame, owners = renderer.draw_surface(camera, shown=shown)
    rows, columns = np.nonzero(owners.numpy() >= 0)
    pixels = np.column_stack([columns, rows]) + 0.5
    return unproject(camera, pixels, median_depth(frame, camera).numpy()[rows, columns]), pixels
