"""The visual hull: the space that the photos' masks agree the subject may fill."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from splatapp.core.camera import Camera, locate, thumbnail_camera
from splatapp.core.standing import Support

_VOXELS, _MARGIN = 700_000, 0.3  # the margin is a share of the longest side of what is known already
_LEAST_INSIDE, _MOST_OUTSIDE = 0.4, 0.1  # shares of the views that face a voxel
_HIDDEN_BY = 0.06  # the share of a voxel's depth by which a surface must be nearer, to hide it
_APART = 0.2  # of the hull's longest side
_COVER_CELLS, _COVERING = 3000, 3  # in a photo, and the points in one that cover it


class Witness(NamedTuple):
    camera: Camera
    mask: np.ndarray  # [h, w] bool
    inverse_depth: np.ndarray  # of any size, and NaN where unknown


class Hull(NamedTuple):
    points: np.ndarray  # [n, 3] on its surface
    spacing: float


def carve(witnesses: Iterable[Witness], known: np.ndarray, support: Support | None) -> Hull:  # [k, 3]
    """Round the `known` points. A view that has something else in front of a voxel has no say about it."""
    low, high = np.quantile(known, [0.005, 0.995], axis=0)
    margin = _MARGIN * (high - low).max()
    spacing = float(np.prod(high - low + 2 * margin) / _VOXELS) ** (1 / 3)
    shape = tuple(np.ceil((high - low + 2 * margin) / spacing).astype(int))
    voxels = (low - margin + (np.indices(shape).reshape(3, -1).T + 0.5) * spacing).astype(np.float32)
    faced, inside, outside = np.zeros((3, len(voxels)), np.int16)
    for camera, mask, inverse_depth in witnesses:
        pixels, depths, held = locate(camera, voxels)
        places = pixels[held] / (camera.width, camera.height)
        masked, hidden = _at(mask, places), _at(inverse_depth, places) * depths[held] > 1 + _HIDDEN_BY
        faced += held
        inside[held] += masked
        outside[held] += ~masked & ~hidden
    solid = (inside > _LEAST_INSIDE * np.maximum(faced, faced.max() / 2)) & (outside <= _MOST_OUTSIDE * faced)
    if support:
        solid &= support.heights(voxels) > 0
    pieces = ndimage.label(solid.reshape(shape))[0]
    sizes = np.bincount(pieces[pieces > 0], minlength=1)
    kept = (sizes > 0.1 * sizes.max())[pieces]
    return Hull(voxels[(kept & ~ndimage.binary_erosion(kept)).ravel()].astype(float), spacing)


def silhouette(hull: Hull, camera: Camera) -> np.ndarray:  # [h, w] bool
    pixels, depths, held = locate(camera, hull.points)
    marks = np.zeros((camera.height, camera.width), bool)
    if held.any():
        marks[tuple(pixels[held].astype(int).T[::-1])] = True
        side = 2 * int(np.ceil(hull.spacing * camera.fx / np.median(depths[held]))) + 1
        marks = ndimage.minimum_filter(ndimage.maximum_filter(marks, side), max(1, side - 2))
    return marks


def covered(hull: Hull, others: np.ndarray, camera: Camera) -> np.ndarray:  # [n, 3] -> [h, w] bool
    """Where the scene's other points gather in front of the hull."""
    grid = thumbnail_camera(camera, _COVER_CELLS)
    pixels, depths, held = locate(grid, others)
    in_front = held & (depths < np.median(locate(grid, hull.points)[1]))
    counts = np.zeros((grid.height, grid.width), np.float32)
    np.add.at(counts, tuple(pixels[in_front].astype(int).T[::-1]), 1)
    return (
        np.asarray(Image.fromarray(counts).resize((camera.width, camera.height), Image.Resampling.BILINEAR)) > _COVERING
    )


def apart_from(hull: Hull, points: np.ndarray, support: Support | None) -> np.ndarray:  # [P, 3] -> [n, 3]
    """The points that are clearly neither the subject's nor the support's."""
    gap = _APART * float(np.ptp(hull.points, axis=0).max())
    points = points[support.heights(points) > gap] if support else points
    return points[np.isinf(KDTree(hull.points).query(points, distance_upper_bound=gap)[0])]


def _at(image: np.ndarray, places: np.ndarray) -> np.ndarray:  # [h, w], [n, 2] from 0 to 1 -> [n]
    height, width = image.shape
    across, down = (places * (width, height)).astype(np.int32).T
    return image[down.clip(max=height - 1), across.clip(max=width - 1)]
