"""Joins a fine mesh of the subject to a coarse one of its surroundings, and fills small holes."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from splatapp.export.mesh.edits import joined, with_triangles
from splatapp.export.mesh.topology import border_edges
from splatapp.export.regions import Ball
from splatapp.formats.mesh_files import Mesh

_REACH = 2.5  # in coarse voxels
_LONGEST_HOLE = 24  # edges


def welded(fine: Mesh, coarse: Mesh, ball: Ball, voxel: float) -> Mesh:
    """`fine` is inside the `ball`, and `coarse`, with this `voxel`, outside. Its rim takes in the other's."""

    def rim(mesh: Mesh) -> np.ndarray:
        border = np.unique(border_edges(mesh.triangles)[0])
        return border[np.abs(np.linalg.norm(mesh.vertices[border] - ball.centre, axis=1) - ball.radius) < 2 * voxel]

    ours, theirs, whole = rim(fine), rim(coarse), joined([fine, coarse])
    if not (len(ours) and len(theirs)):
        return whole
    gaps, nearest = KDTree(coarse.vertices[theirs]).query(fine.vertices[ours])
    places, close = np.arange(len(whole.vertices), dtype=np.int32), gaps < _REACH * voxel
    places[ours[close]] = len(fine.vertices) + theirs[nearest[close]]
    triangles = places[whole.triangles]
    return with_triangles(replace(whole, triangles=triangles), (triangles != np.roll(triangles, 1, axis=1)).all(1))


def without_pinholes(mesh: Mesh) -> Mesh:
    """Each short loop of border edges gets a fan of triangles round its middle."""
    (starts, ends), count = border_edges(mesh.triangles), len(mesh.vertices)
    links = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    loops = connected_components(links, directed=False)[1][starts]
    small = np.bincount(loops)[loops] <= _LONGEST_HOLE
    if not small.any():
        return mesh
    starts, ends = starts[small], ends[small]
    _, loops, sizes = np.unique(loops[small], return_inverse=True, return_counts=True)

    def with_middles(values: np.ndarray) -> np.ndarray:  # [V, 3] -> [V + loops, 3]
        sums = np.stack([np.bincount(loops, column) for column in values[starts].T], axis=1)
        return np.concatenate([values, (sums / sizes[:, None]).astype(np.float32)])

    triangles = np.concatenate([mesh.triangles, np.stack([ends, starts, count + loops], axis=1).astype(np.int32)])
    return replace(mesh, vertices=with_middles(mesh.vertices), colors=with_middles(mesh.colors), triangles=triangles)
