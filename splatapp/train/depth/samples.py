"""The known depths in one view, at a few thousand places."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splatapp.capture.images.depth_maps import sample_depths
from splatapp.capture.lens import EQUIRECTANGULAR
from splatapp.capture.views import View
from splatapp.core.camera import Camera, locate, thumbnail_camera
from splatapp.core.errors import InputError

MOST_SAMPLES = 8192
_MOST_GRAZING = 0.2


class Samples(NamedTuple):
    places: np.ndarray  # [n, 2] from 0 to 1, across and down the undistorted photo
    depths: np.ndarray  # [n] camera z


def from_map(view: View) -> Samples:
    """In the map's stated unit. A view with no map has none."""
    if view.depth is None:
        return Samples(np.zeros((0, 2)), np.zeros(0))
    grid, size = thumbnail_camera(view.camera, MOST_SAMPLES), (view.lens.width, view.lens.height)
    pixels = np.indices((grid.height, grid.width))[::-1].reshape(2, -1).T + 0.5
    x, y = (pixels[:, 0] - grid.cx) / grid.fx, (pixels[:, 1] - grid.cy) / grid.fy
    depths = sample_depths(view.depth, np.nan_to_num(np.stack(view.project(x, y), 1)) / size, size, view.orientation)
    if view.face:  # A panorama's map holds distances, and any other holds z along the lens's axis.
        lengths = np.sqrt(1 + x * x + y * y) if view.lens.model is EQUIRECTANGULAR else view.face.rays(x, y)[2]
        depths /= np.where(view.face.holds(view.lens, x, y) & (lengths > _MOST_GRAZING), lengths, np.nan)
    known = np.isfinite(depths)
    return Samples(pixels[known] / (grid.width, grid.height), depths[known])


def from_map_if_intact(view: View) -> Samples:
    try:
        return from_map(view)
    except InputError:  # `depth_source` has warned of it
        return from_map(replace(view, depth=None))


def from_points(camera: Camera, points: np.ndarray) -> Samples:  # [P, 3]
    """The nearest point in each cell of a grid over the photo, which drops most of what a dense scan hides."""
    grid = thumbnail_camera(camera, MOST_SAMPLES)
    pixels, depths, inside = locate(grid, points)
    order = np.flatnonzero(inside)[depths[inside].argsort(kind="stable")]
    across, down = pixels[order].astype(int).T
    nearest = order[np.unique(down * grid.width + across, return_index=True)[1]]
    return Samples(pixels[nearest] / (grid.width, grid.height), depths[nearest])
