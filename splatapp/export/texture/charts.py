"""Cuts a mesh into charts, and flattens each as the photo that shows it best does.

What one photo sees cannot overlap itself, and a chart gets about as many texels as that photo has pixels for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from splatapp.core.camera import Camera, locate
from splatapp.core.progress import Progress
from splatapp.export.mesh.topology import area_normals, neighbours
from splatapp.export.texture.raster import seen_from
from splatapp.formats.mesh_files import Mesh

_BLURS, _MERGES = 12, 4
_HIDDEN = 0.99  # of the mesh's inverse depth in a triangle's pixel


class Charts(NamedTuple):
    of_triangles: np.ndarray  # [T] the number of each one's chart
    corners: np.ndarray  # [T, 3, 2] in the chart's own pixels


def cut_charts(mesh: Mesh, cameras: Sequence[Camera], progress: Progress) -> Charts:
    across, count = neighbours(mesh.triangles), len(mesh.triangles)
    areas = np.linalg.norm(normals := area_normals(mesh.vertices.astype(float), mesh.triangles), axis=1)
    mean_of_neighbours = coo_array(
        (np.full(across.size, 1 / 3, np.float32), (np.arange(count).repeat(3), across.ravel())), shape=(count, count)
    ).tocsr()
    # What no photo sees is flattened along the axis that it faces most. Those charts come after the cameras'.
    axes = np.abs(facing := _blurred(mean_of_neighbours, normals)).argmax(1)
    labels, best = len(cameras) + 2 * axes + (facing[np.arange(count), axes] < 0), np.zeros(count, np.float32)
    usable = np.zeros((len(cameras) + 6, count), bool)
    for number, camera in enumerate(cameras):
        pixels = _pixels_seen(mesh, camera)
        # Blurring keeps neighbours with one photo, so that the charts are few and large.
        scores = _blurred(mean_of_neighbours, np.sqrt(pixels / areas.clip(min=1e-30)).astype(np.float32)) * (pixels > 0)
        labels[scores > best], best, usable[number] = number, np.maximum(best, scores), pixels > 0
        progress("Unwrapping", number + 1, len(cameras))
    for _ in range(_MERGES):  # a triangle joins two neighbours that agree, if their photo shows it
        first, second, third = labels[across].T
        shared = np.where(first == second, first, np.where((third == first) | (third == second), third, labels))
        labels = np.where(usable[shared, np.arange(count)], shared, labels)

    corners = np.zeros((count, 3, 2))
    density = float(np.median(best[best > 0])) / 2 if best.any() else areas.mean() ** -0.5
    for label in np.unique(labels).tolist():
        points = mesh.vertices[mesh.triangles[own := labels == label].ravel()].astype(float)
        if label < len(cameras):
            corners[own] = locate(cameras[label], points)[0].reshape(-1, 3, 2)
        else:
            corners[own] = density * np.delete(points, (label - len(cameras)) // 2, axis=1).reshape(-1, 3, 2)
    rows, sides = np.nonzero(labels[across] == labels[:, None])
    links = coo_array((np.ones(len(rows), bool), (rows, across[rows, sides])), shape=(count, count))
    return Charts(connected_components(links, directed=False)[1], corners)


def _pixels_seen(mesh: Mesh, camera: Camera) -> np.ndarray:  # [T]
    """Twice the area of each triangle in the picture; 0 if it faces away, is hidden, or is partly outside."""
    places, nearest = seen_from(mesh, camera)
    across, down = places[:, :2].clip(0, (camera.width - 1, camera.height - 1)).astype(np.int32).T
    inside = (places > 0).all(1) & (places[:, 0] < camera.width) & (places[:, 1] < camera.height)
    shown = inside & (places[:, 2] > _HIDDEN * nearest[down, across])
    a, b, c = (places[corners] for corners in mesh.triangles.T)
    areas = (b[:, 1] - a[:, 1]) * (c[:, 0] - a[:, 0]) - (b[:, 0] - a[:, 0]) * (c[:, 1] - a[:, 1])
    return areas.clip(min=0) * shown[mesh.triangles].all(1)


def _blurred(mean_of_neighbours: coo_array, values: np.ndarray) -> np.ndarray:  # [T, ...]
    for _ in range(_BLURS):
        values = 0.25 * values + 0.75 * (mean_of_neighbours @ values)
    return values
