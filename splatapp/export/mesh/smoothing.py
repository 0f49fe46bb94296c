"""Smooths a mesh and keeps its edges, by filtering its normals and then moving its vertices to fit them."""

from dataclasses import replace

import numpy as np

from splatapp.export.mesh.topology import area_normals, incidence, neighbours, unit
from splatapp.formats.mesh_files import Mesh

_NORMAL_ROUNDS, _VERTEX_ROUNDS = 12, 8
_LEAST_COSINE = 0.75  # neighbours that turn by more than 41 degrees are on either side of an edge


def smoothed(mesh: Mesh, voxel: float) -> Mesh:
    """No vertex moves by more than a `voxel`."""
    triangles, vertices = mesh.triangles, mesh.vertices / np.float32(voxel)
    across, to_vertices = neighbours(triangles), incidence(triangles, len(vertices))
    normals = area_normals(vertices, triangles)
    # Marching cubes leaves slivers, whose own normals are noise, so each starts from those of its corners.
    normals = unit(to_vertices.T @ (to_vertices @ normals) + 9 * normals)
    for _ in range(_NORMAL_ROUNDS):
        total = normals * np.float32((1 - _LEAST_COSINE) ** 2)
        for others in across.T:
            theirs = normals[others]
            total += theirs * (np.einsum("tc,tc->t", normals, theirs) - _LEAST_COSINE).clip(min=0)[:, None] ** 2
        normals = unit(total)

    counts, moved = to_vertices.sum(1).clip(min=1)[:, None], vertices.copy()
    products = (to_vertices @ (normals[:, :, None] * normals[:, None]).reshape(-1, 9)).reshape(-1, 3, 3)
    for _ in range(_VERTEX_ROUNDS):  # each goes towards the planes of its triangles
        offsets = np.einsum("tc,tc->t", normals, to_vertices.T @ moved) / 3
        moved += (to_vertices @ (normals * offsets[:, None]) - np.einsum("vij,vj->vi", products, moved)) / counts
    shifts = moved - vertices
    shifts /= np.linalg.norm(shifts, axis=1, keepdims=True).clip(min=1)
    return replace(mesh, vertices=mesh.vertices + shifts * np.float32(voxel))


def with_normals(mesh: Mesh) -> Mesh:
    vertices = mesh.vertices / (np.ptp(mesh.vertices, axis=0).max() or 1)
    sums = incidence(mesh.triangles, len(vertices)) @ area_normals(vertices, mesh.triangles)
    return replace(mesh, normals=unit(sums).astype(np.float32))
